// A crop is a box {low, high, axes}: it keeps the points whose coordinates along its three axes
// lie between `low` and `high`. No crop is null.

import { cornersOf, subjectBox } from "./stage.js";
import { cross, dot, perpendicular, range, scale } from "./vector.js";

export const WORLD_AXES = [[1, 0, 0], [0, 1, 0], [0, 0, 1]];

const isAlongWorldAxis = (direction) => Math.max(...direction.map(Math.abs)) > 0.9999;
export const isTurned = (axes) => !axes.every(isAlongWorldAxis);

/** Right, away and up: the subject's where there is one. The world's serve if they are parallel. */
export function uprightAxes({ subject, up }) {
  const right = perpendicular(up);
  const axes = subject?.axes ?? [right, cross(up, right), up];
  return isTurned(axes) ? axes : WORLD_AXES;
}

/** The smallest box along `axes` that holds all of `boxes`. */
export function enclosing(boxes, axes) {
  const corners = boxes.flatMap(cornersOf);
  const ends = (pick) => axes.map((axis) => pick(...corners.map((corner) => dot(corner, axis))));
  return { low: ends(Math.min), high: ends(Math.max), axes };
}

/** The largest crop along `axes` that the sliders offer. */
export function widestCrop({ low, high, subject }, axes) {
  const bounds = { low, high, axes: WORLD_AXES };
  return enclosing(subject ? [bounds, subjectBox(subject)] : [bounds], axes);
}

/** The map `rows · point + offset` that takes a crop to the unit cube. With none, all is inside. */
export function unitCubeOf(crop) {
  if (!crop) return { rows: range(3).map(() => [0, 0, 0]), offset: [0.5, 0.5, 0.5] };
  const sides = range(3).map((axis) => crop.high[axis] - crop.low[axis]);
  return {
    rows: crop.axes.map((row, axis) => scale(row, 1 / sides[axis])),
    offset: crop.low.map((end, axis) => -end / sides[axis]),
  };
}
