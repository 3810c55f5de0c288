// Puts a tree on the GPU.
//
// A *table* is a list of texels that wraps over the rows and layers of an array texture. A leaf's
// record takes several texels, and each is kept in its own table (a *plane*). Planes are spread
// over several textures, so that neither a texture's side nor its bytes limit the tree.

import { TooLarge } from "../problem.js";
import { addTexture, checkMemory } from "../webgl.js";
import { WORDS_PER_TEXEL, finiteHalf, indexCells, packTexels, topGrid } from "./pack.js";

const SMALLEST_SIDE = 512;
const MAX_LEAF_TEXTURES = 12; // WebGL2 promises 16 in all

/** Gives the layout that shader.js needs. Textures are left bound, in the order of `samplers`. */
export async function uploadTree(gl, tree, onProgress) {
  const { cells, leaves, levels } = indexCells(tree);
  const { columns, codebook, panorama } = tree;
  const planes = Math.ceil(columns.length / WORDS_PER_TEXEL);
  const planesPerTexture = Math.ceil(planes / MAX_LEAF_TEXTURES);
  const longest = Math.max(cells.length, (codebook?.colours.length ?? 0) / 3);
  const textures = new Textures(gl, tableSide(gl, longest, planesPerTexture));

  const grid = topGrid(cells, levels);
  textures.add("grid", gl.TEXTURE_3D);
  const cube = [grid.side, grid.side, grid.side];
  gl.texImage3D(gl.TEXTURE_3D, 0, gl.RG32I, ...cube, 0, gl.RG_INTEGER, gl.INT, grid.values);

  textures.addTables("cells", gl.R32I, cells.length);
  textures.fill([gl.RED_INTEGER, gl.INT], cells.length, (start, end) => cells.subarray(start, end));

  for (let plane = 0; plane < planes; plane++) {
    await onProgress(plane / planes);
    const texture = Math.floor(plane / planesPerTexture);
    const slot = plane % planesPerTexture;
    if (!slot) textures.addTables(`leaves${texture}`, gl.RGBA32UI, leaves.length, planesPerTexture);
    const own = columns.slice(plane * WORDS_PER_TEXEL, (plane + 1) * WORDS_PER_TEXEL);
    const texels = (start, end) => packTexels(own, leaves.subarray(start, end));
    const encoding = [gl.RGBA_INTEGER, gl.UNSIGNED_INT];
    textures.fill(encoding, leaves.length, texels, planesPerTexture, slot);
  }

  if (codebook) {
    const colours = codebook.colours.map((bits) => finiteHalf("quant_colors", bits));
    const texels = (start, end) => colours.subarray(3 * start, 3 * end);
    textures.addTables("codebook", gl.RGB16F, colours.length / 3);
    textures.fill([gl.RGB, gl.HALF_FLOAT], colours.length / 3, texels);
  }
  if (panorama) textures.addPanorama(panorama);
  checkMemory(gl);

  const { side, samplers } = textures;
  const { gridLevels } = grid;
  return { samplers, side, planes, planesPerTexture, levels, gridLevels, leafCount: leaves.length };
}

function tableSide(gl, texels, tables) {
  const maxSide = gl.getParameter(gl.MAX_TEXTURE_SIZE);
  const layers = Math.floor(gl.getParameter(gl.MAX_ARRAY_TEXTURE_LAYERS) / tables);
  for (let side = Math.min(SMALLEST_SIDE, maxSide); side <= maxSide; side *= 2) {
    if (side * side * layers >= texels) return side;
  }
  throw new TooLarge("It has more cells than this graphics card's textures can hold.");
}

class Textures {
  samplers = [];

  constructor(gl, side) {
    Object.assign(this, { gl, side });
    gl.pixelStorei(gl.UNPACK_ALIGNMENT, 1);
  }

  add(name, target, filter) {
    checkMemory(this.gl);
    addTexture(this.gl, this.samplers.length, target, filter);
    this.samplers.push(name);
  }

  /** A texture for some tables of one length, whose layers take turns. */
  addTables(name, format, length, tables = 1) {
    const { gl, side } = this;
    const rows = Math.max(Math.ceil(length / side), 1);
    const size = [side, Math.min(rows, side), Math.ceil(rows / side) * tables];
    this.add(name, gl.TEXTURE_2D_ARRAY);
    gl.texStorage3D(gl.TEXTURE_2D_ARRAY, 1, format, ...size);
    checkMemory(gl);
  }

  /** Fill a table of the last texture, a layer at a time, from `texels(start, end)`. */
  fill(encoding, length, texels, tables = 1, table = 0) {
    const { gl, side } = this;
    for (let start = 0; start < length; ) {
      const left = Math.min(length - start, side * side);
      const width = Math.min(left, side);
      const rows = Math.floor(left / width);
      const row = (start / side) % side;
      const layer = Math.floor(start / side ** 2) * tables + table;
      const values = texels(start, (start += width * rows));
      gl.texSubImage3D(gl.TEXTURE_2D_ARRAY, 0, 0, row, layer, width, rows, 1, ...encoding, values);
    }
  }

  addPanorama({ pixels, width, height }) {
    const { gl } = this;
    this.add("panorama", gl.TEXTURE_2D, gl.LINEAR);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_WRAP_T, gl.CLAMP_TO_EDGE);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGB8, width, height, 0, gl.RGB, gl.UNSIGNED_BYTE, pixels);
  }
}
