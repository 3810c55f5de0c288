// Trees in normalised device coordinates. geometry/ndc.py explains them, and their local space.

import { WORLD_AXES, enclosing } from "../crop.js";
import { add, dot, scale, subtract } from "../vector.js";
import { toModel } from "../world.js";
import { fault } from "./npz.js";

const SUBJECT_DEPTHS = [1, 4]; // in local space: the page turns about the middle of these

/** {axes, position, near, gains}, in model space. */
export async function readNdc(npz, placement) {
  const pose = await npz.numbers("ndc_camera", [4, 4]);
  const frustum = await npz.numbers("ndc_frustum", [4]);
  if (Math.min(...frustum) <= 1e-12) throw fault("ndc_frustum", "must be positive");
  const [width, height, focal, near] = frustum;
  const column = (index) => [0, 4, 8].map((row) => pose[row + index]);
  return {
    axes: [column(0), scale(column(1), -1), scale(column(2), -1)],
    position: toModel(column(3), placement),
    near: near / placement.unit,
    gains: [(2 * focal) / width, (2 * focal) / height],
  };
}

export const toLocal = (point, { axes, position, near }) =>
  axes.map((axis) => dot(axis, subtract(point, position)) / near);

/** A box of the world round the nearer part of the frustum. */
export function boundsOfNdc({ axes, position, near, gains }) {
  const middle = axes.map((axis) => dot(axis, position));
  const ends = SUBJECT_DEPTHS.map((depth) => {
    const corner = (side) => add(middle, scale([side / gains[0], side / gains[1], -1], depth * near));
    return { low: corner(-1), high: corner(1), axes };
  });
  const { low, high } = enclosing(ends, WORLD_AXES);
  return { low, high, unbounded: true };
}
