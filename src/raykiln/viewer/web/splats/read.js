// Chooses the reader for a splat file, and says what is known of the scene that it shows.

import { Damaged } from "../problem.js";
import { isSceneInfo } from "../stage.js";
import { add, range, subtract } from "../vector.js";
import { readPly } from "./formats/ply.js";
import { readSog } from "./formats/sog.js";
import { readSplat } from "./formats/splat.js";
import { readSpz } from "./formats/spz.js";

const RECORD_VERSION = 1;
const OUTLIER_FRACTION = 0.02;
const MARGIN_FRACTION = 0.05;
const BOX_SAMPLES = 20_000;
const IDENTITY = range(4).map((row) => range(4).map((column) => Number(row === column)));

/** By suffix. `start` matches the first bytes of a file. */
const FORMATS = {
  ply: { start: /^ply\r?\n/, read: readPly },
  spz: { start: /^(\x1f\x8b\x08|NGSP)/, read: readSpz },
  sog: { start: /^PK\x03\x04/, read: readSog },
  splat: { start: null, read: readSplat },
};
export const SPLAT_SUFFIXES = Object.keys(FORMATS);

/** A decoder: see formats/common.js. */
export async function readSplats(file, suffix, gl) {
  if (file.files) return readSog(file, gl);
  if (!file.size) throw new Damaged("It is empty.");
  const start = String.fromCharCode(...new Uint8Array(await file.slice(0, 16).arrayBuffer()));
  const found = SPLAT_SUFFIXES.find((each) => FORMATS[each].start?.test(start));
  if (found && found !== suffix) {
    throw new Damaged(`Its name ends in .${suffix}, but it begins like a .${found} file. Rename it.`);
  }
  if (/^\s*<(!doctype|html)/i.test(start)) {
    throw new Damaged("It holds a web page, as a failed download often does.");
  }
  if (!found && FORMATS[suffix].start) throw new Damaged(`It does not begin as a .${suffix} does.`);
  return FORMATS[suffix].read(file, gl);
}

/** {sceneInfo, fileFromModel}: from raykiln's record, or else guessed from the splats. */
export function placementOf({ record, up }, table) {
  if (record === null) {
    return { sceneInfo: { bounds: boxOf(table), up, cameras: [] }, fileFromModel: IDENTITY };
  }
  try {
    const { format_version: version, scene, file_from_model: fileFromModel } = JSON.parse(record);
    const isMatrix = range(12).every((at) => Number.isFinite(fileFromModel[at >> 2][at & 3]));
    if (version === RECORD_VERSION && isMatrix && isSceneInfo(scene)) {
      return { sceneInfo: scene, fileFromModel };
    }
  } catch {
    // reported below
  }
  throw new Damaged("Its record of the scene is damaged, or comes from a newer raykiln.");
}

/** The box of the splats' centres, without the outliers. */
function boxOf({ count, spheres }) {
  const stride = Math.ceil(count / BOX_SAMPLES);
  const samples = Math.ceil(count / stride);
  const skipped = Math.floor(samples * OUTLIER_FRACTION);
  const sorted = range(3).map((axis) =>
    Float32Array.from(range(samples), (sample) => spheres[4 * sample * stride + axis]).sort());
  const low = sorted.map((values) => values[skipped]);
  const high = sorted.map((values) => values.at(-1 - skipped));
  const longest = Math.max(...high.map((end, axis) => end - low[axis]));
  const least = longest / 1000 || 1; // so that a flat scene, or a single splat, has a box too
  const margins = subtract(high, low).map((side) => side * MARGIN_FRACTION + least);
  return { low: subtract(low, margins), high: add(high, margins) };
}
