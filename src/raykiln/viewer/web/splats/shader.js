// Draws splats as in Kerbl et al. 2023 (3D Gaussian Splatting), by the rule of splats/renderer.py.
// Each is a rectangle round its ellipse on the screen, blended over those behind it.

import { DEPTH_RAMP, HARMONICS, lines } from "../glsl.js";
import { LOG_SCALE_RANGE, SH_RANGE, harmonicTexels } from "./table.js";

export const SPLATS_PER_INSTANCE = 2048;

const header = (mode) => `#version 300 es
#define SHOW_${mode.toUpperCase()}
precision highp float;
precision highp int;
precision highp usampler2D;
const float LEAST_ALPHA = 1.0 / 255.0;`;

/** Declares `vec3 colourOf(int splat, vec3 direction)`, with every index a constant. */
function colourSource(terms) {
  const texels = harmonicTexels(terms);
  const short = (at) => `unpackSnorm2x16(texel${at >> 3}[${(at >> 1) & 3}])[${at & 1}]`;
  const coefficients = (term) => `vec3(${[0, 1, 2].map((channel) => short(3 * term + channel))})`;
  return `
vec3 colourOf(int splat, vec3 direction) {
  float x = direction.x, y = direction.y, z = direction.z;
  float xx = x * x, yy = y * y, zz = z * z;
  ${lines(texels, (at) => `uvec4 texel${at} = fetch(harmonics, splat * ${texels} + ${at});`)}
  vec3 sum = vec3(0.0);
  ${lines(terms, (term) => `sum += ${HARMONICS[term]} * ${coefficients(term)};`)}
  return max(0.5 + float(${SH_RANGE}) * sum, 0.0);
}`;
}

export const splatVertexSource = (terms, mode) => `${header(mode)}
const float DILATION = 0.3; // a variance, in square pixels

uniform usampler2D geometry, harmonics, order;
uniform int count;
uniform vec3 eye; // in the file's coordinates
uniform mat3 cameraFromFile;
uniform float focal;
uniform vec2 centre, size; // in pixels from the bottom left, as gl_FragCoord is
uniform vec2 tangentLimit;
uniform float thinning; // no splat is drawn smaller than this many pixels: see sorter.js
uniform bool antialiased;
uniform vec2 depthRange;
flat out vec4 colour; // and opacity
flat out vec2 middle;
flat out vec4 sigmasPerPixel; // along the major axis, and along the minor one

uvec4 fetch(usampler2D table, int index) {
  int width = textureSize(table, 0).x;
  return texelFetch(table, ivec2(index & (width - 1), index / width), 0);
}

${colourSource(terms)}

mat3 rotationOf(vec4 quaternion) {
  float w = quaternion[0], x = quaternion[1], y = quaternion[2], z = quaternion[3];
  return mat3(1.0) + 2.0 * mat3(
    -y * y - z * z, x * y + w * z, x * z - w * y,
    x * y - w * z, -x * x - z * z, y * z + w * x,
    x * z + w * y, y * z - w * x, -x * x - y * y);
}

void main() {
  gl_Position = vec4(0, 0, 2, 1); // outside the picture, unless all goes well
  int place = gl_InstanceID * ${SPLATS_PER_INSTANCE} + (gl_VertexID >> 2);
  if (place >= count) return;
  int splat = int(fetch(order, place).x);
  vec4 meanAndOpacity = uintBitsToFloat(fetch(geometry, 2 * splat));
  uvec4 shape = fetch(geometry, 2 * splat + 1);
  vec4 quaternion = normalize(vec4(unpackSnorm2x16(shape.x), unpackSnorm2x16(shape.y)));
  vec3 scales = exp(float(${LOG_SCALE_RANGE}) * vec3(unpackSnorm2x16(shape.z), unpackSnorm2x16(shape.w).x));
  vec3 offset = meanAndOpacity.xyz - eye;
  vec3 seen = cameraFromFile * offset;
  scales *= focal / seen.z;
  scales *= max(thinning / max(scales.x, max(scales.y, scales.z)), 1.0);

  // How far each of the splat's axes reaches across the screen and up it (equation 5).
  vec2 tangent = clamp(seen.xy / seen.z, -tangentLimit, tangentLimit);
  mat3 axes = cameraFromFile * rotationOf(quaternion);
  vec3 across = vec3(1, 0, -tangent.x) * axes * scales;
  vec3 upward = vec3(0, -1, tangent.y) * axes * scales;
  float xx = dot(across, across), xy = dot(across, upward), yy = dot(upward, upward);
  vec3 normal = cross(across, upward);
  float area = dot(normal, normal); // the determinant, without cancellation
  float dilatedArea = area + DILATION * (xx + yy + DILATION);
  float opacity = meanAndOpacity.w * (antialiased ? sqrt(area / dilatedArea) : 1.0);
  if (opacity <= LEAST_ALPHA) return;

  float spread = length(vec2(0.5 * (xx - yy), xy));
  float majorVariance = 0.5 * (xx + yy) + DILATION + spread;
  vec2 sigmas = sqrt(vec2(majorVariance, dilatedArea / majorVariance));
  vec2 major = xx > yy ? vec2(0.5 * (xx - yy) + spread, xy) : vec2(xy, 0.5 * (yy - xx) + spread);
  major = spread > 1e-6 ? normalize(major) : vec2(1, 0);
  vec2 minor = vec2(-major.y, major.x);
  middle = centre + focal * vec2(seen.x, -seen.y) / seen.z;
  sigmasPerPixel = vec4(major / sigmas.x, minor / sigmas.y);

  float reach = sqrt(2.0 * log(opacity / LEAST_ALPHA));
  vec2 corner = (vec2(gl_VertexID & 1, (gl_VertexID >> 1) & 1) * 2.0 - 1.0) * reach * sigmas;
  gl_Position = vec4((middle + corner.x * major + corner.y * minor) / size * 2.0 - 1.0, 0, 1);
#ifdef SHOW_DEPTH
  colour = vec4(vec3((seen.z - depthRange.x) / (depthRange.y - depthRange.x)), opacity);
#else
  colour = vec4(colourOf(splat, normalize(offset)), opacity);
#endif
}`;

