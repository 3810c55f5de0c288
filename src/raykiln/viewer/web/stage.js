// A stage is what the page knows of a scene: its box, its up axis and its training cameras.

import { FOV_RANGE, axesOf, turn } from "./orbit.js";
import {
  add, clamp, dot, length, mix, multiply, normalise, perpendicular, scale, subtract,
} from "./vector.js";

const DEFAULT_FOV = 40;

/** From a staging record as Python writes it. */
export function stageOf({ bounds: { low, high }, up, cameras }) {
  return {
    low,
    high,
    centre: mix(low, high, 0.5),
    radius: length(subtract(high, low)) / 2,
    up: normalise(up),
    cameras: cameras.map(({ world_from_camera: pose, width, height, fx, fy }) => {
      const column = (index) => pose.slice(0, 3).map((row) => row[index]);
      const halfSpan = [width / fx / 2, height / fy / 2];
      return { eye: column(3), axes: [0, 1, 2].map(column), halfSpan };
    }),
  };
}

/** Stand where a training camera stood, and turn about what it saw of the box. */
export function orbitFrom({ eye, axes, halfSpan }, { centre, radius, up }) {
  const distance = Math.max(dot(subtract(centre, eye), axes[2]), radius / 4);
  const shorterSide = innerWidth < innerHeight ? 0 : 1;
  const fov = clamp((Math.atan(halfSpan[shorterSide]) * 360) / Math.PI, ...FOV_RANGE);
  return { eye, target: add(eye, scale(axes[2], distance)), up, fov };
}

/** The first training camera that is fairly level or, with none, a view of the whole box. */
export function firstOrbit(stage) {
  const { cameras, centre, radius, up } = stage;
  const isLevel = ({ axes: [, , forward] }) => Math.abs(dot(forward, up) + 0.25) < 0.35;
  if (cameras.length) return orbitFrom(cameras.find(isLevel) ?? cameras[0], stage);
  const eye = add(centre, scale(perpendicular(up), 2.6 * radius));
  return turn({ eye, target: centre, up, fov: DEFAULT_FOV }, -0.9, 0.45);
}

/** The world corners of a crop, which is given as fractions of the box. */
export const cropCorners = (crop, { low, high }) =>
  crop.map((corner) => add(low, multiply(corner, subtract(high, low))));

/** The z-depths over which the depth view spreads its colours. */
export function depthRange(orbit, { centre, radius }) {
  const middle = dot(subtract(centre, orbit.eye), axesOf(orbit)[2]);
  const near = Math.max(middle - 0.65 * radius, 0);
  return [near, Math.max(middle + 0.65 * radius, near + 0.1 * radius)];
}
