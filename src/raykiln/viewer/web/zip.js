// The members of a ZIP archive in a Blob, with ZIP64. Only what is asked for is read.

import { Damaged } from "./problem.js";

const END = 0x06054b50;
const ZIP64_LOCATOR = 0x07064b50;
const DIRECTORY_ENTRY = 0x02014b50;
const IS_IN_ZIP64 = 0xffffffff;
const [STORED, DEFLATED] = [0, 8];
const GZIP_HEADER = Uint8Array.of(0x1f, 0x8b, DEFLATED, 0, 0, 0, 0, 0, 0, 0xff);
const MAX_DIRECTORY_BYTES = 1 << 20;

/** Little-endian fields of a part of the file. Reading past its end throws a RangeError. */
async function fields(blob, start, length) {
  const view = new DataView(await blob.slice(start, start + length).arrayBuffer());
  return {
    length: view.byteLength,
    u16: (at) => view.getUint16(at, true),
    u32: (at) => view.getUint32(at, true),
    u64: (at) => Number(view.getBigUint64(at, true)),
    text: (at, count) => new TextDecoder().decode(new Uint8Array(view.buffer, at, count)),
  };
}

async function readDirectory(blob) {
  const longestTail = 20 + 22 + 0xffff; // ZIP64's locator, the end record and a comment
  const tail = await fields(blob, Math.max(blob.size - longestTail, 0), longestTail);
  let end = tail.length - 22;
  while (tail.u32(end) !== END) end--;
  let size = tail.u32(end + 12);
  let start = tail.u32(end + 16);
  if (end >= 20 && tail.u32(end - 20) === ZIP64_LOCATOR) {
    const record = await fields(blob, tail.u64(end - 12), 56);
    size = record.u64(40);
    start = record.u64(48);
  }
  if (size > MAX_DIRECTORY_BYTES || start + size > blob.size) throw new RangeError();
  return fields(blob, start, size);
}

function parseEntry({ u16, u32, u64, text }, at) {
  if (u32(at) !== DIRECTORY_ENTRY) throw new RangeError();
  const member = {
    name: text(at + 46, u16(at + 28)),
    method: u16(at + 10),
    checksum: u32(at + 16),
    packedSize: u32(at + 20),
    size: u32(at + 24),
    start: u32(at + 42),
  };
  const extras = at + 46 + u16(at + 28);
  const extrasEnd = extras + u16(at + 30);
  for (let extra = extras; extra < extrasEnd; extra += 4 + u16(extra + 2)) {
    if (u16(extra) !== 1) continue;
    const wide = ["size", "packedSize", "start"].filter((key) => member[key] === IS_IN_ZIP64);
    wide.forEach((key, index) => (member[key] = u64(extra + 4 + 8 * index)));
  }
  return [member, extrasEnd + u16(at + 32)];
}

/** `kind` is what the file should be, for the message when it is not. */
export async function listMembers(blob, kind) {
  try {
    const directory = await readDirectory(blob);
    const members = [];
    for (let at = 0, member; at < directory.length; members.push(member)) {
      [member, at] = parseEntry(directory, at);
    }
    return members;
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    throw new Damaged(`It is not ${kind}, or is cut short.`);
  }
}

async function openMember(blob, { method, checksum, packedSize, size, start }) {
  const header = await fields(blob, start, 30);
  const first = start + 30 + header.u16(26) + header.u16(28);
  const packed = blob.slice(first, first + packedSize);
  if (method === STORED) return packed.stream();
  if (method !== DEFLATED) throw new RangeError("it is neither stored nor deflated");
  // Framed as gzip, so that the browser verifies the checksum too.
  const gzip = new Blob([GZIP_HEADER, packed, Uint32Array.of(checksum, size)]);
  return gzip.stream().pipeThrough(new DecompressionStream("gzip"));
}

/** Fill `bytes` with the member's content. `onBytes` hears of each piece's length. */
export async function readMember(blob, member, bytes, onBytes) {
  const reader = (await openMember(blob, member)).getReader();
  let filled = 0;
  for (let piece; (piece = (await reader.read()).value); filled += piece.length) {
    bytes.set(piece, filled);
    onBytes(piece.length);
  }
  if (filled < bytes.length) throw new RangeError("it is cut short");
}
