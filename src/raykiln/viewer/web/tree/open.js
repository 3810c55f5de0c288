// From an octree file to a model that the viewer can show.

import { Damaged, Problem, TooLarge, compressCommand } from "../problem.js";
import { stageOf } from "../stage.js";
import { formatBytes, formatCount } from "../ui/dom.js";
import { Npz } from "./npz.js";
import { readTree } from "./read.js";
import { TreeSource, createContext, releaseContext } from "./source.js";
import { uploadTree } from "./upload.js";

const MAX_UNPACKED_BYTES = 2.1e9; // about the longest array that browsers allow
const MEMORY_SHARE = 0.4; // a tree is held once unpacked and once on the GPU
const UNPACKING_SHARE = 0.6; // of the progress bar

const memoryLimit = () =>
  Math.min((navigator.deviceMemory ?? 4) * 1e9 * MEMORY_SHARE, MAX_UNPACKED_BYTES);

/**
 * The listener has onProgress(detail, fraction), which may throw to cancel; onContextLost(), which
 * says whether the context is still wanted; and onContextRestored().
 */
export async function openTree(file, name, listener) {
  const gl = createContext();
  try {
    const model = await load(gl, file, listener.onProgress);
    gl.canvas.addEventListener("webglcontextlost", (event) => {
      if (listener.onContextLost()) event.preventDefault(); // which asks to have it back
    });
    gl.canvas.addEventListener("webglcontextrestored", () => {
      releaseContext(gl);
      listener.onContextRestored();
    });
    return { name, ...model };
  } catch (error) {
    releaseContext(gl);
    if (error instanceof Damaged) {
      throw new Problem(`${name} is not a usable octree`, error.message);
    }
    if (!(error instanceof TooLarge)) throw error;
    const cause = `${error.message} This command makes a smaller one:`;
    const command = compressCommand(name, file.size);
    throw new Problem(`${name} is too large for this browser`, cause, command);
  }
}

async function load(gl, file, onProgress) {
  const npz = await Npz.open(file);
  const total = npz.unpackedBytes;
  if (total > memoryLimit()) {
    const sizes = `${formatBytes(total)}, and there is room for ${formatBytes(memoryLimit())}`;
    throw new TooLarge(`It would unpack to ${sizes}.`);
  }
  let unpacked = 0;
  npz.onBytes = (count) => {
    unpacked += count;
    onProgress("Unpacking", (UNPACKING_SHARE * unpacked) / total);
  };
  const tree = await readTree(npz);
  const layout = await uploadTree(gl, tree, (fraction) => {
    const done = UNPACKING_SHARE + (1 - UNPACKING_SHARE) * fraction;
    onProgress("Sending it to the graphics card", done);
    return new Promise((resolve) => setTimeout(resolve)); // lets the page draw the bar
  });
  onProgress("Drawing", 1);
  const leaves = `${formatCount(layout.leafCount)} leaves`;
  return {
    summary: [leaves, tree.format, formatBytes(file.size)].join(" · "),
    stage: stageOf(tree.staging),
    source: new TreeSource(gl, tree, layout),
    hasCells: true,
    hasPanorama: tree.panorama !== null,
  };
}
