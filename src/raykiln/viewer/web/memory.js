// Large arrays, and whether there is room for them.

import { TooLarge } from "./problem.js";
import { formatBytes } from "./ui/dom.js";

const MAX_BYTES = 2.1e9; // about the longest array that browsers allow
const MEMORY_FRACTION = 0.4; // a model is held once unpacked and once on the GPU

export function requireRoom(bytes) {
  const room = Math.min((navigator.deviceMemory ?? 4) * 1e9 * MEMORY_FRACTION, MAX_BYTES);
  if (bytes <= room) return;
  const sizes = `${formatBytes(bytes)}, and there is room for ${formatBytes(room)}`;
  throw new TooLarge(`It would unpack to ${sizes}.`);
}

export function allocate(bytes) {
  try {
    return new Uint8Array(bytes);
  } catch {
    throw new TooLarge("The browser has too little memory to unpack it.");
  }
}
