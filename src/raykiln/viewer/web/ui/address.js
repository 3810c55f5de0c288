// The view in the URL, so that a copy of the address shares it:
//   #eye=x,y,z&target=x,y,z&up=x,y,z&fov=degrees
// and, where they are set, &box=low,high&box_axes=rows&background=rrggbb&panorama=0.
// Each model's keyframes and crop are kept in the history's state, which outlasts a reload.

import { WORLD_AXES, isTurned } from "../crop.js";
import { FOV_RANGE, distanceOf } from "../orbit.js";
import { clamp, cross, dot, length, normalise, range } from "../vector.js";
import { DEFAULT_LOOK } from "../viewer.js";

const WRITE_DELAY_MILLISECONDS = 250; // browsers refuse frequent changes to the history

const { shownKey = null, kept = [] } = history.state ?? {};
const keptByKey = new Map(kept);

/** The part of the viewer's state that a URL gives. It leaves out an orbit that cannot be used. */
function stateIn(url) {
  const fields = new URLSearchParams(new URL(url).hash.slice(1));
  function numbers(name, count) {
    const values = (fields.get(name) ?? "").split(",").map(parseFloat);
    return values.length === count && values.every((value) => Math.abs(value) < 1e12) ? values : null;
  }
  const orbit = orbitOf(numbers);
  const colour = /^[0-9a-f]{6}$/i.exec(fields.get("background"));
  return {
    ...(orbit && { orbit }),
    crop: cropOf(numbers),
    background: colour ? `#${colour[0].toLowerCase()}` : DEFAULT_LOOK.background,
    panorama: fields.get("panorama") !== "0",
  };
}

function orbitOf(numbers) {
  const [eye, target, up] = ["eye", "target", "up"].map((name) => numbers(name, 3));
  const fov = numbers("fov", 1);
  if (!(eye && target && up && fov)) return null;
  if (length(up) < 1e-9 || distanceOf({ eye, target }) < 1e-9) return null;
  return { eye, target, up: normalise(up), fov: clamp(fov[0], ...FOV_RANGE) };
}

function cropOf(numbers) {
  const box = numbers("box", 6);
  const rows = numbers("box_axes", 9) ?? WORLD_AXES.flat();
  const axes = range(3).map((axis) => rows.slice(3 * axis, 3 * axis + 3));
  const volume = Math.abs(dot(cross(axes[0], axes[1]), axes[2]));
  if (!box || Math.abs(volume - 1) > 1e-3 || range(3).some((axis) => box[axis] >= box[axis + 3])) return null;
  return { low: box.slice(0, 3), high: box.slice(3), axes };
}

function addressOf({ orbit, crop, background, panorama }) {
  // Decimals follow the scene's scale, not its distance from the origin.
  const decimals = clamp(5 - Math.floor(Math.log10(distanceOf(orbit))), 0, 20);
  const list = (values, places) => values.map((value) => Number(value.toFixed(places))).join(",");
  const fields = [
    `eye=${list(orbit.eye, decimals)}`,
    `target=${list(orbit.target, decimals)}`,
    `up=${list(orbit.up, 5)}`,
    `fov=${list([orbit.fov], 3)}`,
    crop && `box=${list([...crop.low, ...crop.high], decimals)}`,
    crop && isTurned(crop.axes) && `box_axes=${list(crop.axes.flat(), 6)}`,
    background !== DEFAULT_LOOK.background && `background=${background.slice(1)}`,
    !panorama && "panorama=0",
  ];
  return `#${fields.filter(Boolean).join("&")}`;
}

/** The state in which to open a model. An address that was written for another one is ignored. */
export function recall({ key }, { fromAddress = false } = {}) {
  const isItsAddress = fromAddress && (shownKey ?? key) === key;
  return { ...keptByKey.get(key), ...(isItsAddress && stateIn(location.href)) };
}

export function attachAddress(viewer) {
  let timer = null;
  let key = null;
  function write() {
    timer = null;
    try {
      history.replaceState({ shownKey: key, kept: [...keptByKey] }, "", addressOf(viewer.state));
    } catch {
      // A page that is framed in another may have no address of its own.
    }
  }
  viewer.on("change note", () => {
    const { crop, keyframes } = viewer.state;
    key = viewer.model.key;
    keptByKey.set(key, { crop, keyframes });
    timer ??= setTimeout(write, WRITE_DELAY_MILLISECONDS);
  });
  // The event's own URL, since the timer may have overwritten the address by now.
  addEventListener("hashchange", ({ newURL }) => viewer.update(stateIn(newURL)));
}
