// The entropy coders of Zstandard (RFC 8878, section 4): finite state entropy (FSE) and Huffman.

/** The place of the highest bit that is set. */
const highBit = (value) => 31 - Math.clz32(value);

export function check(isValid) {
  if (!isValid) throw new RangeError("invalid Zstandard data");
}

/** Up to 24 bits of a little-endian number. */
function bitsAt(bytes, start, count) {
  const at = Math.floor(start / 8);
  const word = bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24);
  return (word >>> (start & 7)) & ((1 << count) - 1);
}

/** Reads headers, from the first bit onwards. */
export class ForwardBits {
  position = 0;

  constructor(bytes) {
    this.bytes = bytes;
  }

  read(count) {
    this.position += count;
    check(this.position <= 8 * this.bytes.length);
    return bitsAt(this.bytes, this.position - count, count);
  }

  /** The next whole bytes: by default, all that are left. */
  take(length = this.bytes.length - Math.ceil(this.position / 8)) {
    const start = Math.ceil(this.position / 8);
    check(start + length <= this.bytes.length);
    this.position = 8 * (start + length);
    return this.bytes.subarray(start, start + length);
  }
}

/** Reads coded data, which runs back from a marker bit. Zeros follow its end. */
export class BackwardBits {
  constructor(bytes) {
    check(bytes.at(-1));
    this.bytes = bytes;
    this.position = 8 * (bytes.length - 1) + highBit(bytes.at(-1));
  }

  peek(count) {
    const start = this.position - count;
    if (start >= 0) return bitsAt(this.bytes, start, count);
    return this.position > 0 ? bitsAt(this.bytes, 0, this.position) << -start : 0;
  }

  read(count) {
    if (count > 24) return this.read(count - 24) * 2 ** 24 + this.read(24);
    const value = this.peek(count);
    this.position -= count;
    return value;
  }
}

/** `counts` gives each symbol's number of states, of 2^accuracy. -1 marks a very rare symbol. */
export function fseTable(counts, accuracy) {
  const size = 1 << accuracy;
  const symbols = new Uint8Array(size);
  let firstRare = size;
  counts.forEach((count, symbol) => {
    if (count < 0) symbols[--firstRare] = symbol;
  });
  const stride = (size >> 1) + (size >> 3) + 3;
  let state = 0;
  counts.forEach((count, symbol) => {
    for (let placed = 0; placed < count; placed++) {
      symbols[state] = symbol;
      do state = (state + stride) % size;
      while (state >= firstRare && state > 0);
    }
  });
  const nextRank = counts.map(Math.abs);
  const ranks = Array.from(symbols, (symbol) => nextRank[symbol]++);
  const widths = ranks.map((rank) => accuracy - highBit(rank));
  const bases = ranks.map((rank, index) => (rank << widths[index]) - size);
  return { accuracy, symbols, widths, bases };
}

export function readFseTable(header) {
  const accuracy = header.read(4) + 5;
  check(accuracy <= 9);
  const counts = [];
  for (let left = 1 << accuracy; left > 0; left -= Math.abs(counts.at(-1))) {
    // Small values take one bit less, where the largest possible value leaves codes unused.
    const width = highBit(left + 1);
    const unused = (2 << width) - (left + 2);
    let value = header.read(width);
    if (value >= unused && header.read(1)) value += (1 << width) - unused;
    counts.push(value - 1);
    for (let zeros = 3; value === 1 && zeros === 3; ) {
      zeros = header.read(2);
      counts.push(...Array(zeros).fill(0));
    }
    check(counts.length <= 256);
  }
  header.take(0); // to the next whole byte
  return fseTable(counts, accuracy);
}

export class FseDecoder {
  constructor(table, bits) {
    this.table = table;
    this.bits = bits;
    this.state = bits.read(table.accuracy);
  }

  get symbol() {
    return this.table.symbols[this.state];
  }

  advance() {
    this.state = this.table.bases[this.state] + this.bits.read(this.table.widths[this.state]);
  }
}

/** Of every symbol but the last. A symbol of weight w has 2^(w-1) places in the table. */
function readWeights(header) {
  const length = header.read(8);
  if (length >= 128) {
    const pairs = header.take((length - 126) >> 1);
    return [...pairs].flatMap((pair) => [pair >> 4, pair & 15]).slice(0, length - 127);
  }
  const coded = new ForwardBits(header.take(length));
  const table = readFseTable(coded);
  const bits = new BackwardBits(coded.take());
  const decoders = [new FseDecoder(table, bits), new FseDecoder(table, bits)];
  const weights = [];
  for (; bits.position >= 0; decoders.reverse()) {
    check(weights.length < 255);
    weights.push(decoders[0].symbol);
    decoders[0].advance();
  }
  return [...weights, decoders[0].symbol];
}

export function readHuffmanTable(header) {
  const weights = readWeights(header);
  const taken = weights.reduce((total, weight) => total + ((1 << weight) >> 1), 0);
  const longest = highBit(taken) + 1;
  check(longest > 0 && longest <= 11);
  weights.push(highBit((1 << longest) - taken) + 1);
  const symbols = new Uint8Array(1 << longest);
  const widths = new Uint8Array(1 << longest);
  for (let weight = 1, start = 0; weight <= longest; weight++) {
    weights.forEach((own, symbol) => {
      if (own !== weight) return;
      const end = start + (1 << (weight - 1));
      symbols.fill(symbol, start, end);
      widths.fill(longest + 1 - weight, start, end);
      start = end;
    });
  }
  return { longest, symbols, widths };
}

export function decodeHuffman({ longest, symbols, widths }, coded, output) {
  const bits = new BackwardBits(coded);
  for (let at = 0; at < output.length; at++) {
    const code = bits.peek(longest);
    output[at] = symbols[code];
    bits.position -= widths[code];
  }
  check(bits.position === 0);
}
