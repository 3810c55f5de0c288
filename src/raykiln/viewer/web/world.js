// The page works in model space, which a scene far from the origin was moved into for training.
// Every number that leaves the page or enters it is in the data set's own world.

import { isTurned } from "./crop.js";
import { add, clamp, dot, length, scale, subtract } from "./vector.js";

export const toWorld = (point, { origin, unit }) => add(origin, scale(point, unit));
export const toModel = (point, { origin, unit }) => scale(subtract(point, origin), 1 / unit);

function convertCrop({ low, high, axes }, placement, convert) {
  const alongAxes = { ...placement, origin: axes.map((axis) => dot(axis, placement.origin)) };
  return { low: convert(low, alongAxes), high: convert(high, alongAxes), axes };
}

export const cropToWorld = (crop, placement) => convertCrop(crop, placement, toWorld);
export const cropToModel = (crop, placement) => convertCrop(crop, placement, toModel);

/** How many decimals give `digits` of a length in model space. */
export const decimalsFor = (size, digits, { unit }) => clamp(digits - 1 - Math.floor(Math.log10(size * unit)), 0, 20);

/** With no exponent, since a command would take -1e-7 for a flag. */
export function spellNumber(value, decimals) {
  const text = value.toFixed(decimals);
  return Number(text) === 0 ? "0" : text.replace(/(\.\d*?)0+$/, "$1").replace(/\.$/, "");
}

/** {box, axes}: a crop's numbers in the world, as text. `axes` is null unless they are turned. */
export function spellCrop(crop, { radius, placement }, digits) {
  const { low, high, axes } = cropToWorld(crop, placement);
  const decimals = decimalsFor(radius, digits, placement);
  // The box is measured from the world's origin, so an error in its axes grows with that distance.
  const leverage = Math.ceil(Math.log10(1 + length(placement.origin) / (radius * placement.unit)));
  return {
    box: [...low, ...high].map((value) => spellNumber(value, decimals)),
    axes: isTurned(axes) ? axes.flat().map((value) => spellNumber(value, digits + leverage)) : null,
  };
}
