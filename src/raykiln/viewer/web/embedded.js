// What network.js does, for a page that is one file. viewer/page.py puts each of the scene's files
// into it as base64, in <script data-file> parts, which are read as they arrive.

import { Problem } from "./problem.js";
import { element, pause } from "./ui/dom.js";

const POLL_MILLISECONDS = 20;

export const isEmbedded = () => element("scene") !== null;
export const describeScene = async () => JSON.parse(element("scene").textContent);

function decode(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

export async function download(name, onBytes) {
  const pieces = [];
  let received = 0;
  for (;;) {
    const hasEnded = document.readyState !== "loading";
    // A part that has nothing after it is still arriving, or was cut short.
    for (const part of document.querySelectorAll(`script[data-file="${name}"]:not(:last-child)`)) {
      pieces.push(decode(part.textContent));
      onBytes((received += pieces.at(-1).length));
      part.remove();
      if ("last" in part.dataset) return new Blob(pieces);
    }
    if (hasEnded) {
      const cause = "Only a part of it arrived. Reload it, or ask for the file again.";
      throw new Problem("This page is incomplete", cause);
    }
    await pause(POLL_MILLISECONDS);
  }
}
