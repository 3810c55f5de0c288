// An octree file, read and checked. docs/octrees.md lists its keys.
//
// A cell's values are described as *columns*, each one 16-bit word a cell: the density, then red,
// green and blue of each unquantised basis function, then a codebook row for each of the others.
// A plain tree is thus a compressed one with nothing quantised.

import { Damaged } from "../problem.js";
import { NO_PLACEMENT, isCamera, isCapture } from "../stage.js";
import { add, length, multiply, range, scale } from "../vector.js";
import { boundsOfNdc, readNdc } from "./ndc.js";
import { fault } from "./npz.js";

const FORMAT_VERSION = 2;
const MAX_TERMS = 64;
const FORMAT = /^(?:RGBA|SH(?:1|4|9|16|25)|A?SG[1-9]\d*)$/;
const LOBE_WIDTHS = { SG: 4, ASG: 11 };
const CUBE = [2, 2, 2];

const withoutBigInts = (integers) =>
  integers.BYTES_PER_ELEMENT === 8 ? Float64Array.from(integers, Number) : integers;

export async function readTree(npz) {
  const [version] = npz.has("format_version") ? await npz.numbers("format_version", [], "iu") : [1];
  if (version > FORMAT_VERSION) {
    throw new Damaged(`It has format version ${version}. Upgrade raykiln to open it.`);
  }
  const child = await npz.read("child", "iu", [null, ...CUBE]);
  const format = await readFormat(npz);
  const capture = await readCapture(npz);
  const ndc = npz.has("ndc_camera") ? await readNdc(npz, capture.placement ?? NO_PLACEMENT) : null;
  const placement = (!ndc && capture.placement) || NO_PLACEMENT; // NDC has no units, and no origin
  const cube = await readCube(npz, placement);
  const readColumns = npz.has("quant_colors") ? readCompressed : readPlain;
  return {
    child: withoutBigInts(child.values),
    ...format,
    ...cube,
    ndc,
    ...(await readColumns(npz, child.shape, format.terms, placement.unit)),
    panorama: npz.has("panorama") ? await readPanorama(npz) : null,
    sceneInfo: { bounds: ndc ? boundsOfNdc(ndc) : boundsOf(cube), up: await readUp(npz), ...capture },
  };
}

async function readFormat(npz) {
  const [width] = await npz.numbers("data_dim", [], "iu");
  const key = npz.has("data_format") ? "data_format" : "data_dim";
  const implied = width === 4 ? "RGBA" : `SH${(width - 1) / 3}`;
  const format = key === "data_format" ? await npz.text(key) : implied;
  if (!FORMAT.test(format)) throw fault(key, `means ${format}, which is not a known basis`);
  const basis = format.replace(/\d+$/, "");
  const terms = Number(format.slice(basis.length) || 1);
  if (terms > MAX_TERMS) throw fault(key, `has over the limit of ${MAX_TERMS} basis functions`);
  if (width !== 3 * terms + 1) throw fault("data_dim", `must be ${3 * terms + 1} for ${format}`);
  const lobeWidth = LOBE_WIDTHS[basis];
  const numbers = lobeWidth ? await npz.numbers("extra_data", [terms, lobeWidth]) : [];
  const lobes = range(terms).map((term) => numbers.slice(term * lobeWidth, (term + 1) * lobeWidth));
  return { format, basis, terms, lobes };
}

/** The map from model space to the unit cube. The file's keys, like its densities, are the world's. */
async function readCube(npz, { origin, unit }) {
  const isLegacy = npz.has("invradius") && !npz.has("invradius3");
  const key = isLegacy ? "invradius" : "invradius3";
  const [x, y = x, z = x] = await npz.numbers(key, isLegacy ? [] : [3]);
  if (Math.min(x, y, z) <= 1e-12) throw fault(key, "must be positive");
  const offset = await npz.numbers("offset", [3]);
  return { scale: scale([x, y, z], unit), offset: add(offset, multiply([x, y, z], origin)) };
}

/** A cell's word is values[first + cell * stride]. It is a float16 unless `rows` bounds it. */
const column = (key, values, first, stride, rows = null) => ({ key, values, first, stride, rows });

async function readPlain(npz, cells, terms, unit) {
  const width = 3 * terms + 1;
  const { values } = await npz.halves("data", [...cells, width], (at) => ((at + 1) % width ? 1 : unit));
  const colours = range(terms).flatMap((term) => range(3).map((channel) => channel * terms + term));
  const columns = [width - 1, ...colours].map((first) => column("data", values, first, width));
  return { columns, retained: terms, codebook: null };
}

async function readCompressed(npz, cells, terms, unit) {
  const count = cells[0] * 8;
  const codebook = await npz.halves("quant_colors", [null, null, 3]);
  const [quantised, rows] = codebook.shape;
  if (!(quantised > 0 && quantised <= terms && rows > 0 && rows <= 65536)) {
    throw fault("quant_colors", `must have 1 to ${terms} codebooks of 1 to 65536 rows`);
  }
  const retained = terms - quantised;
  const columns = [column("sigma", (await npz.halves("sigma", cells, () => unit)).values, 0, 1)];
  if (retained) {
    const { values } = await npz.halves("data_retained", [retained, ...cells, 3]);
    const firsts = range(retained).flatMap((term) => range(3).map((rgb) => term * count * 3 + rgb));
    columns.push(...firsts.map((first) => column("data_retained", values, first, 3)));
  }
  const { values } = await npz.read("quant_map", "u", [quantised, ...cells]);
  const map = withoutBigInts(values);
  columns.push(...range(quantised).map((book) => column("quant_map", map, book * count, 1, rows)));
  return { columns, retained, codebook: { colours: codebook.values, rows } };
}

async function readPanorama(npz) {
  const { values, shape: [height, width] } = await npz.read("panorama", "u", [null, null, 3]);
  if (!(values instanceof Uint8Array && values.length)) throw fault("panorama", "must be uint8");
  return { pixels: values, width, height, sphere: await npz.numbers("panorama_sphere", [4]) };
}

function boundsOf(cube) {
  const corner = (side) => range(3).map((axis) => (side - cube.offset[axis]) / cube.scale[axis]);
  return { low: corner(0), high: corner(1) };
}

async function readUp(npz) {
  const up = npz.has("up") ? await npz.numbers("up", [3]) : [0, 0, 1];
  if (!length(up)) throw fault("up", "has no length");
  return up;
}

/** {cameras, subject, placement}, as far as the file knows them. */
async function readCapture(npz) {
  if (npz.has("staging")) {
    const { values } = await npz.read("staging", "u", [null]);
    try {
      const { cameras, subject, placement } = JSON.parse(new TextDecoder().decode(values));
      if (isCapture({ cameras, subject, placement })) return { cameras, subject, placement };
    } catch {
      // reported below
    }
    throw fault("staging", "does not describe a scene and its cameras");
  }
  if (!npz.has("camera")) return { cameras: [] };
  const pose = await npz.numbers("camera", [4, 4]);
  const [width, height, fx, fy] = await npz.numbers("camera_intrinsics", [6]);
  const rows = range(4).map((row) => pose.slice(4 * row, 4 * row + 4));
  return { cameras: [{ world_from_camera: rows, width, height, fx, fy }].filter(isCamera) };
}
