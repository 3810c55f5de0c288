// Fetching from the page's own folder, whatever path that has.

import { Problem } from "./problem.js";

const PATIENCE_MILLISECONDS = 5000;
const TRY_AGAIN = "Check your connection, and reload the page.";

export class Unreachable extends Problem {
  constructor() {
    const cause = "It has stopped, or the connection is down. Start raykiln view, and reload.";
    super("The server does not answer", cause);
    this.forVisitors("The scene could not be downloaded", TRY_AGAIN);
  }
}

async function request(name, options, read) {
  try {
    const response = await fetch(name, { cache: "no-cache", ...options });
    if (response.ok) return await read(response);
    const isOurs = response.headers.get("Content-Type")?.startsWith("text/plain");
    const answer = `The server answered ${response.status}.`;
    throw new Problem(`Cannot fetch ${name}`, isOurs ? await response.text() : answer)
      .forVisitors("The scene could not be downloaded", `This site did not give out ${name}. ${answer}`);
  } catch (error) {
    throw error instanceof TypeError || error.name === "TimeoutError" ? new Unreachable() : error;
  }
}

async function parseJson(response) {
  const text = await response.text();
  try {
    return JSON.parse(text);
  } catch {
    throw new Problem("Part of this page is damaged", `${response.url} does not hold JSON.`);
  }
}

export const describeScene = () => request("scene.json", {}, parseJson);

/** A server that has hung counts as unreachable. */
export const fetchStatus = () =>
  request("status.json", { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) }, parseJson);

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
  async function read(response) {
    try {
      return await new Response(response.body.pipeThrough(counter)).blob();
    } catch {
      throw new Problem("The download broke off", TRY_AGAIN);
    }
  }
  return request(name, {}, read);
}