export const splatFragmentSource = (mode) => `${header(mode)}
const float MOST_ALPHA = 0.99;
const float OUTLINE_SIGMAS = 1.5;

flat in vec4 colour;
flat in vec2 middle;
flat in vec4 sigmasPerPixel;
out vec4 pixel;

void main() {
  vec2 offset = gl_FragCoord.xy - middle;
  vec2 sigmas = vec2(dot(offset, sigmasPerPixel.xy), dot(offset, sigmasPerPixel.zw));
#ifdef SHOW_CELLS
  float radius = length(sigmas);
  float inside = (OUTLINE_SIGMAS - radius) / fwidth(radius); // in pixels
  float alpha = clamp(inside + 0.5, 0.0, 1.0) * min(3.0 * colour.a, 1.0);
  pixel = vec4(colour.rgb * mix(0.55, 1.0, clamp(inside - 0.5, 0.0, 1.0)), 1.0) * alpha;
#else
  float alpha = min(colour.a * exp(-0.5 * dot(sigmas, sigmas)), MOST_ALPHA);
  pixel = vec4(colour.rgb, 1.0) * (alpha < LEAST_ALPHA ? 0.0 : alpha);
#endif
}`;

/** Puts the blended splats over the background. */
export const compositeSource = (mode) => `${header(mode)}
uniform highp sampler2D blended;
uniform vec3 background;
out vec4 pixel;

${DEPTH_RAMP}

void main() {
  vec4 sum = texelFetch(blended, ivec2(gl_FragCoord.xy), 0);
#ifdef SHOW_DEPTH
  sum.rgb = sum.a * ramp(sum.r / max(sum.a, 1e-6));
#endif
  pixel = vec4(sum.rgb + (1.0 - sum.a) * background, 1.0);
}`;
