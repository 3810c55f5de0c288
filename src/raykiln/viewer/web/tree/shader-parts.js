// The parts of the shader that are written for one tree, so that every loop over basis functions
// is unrolled and every index is a constant.

import { WORDS_PER_TEXEL } from "./pack.js";

// Index l² + l + m, with Condon-Shortley signs, as in geometry/harmonics.py.
const HARMONICS = [
  "0.28209479",
  "-0.48860251 * y",
  "0.48860251 * z",
  "-0.48860251 * x",
  "1.09254843 * x * y",
  "-1.09254843 * y * z",
  "0.31539157 * (2.0 * zz - xx - yy)",
  "-1.09254843 * x * z",
  "0.54627422 * (xx - yy)",
  "-0.59004359 * y * (3.0 * xx - yy)",
  "2.89061144 * x * y * z",
  "-0.45704580 * y * (4.0 * zz - xx - yy)",
  "0.37317633 * z * (2.0 * zz - 3.0 * xx - 3.0 * yy)",
  "-0.45704580 * x * (4.0 * zz - xx - yy)",
  "1.44530572 * z * (xx - yy)",
  "-0.59004359 * x * (xx - 3.0 * yy)",
  "2.50334294 * x * y * (xx - yy)",
  "-1.77013077 * y * z * (3.0 * xx - yy)",
  "0.94617470 * x * y * (7.0 * zz - 1.0)",
  "-0.66904654 * y * z * (7.0 * zz - 3.0)",
  "0.10578555 * (zz * (35.0 * zz - 30.0) + 3.0)",
  "-0.66904654 * x * z * (7.0 * zz - 3.0)",
  "0.47308735 * (xx - yy) * (7.0 * zz - 1.0)",
  "-1.77013077 * x * z * (xx - 3.0 * yy)",
  "0.62583574 * (xx * (xx - 3.0 * yy) - yy * (3.0 * xx - yy))",
];

const lines = (count, line) => Array.from({ length: count }, (_, index) => line(index)).join("\n");
const float = (number) => `(${number.toExponential(8)})`;

function basisFunction({ basis, terms, lobes }, term) {
  if (basis === "RGBA") return "1.0";
  if (basis === "SH") return HARMONICS[term];
  const lobe = lobes[term].map(float);
  const along = (first) => `dot(direction, vec3(${lobe.slice(first, first + 3)}))`;
  if (basis === "SG") return `exp(${lobe[0]} * (${along(1)} - 1.0)) / ${float(terms)}`;
  const [x, y, z] = [2, 5, 8].map(along);
  return `${z} * exp(-${lobe[0]} * ${x} * ${x} - ${lobe[1]} * ${y} * ${y}) / ${float(terms)}`;
}

/** Declares `basis`, and `void evaluateBasis(vec3 direction)`, which fills it. */
export const basisSource = (tree) => `
float basis[${tree.terms}];

void evaluateBasis(vec3 direction) {
  float x = direction.x, y = direction.y, z = direction.z;
  float xx = x * x, yy = y * y, zz = z * z;
  ${lines(tree.terms, (term) => `basis[${term}] = ${basisFunction(tree, term)};`)}
}`;

/** Declares `vec4 readLeaf(int leaf)`: the colour before the sigmoid, and the density. */
export function leafSource({ terms, retained, codebookRows }, layout) {
  const { samplers, planes, planesPerTexture } = layout;
  const pair = (word) =>
    `plane${Math.floor(word / WORDS_PER_TEXEL)}[${(word % WORDS_PER_TEXEL) >> 1}]`;
  const half = (word) => `unpackHalf2x16(${pair(word)})[${word % 2}]`;
  const whole = (word) => `int(${pair(word)} ${word % 2 ? ">> 16" : "& 0xffffu"})`;

  function fetchPlane(plane) {
    const texture = `leaves${Math.floor(plane / planesPerTexture)}`;
    const layer = `place.z * ${planesPerTexture} + ${plane % planesPerTexture}`;
    return `uvec4 plane${plane} = texelFetch(${texture}, ivec3(place.xy, ${layer}), 0);`;
  }

  function coefficients(term) {
    if (term < retained) return `vec3(${[1, 2, 3].map((word) => half(3 * term + word))})`;
    const book = term - retained;
    const row = `${book * codebookRows} + ${whole(1 + 3 * retained + book)}`;
    return `texelFetch(codebook, tablePlace(${row}), 0).rgb`;
  }

  return `
uniform highp usampler2DArray ${samplers.filter((name) => name.startsWith("leaves"))};
uniform highp sampler2DArray codebook;

vec4 readLeaf(int leaf) {
  ivec3 place = tablePlace(leaf);
  ${lines(planes, fetchPlane)}
  vec3 sum = vec3(0.0);
  ${lines(terms, (term) => `sum += basis[${term}] * ${coefficients(term)};`)}
  return vec4(sum, ${half(0)});
}`;
}
