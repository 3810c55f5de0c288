// Zstandard (RFC 8878), without dictionaries. SPZ 4 uses it, and browsers offer it to no page.

import {
  BackwardBits, ForwardBits, FseDecoder, check, decodeHuffman, fseTable, readFseTable,
  readHuffmanTable,
} from "./entropy.js";

const MAGIC = [0x28, 0xb5, 0x2f, 0xfd];
const [RAW, REPEATED, COMPRESSED] = [0, 1, 2]; // kinds of blocks, of literals and of FSE tables

const repeat = (value, count) => Array(count).fill(value);

/** Codes for lengths: each has a base, to which a number of `extraBits` is added. */
function lengthCodes(firstBase, extraBits) {
  const bases = [firstBase];
  for (const bits of extraBits) bases.push(bases.at(-1) + 2 ** bits);
  return (code, bits) => bases[code] + bits.read(extraBits[code]);
}

const SHORT_CODES = [1, 1, 1, 1, 2, 2, 3, 3, 4];
const LONG_CODES = [7, 8, 9, 10, 11, 12, 13, 14, 15, 16];
const readLiteralLength = lengthCodes(0, [...repeat(0, 16), ...SHORT_CODES, 6, ...LONG_CODES]);
const readMatchLength = lengthCodes(3, [...repeat(0, 32), ...SHORT_CODES, 4, 5, ...LONG_CODES]);

/** For literal lengths, offsets and match lengths (section 3.1.1.3.2.2). */
const PREDEFINED_TABLES = [
  fseTable([4, 3, ...repeat(2, 11), 1, 1, 1, ...repeat(2, 9), 3, 2, ...repeat(1, 5), ...repeat(-1, 4)], 6),
  fseTable([...repeat(1, 6), 2, 2, 2, ...repeat(1, 15), ...repeat(-1, 5)], 5),
  fseTable([1, 4, 3, ...repeat(2, 6), ...repeat(1, 37), ...repeat(-1, 7)], 6),
];

/** Fills `output` exactly, or throws a RangeError. */
export function decompress(bytes, output) {
  const input = new ForwardBits(bytes);
  check(String(input.take(4)) === String(MAGIC));
  const flags = input.read(8);
  const isOneSegment = (flags >> 5) & 1;
  check((flags & 3) === 0); // a dictionary
  const sizeBytes = [isOneSegment, 2, 4, 8][flags >> 6];
  input.take(sizeBytes + (isOneSegment ? 0 : 1)); // the caller knows the size

  const frame = new Frame(output);
  for (let isLast = false; !isLast; ) {
    isLast = input.read(1);
    const kind = input.read(2);
    const size = input.read(21);
    if (kind === COMPRESSED) frame.decodeBlock(new ForwardBits(input.take(size)));
    else frame.append(readUncoded(input, kind, size));
  }
  check(frame.filled === output.length);
}

function readUncoded(input, kind, size) {
  return kind === RAW ? input.take(size) : new Uint8Array(size).fill(input.read(8));
}

/** The output so far, with the tables and offsets that a block may take over from the last. */
class Frame {
  filled = 0;
  #output;
  #huffmanTable = null;
  #fseTables = [];
  #recentOffsets = [1, 4, 8];

  constructor(output) {
    this.#output = output;
  }

  append(bytes) {
    this.#output.set(bytes, this.filled);
    this.filled += bytes.length;
  }

  /** A block is a list of sequences: some literal bytes, and then a copy of earlier output. */
  decodeBlock(block) {
    const literals = this.#readLiterals(block);
    let count = block.read(8);
    if (count === 255) count = block.read(16) + 0x7f00;
    else if (count >= 128) count = ((count - 128) << 8) + block.read(8);
    const used = count ? this.#decodeSequences(block, count, literals) : 0;
    this.append(literals.subarray(used));
  }

  #readLiterals(block) {
    const kind = block.read(2);
    if (kind < COMPRESSED) {
      const width = block.read(1) ? 12 + 8 * block.read(1) : 5;
      return readUncoded(block, kind, block.read(width));
    }
    const layout = block.read(2);
    const width = [10, 10, 14, 18][layout];
    const literals = new Uint8Array(block.read(width));
    const coded = new ForwardBits(block.take(block.read(width)));
    if (kind === COMPRESSED) this.#huffmanTable = readHuffmanTable(coded);
    check(this.#huffmanTable);
    const lengths = layout ? [coded.read(16), coded.read(16), coded.read(16)] : [];
    const streams = [...lengths.map((length) => coded.take(length)), coded.take()];
    const each = Math.ceil(literals.length / streams.length);
    streams.forEach((stream, index) => {
      const part = literals.subarray(index * each, (index + 1) * each);
      decodeHuffman(this.#huffmanTable, stream, part);
    });
    return literals;
  }

  #readFseTables(block) {
    const kinds = block.read(8);
    this.#fseTables = PREDEFINED_TABLES.map((predefined, index) => {
      const kind = (kinds >> (6 - 2 * index)) & 3;
      if (kind === RAW) return predefined;
      if (kind === REPEATED) return fseTable([...repeat(0, block.read(8)), 1], 0);
      return kind === COMPRESSED ? readFseTable(block) : this.#fseTables[index];
    });
    check(this.#fseTables.every(Boolean));
    return this.#fseTables;
  }

  /** Gives the number of literals that were used. */
  #decodeSequences(block, count, literals) {
    const tables = this.#readFseTables(block);
    const bits = new BackwardBits(block.take());
    const [literalCode, offsetCode, matchCode] = tables.map((table) => new FseDecoder(table, bits));
    const output = this.#output;
    let filled = this.filled;
    let used = 0;
    for (let left = count; left > 0; left--) {
      const codedOffset = 2 ** offsetCode.symbol + bits.read(offsetCode.symbol);
      const matchLength = readMatchLength(matchCode.symbol, bits);
      const literalLength = readLiteralLength(literalCode.symbol, bits);
      const offset = this.#resolveOffset(codedOffset, literalLength);
      check(filled + literalLength + matchLength <= output.length);
      for (const end = used + literalLength; used < end; ) output[filled++] = literals[used++];
      check(offset > 0 && offset <= filled && used <= literals.length);
      for (const end = filled + matchLength; filled < end; filled++) {
        output[filled] = output[filled - offset];
      }
      if (left === 1) break;
      literalCode.advance();
      matchCode.advance();
      offsetCode.advance();
    }
    check(bits.position === 0);
    this.filled = filled;
    return used;
  }

  /** Values up to 3 name a recent offset (section 3.1.1.5). */
  #resolveOffset(coded, literalLength) {
    const recent = this.#recentOffsets;
    let age = 2;
    let offset = coded - 3;
    if (coded <= 3) {
      age = literalLength ? coded - 1 : coded;
      offset = age < 3 ? recent[age] : recent[0] - 1;
    }
    if (age >= 2) recent[2] = recent[1];
    if (age >= 1) recent[1] = recent[0];
    recent[0] = offset;
    return offset;
  }
}
