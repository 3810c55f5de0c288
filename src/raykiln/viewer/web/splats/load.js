// From a splat file to a model that the viewer can show.

import { requireRoom } from "../memory.js";
import { stageOf } from "../stage.js";
import { formatCount } from "../ui/dom.js";
import { subtract } from "../vector.js";
import { placementOf, readSplats } from "./read.js";
import { SplatSource } from "./source.js";
import { tabulate } from "./table.js";

const NEAR_FRACTION = 0.01; // of half the box's longest side
const UNPACKING_FRACTION = 0.3; // of the progress bar

/** `sceneInfo`, where there is one, takes the place of the file's own. */
export async function loadSplats(gl, { file, suffix, sceneInfo }, onProgress) {
  requireRoom(file.size);
  await onProgress("Unpacking", 0);
  const decoder = await readSplats(file, suffix, gl);
  const table = await tabulate(gl, decoder, (fraction) =>
    onProgress("Unpacking", UNPACKING_FRACTION + (1 - UNPACKING_FRACTION) * fraction));
  await onProgress("Drawing", 1);
  const placement = placementOf(decoder, table);
  const stage = stageOf(sceneInfo ?? placement.sceneInfo);
  const source = new SplatSource(gl, table, {
    fileFromModel: placement.fileFromModel,
    antialiased: decoder.antialiased,
    near: (NEAR_FRACTION * Math.max(...subtract(stage.high, stage.low))) / 2,
  });
  const dropped = decoder.count - table.count;
  return {
    kind: "splats",
    facts: [`${formatCount(table.count)} splats`, `SH${table.terms}`],
    warning: dropped ? `Left out ${formatCount(dropped)} splats that hold NaN or infinity` : null,
    stage,
    source,
  };
}
