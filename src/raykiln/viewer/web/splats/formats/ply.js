// PLY: the format of the original 3D Gaussian Splatting code, and PlayCanvas's compressed one.

import { Damaged } from "../../problem.js";
import { range } from "../../vector.js";
import { MAX_TERMS, Y_DOWN, checkCount, checkLength, constantTerm, setRotation } from "./common.js";

const MAX_HEADER_BYTES = 1 << 20;
const SPLATS_PER_CHUNK = 256;
const TYPES = {
  char: "Int8", uchar: "Uint8", short: "Int16", ushort: "Uint16", int: "Int32", uint: "Uint32",
  float: "Float32", double: "Float64",
};

/** One of a PLY's tables. */
class Element {
  stride = 0;
  start = 0;
  #properties = new Map();

  constructor(count, view, isLittleEndian) {
    Object.assign(this, { count, view, isLittleEndian });
  }

  add(name, plyType) {
    const type = TYPES[plyType] ?? plyType[0].toUpperCase() + plyType.slice(1);
    if (!(`get${type}` in this.view)) throw new Damaged(`Its property ${name} has an unknown type.`);
    this.#properties.set(name, { type, offset: this.stride });
    this.stride += type.match(/\d+/)[0] / 8;
  }

  has(name) {
    return this.#properties.has(name);
  }

  /** A function from a row's number to its value of a property. */
  column(name) {
    if (!this.has(name)) throw new Damaged(`It has no property ${name}.`);
    const { type, offset } = this.#properties.get(name);
    const { view, stride, isLittleEndian } = this;
    const first = this.start + offset;
    if (type === "Float32") return (row) => view.getFloat32(first + row * stride, isLittleEndian);
    const read = view[`get${type}`].bind(view);
    return (row) => read(first + row * stride, isLittleEndian);
  }

