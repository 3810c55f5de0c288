// An orbit is {eye, target, up, fov}: in the data set's world, with `fov` in degrees across the
// picture's shorter side. A camera adds a picture to it: {eye, axes, size, focal, centre}, with
// OpenCV axes (right, down, forward) and pixel centres at +0.5. Its `wholeSize` is that of the
// picture of which it may be a strip.

import {
  add, clamp, combine, cross, dot, length, normalise, perpendicular, rotate, scale, subtract,
} from "./vector.js";

export const FOV_RANGE = [10, 120];
const POLE_MARGIN = 0.02;

export const distanceOf = ({ eye, target }) => length(subtract(target, eye));

/** The picture's shorter side, on a plane at distance 1. */
const spanOf = ({ fov }) => 2 * Math.tan((fov * Math.PI) / 360);

export function axesOf({ eye, target, up }) {
  const forward = normalise(subtract(target, eye));
  const side = cross(forward, up);
  const right = length(side) > 1e-9 ? normalise(side) : perpendicular(forward);
  return [right, cross(forward, right), forward];
}

/** `size` is [width, height], in pixels. */
export function cameraOf(orbit, size) {
  const focal = Math.min(...size) / spanOf(orbit);
  const centre = scale(size, 0.5);
  return { eye: orbit.eye, axes: axesOf(orbit), size, wholeSize: size, focal, centre };
}

/** The camera that sees only some rows of another's picture. */
export function stripOf(camera, top, rows) {
  const [x, y] = camera.centre;
  return { ...camera, size: [camera.size[0], rows], centre: [x, y - top] };
}

/** Go round the target: `yaw` about the up axis, `pitch` towards it. Both are in radians. */
export function turn(orbit, yaw, pitch) {
  const arm = subtract(orbit.eye, orbit.target);
  const fromPole = Math.acos(clamp(dot(normalise(arm), orbit.up), -1, 1));
  const tilt = clamp(fromPole - pitch, POLE_MARGIN, Math.PI - POLE_MARGIN) - fromPole;
  const turned = rotate(rotate(arm, axesOf(orbit)[0], tilt), orbit.up, yaw);
  return { ...orbit, eye: add(orbit.target, turned) };
}

export function shift(orbit, offset) {
  return { ...orbit, eye: add(orbit.eye, offset), target: add(orbit.target, offset) };
}

/** Slide so that the target follows a drag, given in lengths of the picture's shorter side. */
export function pan(orbit, x, y) {
  const reach = -spanOf(orbit) * distanceOf(orbit);
  return shift(orbit, combine(axesOf(orbit), [x * reach, y * reach, 0]));
}

/** Multiply the distance to the target, within limits that suit a scene of this radius. */
export function zoom(orbit, factor, radius) {
  const distance = clamp(distanceOf(orbit) * factor, radius / 200, radius * 200);
  return { ...orbit, eye: subtract(orbit.target, scale(axesOf(orbit)[2], distance)) };
}
