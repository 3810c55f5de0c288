// The ray marcher. It follows the rule in docs/octrees.md, as ops/reference/trace.py does.

import { DEPTH_RAMP } from "../glsl.js";
import { basisSource, leafSource } from "./shader-parts.js";
import { spaceSource } from "./shader-space.js";

/** `mode` is colour, depth or cells. */
export const fragmentSource = (tree, layout, mode) => `#version 300 es
#define SHOW_${mode.toUpperCase()}
${tree.sphere && mode === "colour" ? "#define HAS_PANORAMA" : ""}
precision highp float;
precision highp int;

const int LEVELS = ${layout.levels};
const int GRID_LEVELS = ${layout.gridLevels};
const int TABLE_BITS = ${Math.log2(layout.side)};
const float STEP = 1e-4;
const float STOP = 0.01;
const int MAX_STEPS = 17400; // the cube's diagonal over STEP
const float PI = 3.14159265;

uniform highp isampler3D grid;
uniform highp isampler2DArray cells;
uniform highp sampler2D panorama;
uniform mat3 axes;
uniform vec2 centre; // from the bottom left, as gl_FragCoord is
uniform float focal;
uniform vec3 scale; // from the tree's space to the unit cube
uniform mat3 cropFromWorld; // for directions, into a space where the crop box is a unit cube
uniform vec3 eyeInCrop;
uniform bool isCropped;
uniform vec3 eyeInSphere; // in radii from the panorama's centre
uniform bool showsPanorama;
uniform vec3 background;
uniform vec2 depthRange;
out vec4 pixel;

ivec3 tablePlace(int index) {
  const int mask = (1 << TABLE_BITS) - 1;
  return ivec3(index & mask, (index >> TABLE_BITS) & mask, index >> (2 * TABLE_BITS));
}

${spaceSource(tree)}
${basisSource(tree)}
${leafSource(tree, layout)}

// The cell (0 if empty, else ~leaf) at a point of the unit cube, and its level.
ivec2 findCell(vec3 point) {
  ivec3 voxel = ivec3(point * float(1 << LEVELS));
  ivec2 found = texelFetch(grid, voxel >> (LEVELS - GRID_LEVELS), 0).xy;
  for (int shift = LEVELS - GRID_LEVELS - 1; shift >= 0 && found.x > 0; shift--) {
    ivec3 bit = (voxel >> shift) & 1;
    int slot = found.x * 8 + bit.x * 4 + bit.y * 2 + bit.z;
    found = ivec2(texelFetch(cells, tablePlace(slot), 0).x, LEVELS - shift);
  }
  return found;
}

${DEPTH_RAMP}

// How much of a pixel is covered by the edges nearest to a point of a cell. Sizes are in cells.
float edgeCover(vec3 inCell, vec3 heading, float pixelSize) {
  vec3 fromCorner = inCell - round(inCell);
  vec3 misses = abs(cross(fromCorner, heading)) / sqrt(max(1.0 - heading * heading, 1e-6));
  float miss = min(misses.x, min(misses.y, misses.z));
  return max(1.0 - miss / pixelSize, 0.0);
}

// Cells fade before their edges merge into a blot: clear ones, which are seen many deep, sooner.
float edgeStrength(float alpha, float pixelSize) {
  float clear = 0.55 * (1.0 - smoothstep(0.005, 0.05, pixelSize));
  return max(clear, min(3.0 * alpha, 0.8) * (1.0 - smoothstep(0.1, 0.5, pixelSize)));
}

vec3 behind(vec3 direction) {
#ifdef HAS_PANORAMA
  if (showsPanorama) {
    float along = dot(eyeInSphere, direction);
    float reach = sqrt(max(along * along - dot(eyeInSphere, eyeInSphere) + 1.0, 0.0));
    vec3 point = eyeInSphere + direction * (reach - along);
    float u = atan(point.y, point.x) / (2.0 * PI) + 0.5;
    float v = atan(length(point.xy), point.z) / PI;
    return textureLod(panorama, vec2(u, v), 0.0).rgb;
  }
#endif
  return background;
}

// The reciprocal of each part of a direction, which is kept finite.
vec3 reciprocal(vec3 direction) {
  return 1.0 / mix(direction, vec3(1e-12), lessThan(abs(direction), vec3(1e-12)));
}

// Where a ray enters and leaves the unit cube, in lengths of its direction.
vec2 crossCube(vec3 origin, vec3 direction) {
  vec3 perAxis = reciprocal(direction);
  vec3 toNear = (step(perAxis, vec3(0.0)) - origin) * perAxis;
  vec3 toFar = (step(0.0, perAxis) - origin) * perAxis;
  return vec2(max(toNear.x, max(toNear.y, toNear.z)), min(toFar.x, min(toFar.y, toFar.z)));
}

void main() {
  vec3 seen = normalize(vec3((gl_FragCoord.xy - centre) * vec2(1, -1), focal));
  vec3 direction = axes * seen;
  Ray ray = rayOf(direction);
  float stretch = 1.0 / length(ray.direction * scale); // the tree's units in one of the cube's
  vec3 heading = ray.direction * scale * stretch;
  vec3 perAxis = reciprocal(heading);
  vec3 farFaces = step(0.0, perAxis);
  vec2 inTree = crossCube(ray.origin, heading);
  vec2 inCrop = crossCube(eyeInCrop, cropFromWorld * direction);
  inCrop = isCropped ? vec2(toTree(ray, inCrop.x), toTree(ray, inCrop.y)) / stretch : inTree;
  float enter = max(max(inTree.x, inCrop.x), 0.0);
  float end = min(inTree.y, inCrop.y) - enter;
  // Distances run from the entry, where they are small enough for a float to resolve a step.
  vec3 start = ray.origin + enter * heading;
  evaluateBasis(ray.view);

  vec3 colour = vec3(0.0);
  vec4 edge = vec4(0.0); // the plainest one that the ray passes
  float at = 0.0;
  float transmittance = 1.0;
  float weightedAt = 0.0;
  for (int count = 0; count < MAX_STEPS && at < end && transmittance > STOP; count++) {
    vec3 point = clamp(start + at * heading, 0.0, 1.0 - 1e-6);
    ivec2 found = findCell(point);
    float cellsAcross = float(1 << found.y);
    vec3 inCell = fract(point * cellsAcross);
    vec3 toFaces = (farFaces - inCell) * perAxis;
    float crossing = min(toFaces.x, min(toFaces.y, toFaces.z)) / cellsAcross + STEP;
    float alpha = 0.0;
    if (found.x < 0) {
      vec4 leaf = readLeaf(~found.x);
      alpha = 1.0 - exp(-leaf.a * crossing * stretch);
      colour += transmittance * alpha / (1.0 + exp(-clamp(leaf.rgb, -30.0, 30.0)));
      weightedAt += transmittance * alpha * (at + crossing / 2.0);
    }
#ifdef SHOW_CELLS
    float pixelSize = pixelWidth(enter + at) * cellsAcross;
    float cover = edgeCover(inCell, heading, pixelSize) * edgeStrength(alpha, pixelSize);
    cover *= transmittance;
    if (cover > edge.a) edge = vec4(ramp(0.15 + 0.75 * float(found.y) / float(LEVELS)), cover);
#endif
    transmittance *= 1.0 - alpha;
    at += crossing;
  }

  float opacity = max(1.0 - transmittance, 1e-10);
#ifdef SHOW_DEPTH
  float depth = toWorld(ray, (enter + weightedAt / opacity) * stretch) * seen.z;
  colour = opacity * ramp((depth - depthRange.x) / (depthRange.y - depthRange.x));
#endif
  colour = transmittance > STOP ? colour + transmittance * behind(direction) : colour / opacity;
  pixel = vec4(mix(colour, edge.rgb, edge.a), 1.0);
}`;
