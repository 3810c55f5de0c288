// Vectors of three numbers, as plain arrays.

export const range = (count) => Array.from({ length: count }, (_, index) => index);

export const add = (a, b) => a.map((value, axis) => value + b[axis]);
export const subtract = (a, b) => a.map((value, axis) => value - b[axis]);
export const multiply = (a, b) => a.map((value, axis) => value * b[axis]);
export const scale = (a, factor) => a.map((value) => value * factor);
export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
export const length = (a) => Math.hypot(...a);
export const normalise = (a) => scale(a, 1 / length(a));
export const mix = (a, b, amount) => add(a, scale(subtract(b, a), amount));
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const cross = (a, b) => [
  a[1] * b[2] - a[2] * b[1],
  a[2] * b[0] - a[0] * b[2],
  a[0] * b[1] - a[1] * b[0],
];

/** The sum of three axes, each times its amount. */
export const combine = (axes, amounts) =>
  axes.map((axis, i) => scale(axis, amounts[i])).reduce(add);

/** `a` turned about a unit axis, by Rodrigues' formula. */
export function rotate(a, axis, angle) {
  const cos = Math.cos(angle);
  return combine([a, cross(axis, a), axis], [cos, Math.sin(angle), dot(axis, a) * (1 - cos)]);
}

/** Some unit vector at right angles to `a`. */
export function perpendicular(a) {
  const isAlongY = Math.abs(a[1]) > 0.9 * length(a);
  return normalise(cross(isAlongY ? [0, 0, 1] : [0, 1, 0], a));
}
