// .splat, the format of antimatter15's viewer: 32 bytes a splat, with no header or harmonics.

import { Damaged } from "../../problem.js";
import { Y_DOWN, checkCount, constantTerm } from "./common.js";

const SPLAT_BYTES = 32;

export async function readSplat(file) {
  if (file.size % SPLAT_BYTES) {
    throw new Damaged("It is cut short, or is no .splat file: its size is no multiple of 32 bytes.");
  }
  const count = file.size / SPLAT_BYTES;
  checkCount(count);
  const bytes = new Uint8Array(await file.arrayBuffer());
  const floats = new Float32Array(bytes.buffer);
  function read(index, splat) {
    const start = index * SPLAT_BYTES;
    for (let axis = 0; axis < 3; axis++) {
      splat.mean[axis] = floats[start / 4 + axis];
      splat.logScale[axis] = Math.log(floats[start / 4 + 3 + axis] + 1e-20);
      splat.sh[axis] = constantTerm(bytes[start + 24 + axis] / 255);
    }
    splat.opacity = bytes[start + 27] / 255;
    for (let part = 0; part < 4; part++) splat.rotation[part] = bytes[start + 28 + part] - 128;
  }
  return { count, terms: 1, antialiased: false, record: null, up: Y_DOWN, read };
}
