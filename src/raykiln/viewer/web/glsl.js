// Pieces of shaders that octrees and splats share.

import { range } from "./vector.js";

export const lines = (count, line) => range(count).map(line).join("\n");

/** One triangle that covers the picture. */
export const COVERING_TRIANGLE = `#version 300 es
void main() {
  gl_Position = vec4((gl_VertexID & 1) * 4 - 1, (gl_VertexID & 2) * 2 - 1, 0, 1);
}`;

// Index l² + l + m, with Condon-Shortley signs, as in geometry/harmonics.py.
export const HARMONICS = [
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

/** Declares `vec3 ramp(float amount)`, from near to far. viewer/frames.py has the same colours. */
export const DEPTH_RAMP = `
vec3 ramp(float amount) {
  vec4 steps = clamp(4.0 * amount - vec4(0, 1, 2, 3), 0.0, 1.0);
  vec3 colour = mix(vec3(1.0, 0.93, 0.62), vec3(0.98, 0.55, 0.2), steps.x);
  colour = mix(colour, vec3(0.78, 0.2, 0.38), steps.y);
  colour = mix(colour, vec3(0.36, 0.11, 0.5), steps.z);
  return mix(colour, vec3(0.06, 0.05, 0.2), steps.w);
}`;
