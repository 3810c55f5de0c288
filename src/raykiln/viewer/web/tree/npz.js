// The arrays of an .npz that nobody vouches for, as typed arrays in C order.

import { halfToNumber, numberToHalf } from "../half.js";
import { allocate } from "../memory.js";
import { Damaged } from "../problem.js";
import { listMembers, readMember } from "../zip.js";

const TYPES = {
  f2: Uint16Array, f4: Float32Array, f8: Float64Array,
  i1: Int8Array, i2: Int16Array, i4: Int32Array, i8: BigInt64Array,
  u1: Uint8Array, u2: Uint16Array, u4: Uint32Array, u8: BigUint64Array,
  S: Uint8Array, U: Uint32Array,
};
const KINDS = { f: "floats", iu: "integers", u: "unsigned integers", US: "text" };
export const HALF_MAX = 0x7bff;

export const fault = (key, problem) => new Damaged(`Its key “${key}” ${problem}.`);

function parseHeader(key, bytes) {
  const text = (start, end) => new TextDecoder("latin1").decode(bytes.subarray(start, end));
  const first = bytes[6] === 1 ? 10 : 12;
  const start = first + bytes[8] + 256 * bytes[9];
  const header = text(first, start);
  const type = /'descr': *'([<>|=])(\w)(\d*)'/.exec(header);
  const sides = /'shape': *\(([\d, ]*)\)/.exec(header);
  if (text(1, 6) !== "NUMPY" || !type || !sides) throw fault(key, "is not an array");
  return {
    start,
    kind: type[2],
    width: Number(type[3]),
    shape: (sides[1].match(/\d+/g) ?? []).map(Number),
    isBigEndian: type[1] === ">",
    isFortran: /'fortran_order': *True/.test(header),
  };
}

function fromFortranOrder(values, shape) {
  return values.map((_, index) => {
    let place = 0;
    for (let axis = shape.length - 1; axis >= 0; axis--) {
      place = place * shape[axis] + (index % shape[axis]);
      index = Math.floor(index / shape[axis]);
    }
    return values[place];
  });
}

function decode(key, bytes, kinds, wanted) {
  const { start, kind, width, shape, isBigEndian, isFortran } = parseHeader(key, bytes);
  const Type = TYPES[kind] ?? TYPES[kind + width];
  if (!kinds.includes(kind) || !Type) throw fault(key, `must hold ${KINDS[kinds]}`);
  const fits = (side, axis) => side === (wanted[axis] ?? side);
  if (shape.length !== wanted.length || !shape.every(fits)) {
    const spell = (sides) => `(${sides.map((side) => side ?? "n").join(", ")})`;
    throw fault(key, `must have shape ${spell(wanted)}, not ${spell(shape)}`);
  }
  const step = Type.BYTES_PER_ELEMENT;
  const count = shape.reduce((a, b) => a * b, kind in TYPES ? width : 1);
  const end = start + count * step;
  if (end > bytes.length || start % step) throw fault(key, "is too short for its shape");
  if (isBigEndian) {
    for (let at = start; at < end; at += step) bytes.subarray(at, at + step).reverse();
  }
  const values = new Type(bytes.buffer, start, count);
  const isHalf = kind === "f" && width === 2;
  return { values: isFortran ? fromFortranOrder(values, shape) : values, shape, isHalf };
}

export class Npz {
  #blob;
  #members;
  /** Hears how many more bytes have been unpacked. */
  onBytes = () => {};

  static async open(blob) {
    const npz = new Npz();
    const members = await listMembers(blob, "an .npz archive");
    npz.#blob = blob;
    npz.#members = new Map(members.map((member) => [member.name.replace(/\.npy$/, ""), member]));
    return npz;
  }

  get unpackedBytes() {
    return [...this.#members.values()].reduce((total, { size }) => total + size, 0);
  }

  has(key) {
    return this.#members.has(key);
  }

  /** {values, shape}, of one of NumPy's dtype `kinds`. In `shape`, null is any length. */
  async read(key, kinds, shape) {
    const member = this.#members.get(key);
    if (!member) throw fault(key, "is missing");
    const bytes = allocate(member.size);
    try {
      await readMember(this.#blob, member, bytes, this.onBytes);
    } catch (error) {
      if (error instanceof RangeError || error instanceof TypeError) throw fault(key, "is damaged");
      throw error;
    }
    return decode(key, bytes, kinds, shape);
  }

  /** Floats as the bits of float16, which is how the GPU gets them. `gainAt(index)` scales wider ones. */
  async halves(key, wanted, gainAt = () => 1) {
    const { values, shape, isHalf } = await this.read(key, "f", wanted);
    if (isHalf) return { values, shape };
    const halves = new Uint16Array(values.length).map((_, at) => numberToHalf(values[at] * gainAt(at)));
    return { values: halves, shape };
  }

  /** A short list of finite numbers. */
  async numbers(key, shape, kinds = "f") {
    const { values, isHalf } = await this.read(key, kinds, shape);
    const numbers = Array.from(values, isHalf ? halfToNumber : Number);
    if (!numbers.every(Number.isFinite)) throw fault(key, "holds a value that is not finite");
    return numbers;
  }

  async text(key) {
    const { values } = await this.read(key, "US", []);
    return String.fromCharCode(...values.subarray(0, 20).filter(Boolean));
  }
}
