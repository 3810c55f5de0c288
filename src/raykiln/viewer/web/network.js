// Fetching from the page's own folder, whatever path that has.

import { Problem } from "./problem.js";

export class Unreachable extends Problem {
  constructor() {
    const cause = "It has stopped, or the connection is down. Start raykiln view, and reload.";
    super("The server does not answer", cause);
  }
}

async function request(name, options, read) {
  try {
    const response = await fetch(name, { cache: "no-cache", ...options });
    if (response.ok) return await read(response);
    const isOurs = response.headers.get("Content-Type")?.startsWith("text/plain");
    const cause = isOurs ? await response.text() : `The server answered ${response.status}.`;
    throw new Problem(`Cannot fetch ${name}`, cause);
  } catch (error) {
    throw error instanceof TypeError ? new Unreachable() : error;
  }
}

export const fetchJson = (name) => request(name, {}, (response) => response.json());

export function postJson(name, value, signal, read) {
  const headers = { "Content-Type": "application/json" };
  return request(name, { method: "POST", headers, body: JSON.stringify(value), signal }, read);
}

/** A Blob. `onBytes` hears how many have arrived. */
export function download(name, onBytes) {
  let received = 0;
  const counter = new TransformStream({
    transform(chunk, controller) {
      onBytes((received += chunk.length));
      controller.enqueue(chunk);
    },
  });
  return request(name, {}, (response) => new Response(response.body.pipeThrough(counter)).blob());
}
