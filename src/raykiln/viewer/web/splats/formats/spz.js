// SPZ, Niantic's format: arrays of bytes, under gzip (versions 1 to 3) or Zstandard (version 4).

import { halfToNumber } from "../../half.js";
import { allocate, requireRoom } from "../../memory.js";
import { Damaged } from "../../problem.js";
import { decompress } from "../../zstd/decompress.js";
import { MAX_TERMS, checkCount, checkLength, setRotation } from "./common.js";

const MAGIC = "NGSP";
const HEADER_BYTES = 16;
const GZIP_COMMENT = 0x10;
const MAX_DEFLATE_RATIO = 1032;
const MAX_ZSTD_RATIO = 32768;
const COLOUR_GAIN = 0.15;

const text = (bytes) => new TextDecoder().decode(bytes);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

function parseHeader(bytes) {
  if (bytes.length < HEADER_BYTES) throw new Damaged("It is cut short.");
  if (text(bytes.subarray(0, 4)) !== MAGIC) throw new Damaged("It is a gzip file, but not an SPZ.");
  const [, version, count] = new Uint32Array(bytes.slice(0, 12).buffer);
  const [degree, fractionalBits, flags] = bytes.subarray(12);
  if (version < 1 || version > 4) {
    throw new Damaged(`It is SPZ version ${version}, and only versions 1 to 4 can be read.`);
  }
  if (degree > 4) throw new Damaged("Its header is damaged.");
  checkCount(count);
  const storedTerms = (degree + 1) ** 2;
  const widths = [version === 1 ? 6 : 9, 1, 3, 3, version < 3 ? 3 : 4, 3 * (storedTerms - 1)];
  const lengths = widths.map((width) => width * count);
  return { version, count, storedTerms, fractionalBits, antialiased: Boolean(flags & 1), lengths };
}

/** Unpacks until `bytes` is full, and gives how many there were. */
async function gunzip(file, bytes) {
  const reader = file.stream().pipeThrough(new DecompressionStream("gzip")).getReader();
  let filled = 0;
  try {
    for (let piece; filled < bytes.length && (piece = (await reader.read()).value); ) {
      bytes.set(piece.subarray(0, bytes.length - filled), filled);
      filled += piece.length;
    }
    await reader.cancel();
  } catch {
    throw new Damaged("It is cut short or damaged: it cannot be unpacked.");
  }
  return filled;
}

async function unpackGzip(file, packed) {
  const start = new Uint8Array(HEADER_BYTES);
  const header = parseHeader(start.subarray(0, await gunzip(file, start)));
  const length = HEADER_BYTES + sum(header.lengths);
  checkLength(header.count, Math.floor(length / MAX_DEFLATE_RATIO), file.size);
  requireRoom(length);
  const bytes = allocate(length + 1); // asking for more than there is has the checksum verified
  checkLength(header.count, length, await gunzip(file, bytes));
  let at = HEADER_BYTES;
  const arrays = header.lengths.map((each) => bytes.subarray(at, (at += each)));
  const comment = packed[3] === GZIP_COMMENT ? text(packed.subarray(10, packed.indexOf(0, 10))) : "";
  return { header, arrays, record: /^raykiln (.*)/s.exec(comment)?.[1] ?? null };
}

function unpackZstandard(packed) {
  const header = parseHeader(packed);
  checkLength(header.count, Math.floor(sum(header.lengths) / MAX_ZSTD_RATIO), packed.length);
  requireRoom(sum(header.lengths));
  const view = new DataView(packed.buffer);
  try {
    const table = view.getUint32(16, true);
    const lengths = header.lengths.filter(Boolean);
    const sizes = lengths.map((_, stream) => Number(view.getBigUint64(table + 16 * stream, true)));
    let at = table + 16 * lengths.length;
    checkLength(header.count, at + sum(sizes), packed.length);
    const arrays = lengths.map(allocate);
    arrays.forEach((array, stream) => decompress(packed.subarray(at, (at += sizes[stream])), array));
    return { header, arrays, record: null };
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    throw new Damaged("It is cut short or damaged: it cannot be unpacked.");
  }
}

function readMean(positions, index, { version, fractionalBits }, mean) {
  for (let axis = 0; axis < 3; axis++) {
    const at = (3 * index + axis) * (version === 1 ? 2 : 3);
    const low = positions[at] | (positions[at + 1] << 8);
    const signedHigh = (positions[at + 2] << 24) >> 8;
    mean[axis] = version === 1 ? halfToNumber(low) : (signedHigh | low) / (1 << fractionalBits);
  }
}

const signedPart = (bits) => ((bits & 511) / 511) * (bits & 512 ? -Math.SQRT1_2 : Math.SQRT1_2);

function readRotation(bytes, index, { version }, rotation) {
  if (version < 3) {
    const part = (axis) => bytes[3 * index + axis] / 127.5 - 1;
    setRotation(rotation, 0, part(0), part(1), part(2));
    return;
  }
  const at = 4 * index;
  const word = bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24);
  setRotation(rotation, word >>> 30, signedPart(word >> 20), signedPart(word >> 10), signedPart(word));
  const w = rotation[3]; // the file's order is x, y, z, w
  for (let part = 3; part > 0; part--) rotation[part] = rotation[part - 1];
  rotation[0] = w;
}

export async function readSpz(file) {
  const packed = new Uint8Array(await file.arrayBuffer());
  const isGzip = text(packed.subarray(0, 4)) !== MAGIC;
  const { header, arrays, record } = isGzip ? await unpackGzip(file, packed) : unpackZstandard(packed);
  const [positions, alphas, colours, scales, rotations, harmonics] = arrays;
  const { count, storedTerms, antialiased } = header;
  const terms = Math.min(storedTerms, MAX_TERMS);
  function read(index, splat) {
    readMean(positions, index, header, splat.mean);
    readRotation(rotations, index, header, splat.rotation);
    splat.opacity = alphas[index] / 255;
    for (let axis = 0; axis < 3; axis++) {
      splat.logScale[axis] = scales[3 * index + axis] / 16 - 10;
      splat.sh[axis] = (colours[3 * index + axis] / 255 - 0.5) / COLOUR_GAIN;
    }
    const first = 3 * (storedTerms - 1) * index - 3;
    for (let at = 3; at < 3 * terms; at++) splat.sh[at] = harmonics[first + at] / 128 - 1;
  }
  return { count, terms, antialiased, record, up: [0, 1, 0], read };
}
