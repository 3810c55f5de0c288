// From an octree file to a model that the viewer can show.

import { requireRoom } from "../memory.js";
import { stageOf } from "../stage.js";
import { formatCount } from "../ui/dom.js";
import { Npz } from "./npz.js";
import { readTree } from "./read.js";
import { TreeSource } from "./source.js";
import { uploadTree } from "./upload.js";

const UNPACKING_FRACTION = 0.6; // of the progress bar

export async function loadTree(gl, { file }, onProgress) {
  const npz = await Npz.open(file);
  const total = npz.unpackedBytes;
  requireRoom(total);
  let unpacked = 0;
  npz.onBytes = (count) => {
    unpacked += count;
    onProgress("Unpacking", (UNPACKING_FRACTION * unpacked) / total);
  };
  const tree = await readTree(npz);
  const layout = await uploadTree(gl, tree, (fraction) => {
    const done = UNPACKING_FRACTION + (1 - UNPACKING_FRACTION) * fraction;
    return onProgress("Sending it to the graphics card", done);
  });
  onProgress("Drawing", 1);
  return {
    kind: "tree",
    facts: [`${formatCount(layout.leafCount)} leaves`, tree.ndc ? `${tree.format} in NDC` : tree.format],
    stage: stageOf(tree.sceneInfo),
    source: new TreeSource(gl, tree, layout),
    hasPanorama: tree.panorama !== null,
  };
}
