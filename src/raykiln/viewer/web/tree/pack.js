// A tree as the tables that the shader reads. Only leaves with density get a record.

import { HALF_MAX, fault } from "./npz.js";

const MAX_LEVELS = 16;
const MAX_GRID_LEVELS = 7;
const LEAVES_PER_BLOCK = 1024; // so that a block's source stays in cache while columns are copied
export const WORDS_PER_TEXEL = 8;

/**
 * `cells` holds, by node * 8 + 4x + 2y + z, a later node's number, 0 if empty, or ~leaf.
 * `leaves` gives each leaf's place in `cells`.
 */
export function indexCells({ child, columns: [density] }) {
  const nodeCount = child.length / 8;
  if (!nodeCount) throw fault("child", "has no nodes");
  const cells = new Int32Array(child.length);
  const leaves = new Int32Array(child.length);
  const levelOf = new Uint8Array(nodeCount).fill(1, 0, 1); // 0 for the nodes that svox has freed
  let leafCount = 0;
  let levels = 1;
  for (let cell = 0; cell < child.length; cell++) {
    const node = cell >> 3;
    if (!levelOf[node]) continue;
    if (child[cell]) {
      const below = node + child[cell];
      if (below < node) throw fault("child", `points backwards at node ${node}`);
      if (below >= nodeCount) throw fault("child", `points out of range at node ${node}`);
      if (levelOf[below]) throw fault("child", "gives a node two parents");
      levelOf[below] = levelOf[node] + 1;
      levels = Math.max(levels, levelOf[below]);
      if (levels > MAX_LEVELS) throw fault("child", `is deeper than ${MAX_LEVELS} levels`);
      cells[cell] = below;
    } else {
      const bits = density.values[density.first + cell * density.stride];
      if (bits === 0 || bits >= 0x8000) continue;
      cells[cell] = ~leafCount;
      leaves[leafCount++] = cell;
    }
  }
  return { cells, leaves: leaves.subarray(0, leafCount), levels };
}

/** The top levels as a dense grid of [cell, its level], which spares a ray most of its descent. */
export function topGrid(cells, levels) {
  const gridLevels = Math.min(Math.max(levels - 2, 1), MAX_GRID_LEVELS);
  const side = 1 << gridLevels;
  const texels = new BigInt64Array(side ** 3);
  const pair = new Int32Array(2);
  const texel = new BigInt64Array(pair.buffer);

  function fill(cell, level, x, y, z) {
    const span = side >> level;
    if (level === 0 || (cell > 0 && span > 1)) {
      for (let slot = 0, half = span / 2; slot < 8; slot++) {
        const [dx, dy, dz] = [half * (slot >> 2), half * ((slot >> 1) & 1), half * (slot & 1)];
        fill(cells[cell * 8 + slot], level + 1, x + dx, y + dy, z + dz);
      }
      return;
    }
    pair.set([cell, level]);
    for (let layer = z; layer < z + span; layer++) {
      for (let row = y; row < y + span; row++) {
        const start = (layer * side + row) * side + x;
        texels.fill(texel[0], start, start + span);
      }
    }
  }

  fill(0, 0, 0, 0, 0);
  return { side, gridLevels, values: new Int32Array(texels.buffer) };
}

/** One texel for each of these leaves, from up to eight columns. */
export function packTexels(columns, leaves) {
  const words = new Uint16Array(leaves.length * WORDS_PER_TEXEL);
  for (let start = 0; start < leaves.length; start += LEAVES_PER_BLOCK) {
    const end = Math.min(start + LEAVES_PER_BLOCK, leaves.length);
    columns.forEach(({ key, values, first, stride, rows }, slot) => {
      for (let leaf = start; leaf < end; leaf++) {
        const word = values[first + leaves[leaf] * stride];
        if (rows !== null && word >= rows) throw fault(key, "points past the end of its codebook");
        words[leaf * WORDS_PER_TEXEL + slot] = rows === null ? finiteHalf(key, word) : word;
      }
    });
  }
  return new Uint32Array(words.buffer);
}

/** svox saves a density too great for half precision as infinity. */
export function finiteHalf(key, bits) {
  if ((bits & 0x7fff) <= HALF_MAX) return bits;
  if (bits & 0x3ff) throw fault(key, "holds NaN");
  return (bits & 0x8000) | HALF_MAX;
}
