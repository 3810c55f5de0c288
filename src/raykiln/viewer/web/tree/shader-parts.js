// The parts of the shader that are written for one tree, so that every loop over basis functions
// is unrolled and every index is a constant.

import { HARMONICS, lines } from "../glsl.js";
import { WORDS_PER_TEXEL } from "./pack.js";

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
