// What the readers share. Each gives a *decoder*:
//   count, terms     how many splats there are, and how many harmonics each has
//   antialiased      whether a splat fades as the dilation spreads it
//   record           the text of raykiln's own record, or null
//   up               the up axis that is usual in this format
//   read(index, splat)   fills a splat: see `blankSplat`

import { Damaged } from "../../problem.js";

export const MAX_SPLATS = 20_000_000;
export const MAX_TERMS = 16;
export const SH_CONSTANT = 0.28209479177387814;
export const Y_DOWN = [0, -1, 0];

export const blankSplat = () => ({
  mean: new Float32Array(3),
  logScale: new Float32Array(3),
  /** A quaternion (w, x, y, z) of any length. */
  rotation: new Float32Array(4),
  opacity: 0.5,
  /** By term * 3 + channel. */
  sh: new Float32Array(3 * MAX_TERMS),
});

const spell = (count) => count.toLocaleString("en");

export function checkCount(count) {
  if (!Number.isInteger(count) || count < 0) throw new Damaged("Its header is damaged.");
  if (count === 0) throw new Damaged("It holds no splats.");
  if (count > MAX_SPLATS) {
    throw new Damaged(`It claims ${spell(count)} splats, and the limit is ${spell(MAX_SPLATS)}.`);
  }
}

export function checkLength(count, needed, present) {
  if (present >= needed) return;
  const sizes = `need ${spell(needed)} bytes, and it has ${spell(present)}`;
  throw new Damaged(`It is cut short: its ${spell(count)} splats ${sizes}.`);
}

/** The coefficient of the constant harmonic that gives this colour. */
export const constantTerm = (colour) => (colour - 0.5) / SH_CONSTANT;

/** Packed rotations leave out the largest part, which is positive. The others are in ±√½. */
export function setRotation(rotation, largest, first, second, third) {
  rotation[largest > 0 ? 0 : 1] = first;
  rotation[largest > 1 ? 1 : 2] = second;
  rotation[largest > 2 ? 2 : 3] = third;
  rotation[largest] = Math.sqrt(Math.max(1 - first ** 2 - second ** 2 - third ** 2, 0));
}