  /** The columns of the harmonics after the first, by term and then by channel. */
  harmonics() {
    const count = [...this.#properties.keys()].filter((name) => name.startsWith("f_rest_")).length;
    const perChannel = count / 3;
    if (!Number.isInteger(Math.sqrt(perChannel + 1))) {
      throw new Damaged(`Its ${count} f_rest properties are not whole degrees of harmonics.`);
    }
    return range(Math.min(perChannel, MAX_TERMS - 1)).flatMap((term) =>
      range(3).map((channel) => this.column(`f_rest_${channel * perChannel + term}`)));
  }
}

function parseHeader(buffer) {
  const head = new TextDecoder("latin1").decode(buffer.slice(0, MAX_HEADER_BYTES));
  const end = /\nend_header *\r?\n/.exec(head);
  if (!end) throw new Damaged("It is cut short: its header has no end.");
  const lines = head.slice(0, end.index).split(/\r?\n/);
  const format = /^format\s+(\w+)/m.exec(head)?.[1];
  const elements = new Map();
  let element = null;
  for (const [keyword, first, second] of lines.map((line) => line.trim().split(/\s+/))) {
    if (keyword === "element") {
      element = new Element(Number(second), new DataView(buffer), format !== "binary_big_endian");
      elements.set(first, element);
    } else if (keyword === "property" && second && first !== "list") {
      element?.add(second, first);
    }
  }
  let length = end.index + end[0].length;
  for (const each of elements.values()) {
    if (!(each.count >= 0)) throw new Damaged("Its header is damaged.");
    each.start = length;
    length += each.count * each.stride;
  }
  return { lines, format, elements, length };
}

export async function readPly(file) {
  const buffer = await file.arrayBuffer();
  const { lines, format, elements, length } = parseHeader(buffer);
  const vertices = elements.get("vertex");
  const isCompressed = vertices?.has("packed_position");
  if (!isCompressed && !(vertices?.has("scale_0") && vertices.has("opacity"))) {
    const kind = elements.get("face")?.count ? "a mesh" : "a plain point cloud";
    throw new Damaged(`It is ${kind}, not splats: its points have no sizes or opacities.`);
  }
  if (!format?.startsWith("binary")) throw new Damaged("It is a text PLY. Save it as a binary one.");
  checkCount(vertices.count);
  checkLength(vertices.count, length, buffer.byteLength);
  const prefix = "comment raykiln ";
  const pieces = lines.filter((line) => line.startsWith(prefix));
  return {
    count: vertices.count,
    antialiased: lines.some((line) => /^comment (SplatRenderMode: mip|antialiased 1)/.test(line)),
    record: pieces.map((line) => line.slice(prefix.length)).join("") || null,
    up: Y_DOWN,
    ...(isCompressed ? compressedDecoder(elements) : plainDecoder(vertices)),
  };
}

function fill(values, columns, row) {
  for (let index = 0; index < columns.length; index++) values[index] = columns[index](row);
}

function plainDecoder(vertices) {
  const numbered = (name, count) => range(count).map((index) => vertices.column(name + index));
  const mean = ["x", "y", "z"].map((name) => vertices.column(name));
  const logScale = numbered("scale_", 2);
  const flat = () => -20; // the splats of 2D Gaussian Splatting have no third axis
  logScale.push(vertices.has("scale_2") ? vertices.column("scale_2") : flat);
  const rotation = numbered("rot_", 4);
  const logit = vertices.column("opacity");
  const sh = [...numbered("f_dc_", 3), ...vertices.harmonics()];
  function read(row, splat) {
    fill(splat.mean, mean, row);
    fill(splat.logScale, logScale, row);
    fill(splat.rotation, rotation, row);
    fill(splat.sh, sh, row);
    splat.opacity = 1 / (1 + Math.exp(-logit(row)));
  }
  return { terms: sh.length / 3, read };
}

/** A field of a packed word, from 0 to 1. */
const fraction = (word, shift, width) => ((word >>> shift) & ((1 << width) - 1)) / ((1 << width) - 1);

function compressedDecoder(elements) {
  const vertices = elements.get("vertex");
  const chunks = elements.get("chunk");
  const harmonics = elements.get("sh");
  if (!(chunks?.count * SPLATS_PER_CHUNK >= vertices.count) || harmonics?.count < vertices.count) {
    throw new Damaged("It has fewer chunks or harmonics than its splats need.");
  }

  /** Functions from a chunk's number and a fraction of its range to a value. */
  const ranges = (names) => names.map((name) => {
    const [low, high] = [`min_${name}`, `max_${name}`].map((end) => chunks.column(end));
    return (chunk, amount) => low(chunk) + amount * (high(chunk) - low(chunk));
  });
  const meanIn = ranges(["x", "y", "z"]);
  const scaleIn = ranges(["scale_x", "scale_y", "scale_z"]);
  const colourIn = chunks.has("min_r") ? ranges(["r", "g", "b"]) : Array(3).fill((_, value) => value);
  const [position, rotation, scale, colour] = ["position", "rotation", "scale", "color"]
    .map((name) => vertices.column(`packed_${name}`));
  const rest = harmonics?.harmonics() ?? [];

  function setVector(values, valueIn, chunk, word) {
    values[0] = valueIn[0](chunk, fraction(word, 21, 11));
    values[1] = valueIn[1](chunk, fraction(word, 11, 10));
    values[2] = valueIn[2](chunk, fraction(word, 0, 11));
  }
  const part = (word, shift) => (fraction(word, shift, 10) - 0.5) * Math.SQRT2;

  function read(row, splat) {
    const chunk = Math.floor(row / SPLATS_PER_CHUNK);
    setVector(splat.mean, meanIn, chunk, position(row));
    setVector(splat.logScale, scaleIn, chunk, scale(row));
    const word = rotation(row);
    setRotation(splat.rotation, word >>> 30, part(word, 20), part(word, 10), part(word, 0));
    const rgba = colour(row);
    for (let channel = 0; channel < 3; channel++) {
      splat.sh[channel] = constantTerm(colourIn[channel](chunk, fraction(rgba, 24 - 8 * channel, 8)));
    }
    splat.opacity = fraction(rgba, 0, 8);
    for (let index = 0; index < rest.length; index++) {
      splat.sh[3 + index] = (rest[index](row) + 0.5) / 32 - 4;
    }
  }
  return { terms: rest.length / 3 + 1, read };
}
