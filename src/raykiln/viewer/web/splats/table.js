// Splats as the two textures that the shader reads. A texel is four 32-bit words.
//
//   geometry    2 texels a splat: the mean and the opacity as float32; then the rotation and the
//               log scales as 16-bit fractions of their ranges
//   harmonics   3 * terms 16-bit fractions of SH_RANGE a splat, in whole texels

import { allocate, requireRoom } from "../memory.js";
import { Damaged, TooLarge } from "../problem.js";
import { blankSplat } from "./formats/common.js";

export const LOG_SCALE_RANGE = 24;
export const SH_RANGE = 16;
const SHORTS_PER_TEXEL = 8;
const SPLATS_PER_TASK = 1 << 16;

export const harmonicTexels = (terms) => Math.ceil((3 * terms) / SHORTS_PER_TEXEL);

/** A value from -1 to 1, as GLSL's unpackSnorm2x16 expects it. */
const toShort = (value) => Math.round(32767 * Math.min(Math.max(value, -1), 1));

/** [width, height] of a texture for this many texels. The width is a power of two. */
export function textureSize(gl, texels) {
  const width = 2 ** Math.ceil(Math.log2(texels) / 2);
  if (width <= gl.getParameter(gl.MAX_TEXTURE_SIZE)) return [width, Math.ceil(texels / width)];
  throw new TooLarge("It has more splats than this graphics card's textures can hold.");
}

function blankTexture(gl, texels) {
  const size = textureSize(gl, texels);
  return { size, buffer: allocate(16 * size[0] * size[1]).buffer };
}

function isFiniteSplat({ mean, logScale, rotation, opacity, sh }, terms) {
  let total = opacity + rotation[3];
  for (let axis = 0; axis < 3; axis++) {
    total += mean[axis] + rotation[axis] + Math.sign(logScale[axis]); // a logarithm may be infinite
  }
  for (let at = 0; at < 3 * terms; at++) total += sh[at];
  return Number.isFinite(total);
}

class SplatTable {
  count = 0;
  #floats;
  #shorts;
  #coefficients;

  constructor(gl, capacity, terms) {
    this.terms = terms;
    this.geometry = blankTexture(gl, 2 * capacity);
    this.harmonics = blankTexture(gl, harmonicTexels(terms) * capacity);
    /** For the sorter: each splat's mean and its largest scale. */
    this.spheres = new Float32Array(allocate(16 * capacity).buffer);
    this.#floats = new Float32Array(this.geometry.buffer);
    this.#shorts = new Int16Array(this.geometry.buffer);
    this.#coefficients = new Int16Array(this.harmonics.buffer);
  }

  add({ mean, logScale, rotation, opacity, sh }) {
    const index = this.count++;
    const shorts = this.#shorts;
    const second = (2 * index + 1) * SHORTS_PER_TEXEL;
    const norm = Math.sqrt(rotation[0] ** 2 + rotation[1] ** 2 + rotation[2] ** 2 + rotation[3] ** 2);
    for (let axis = 0; axis < 3; axis++) {
      this.#floats[8 * index + axis] = mean[axis];
      this.spheres[4 * index + axis] = mean[axis];
      shorts[second + 1 + axis] = toShort(rotation[1 + axis] / norm);
      shorts[second + 4 + axis] = toShort(logScale[axis] / LOG_SCALE_RANGE);
    }
    shorts[second] = toShort(norm ? rotation[0] / norm : 1);
    this.#floats[8 * index + 3] = opacity;
    const largest = Math.max(logScale[0], logScale[1], logScale[2]);
    this.spheres[4 * index + 3] = Math.exp(Math.min(largest, LOG_SCALE_RANGE));
    const coefficients = this.#coefficients;
    const first = index * harmonicTexels(this.terms) * SHORTS_PER_TEXEL;
    for (let at = 0; at < 3 * this.terms; at++) coefficients[first + at] = toShort(sh[at] / SH_RANGE);
  }
}

/** Leaves out splats that hold NaN. `onProgress(fraction)` may give a promise to wait for. */
export async function tabulate(gl, { count, terms, read }, onProgress) {
  requireRoom(16 * count * (3 + harmonicTexels(terms)));
  const table = new SplatTable(gl, count, terms);
  const splat = blankSplat();
  function addRange(start, end) {
    for (let index = start; index < end; index++) {
      read(index, splat);
      if (isFiniteSplat(splat, terms)) table.add(splat);
    }
  }
  for (let start = 0; start < count; start += SPLATS_PER_TASK) {
    await onProgress(start / count);
    addRange(start, Math.min(start + SPLATS_PER_TASK, count));
  }
  if (!table.count) throw new Damaged("Every splat in it holds NaN or an infinite value.");
  return table;
}
