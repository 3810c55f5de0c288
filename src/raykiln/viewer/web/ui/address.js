// The view in the URL, so that a copy of the address shares it:
//   #eye=x,y,z&target=x,y,z&up=x,y,z&fov=degrees
// and, where they are set, &box=low,high&box_axes=rows&background=rrggbb&panorama=0.
// Positions are in the data set's world.
// Each model's keyframes and crop are kept in the history's state, which outlasts a reload.

import { WORLD_AXES } from "../crop.js";
import { FOV_RANGE, distanceOf } from "../orbit.js";
import { clamp, cross, dot, length, normalise, range, scale } from "../vector.js";
import { DEFAULT_LOOK } from "../viewer.js";
import { cropToModel, decimalsFor, spellCrop, spellNumber, toModel, toWorld } from "../world.js";

const WRITE_DELAY_MILLISECONDS = 250; // browsers refuse frequent changes to the history
const DIGITS = 6;

const { shownKey = null, kept = [] } = history.state ?? {};
const keptByKey = new Map(kept);

/** The part of the viewer's state that a URL gives. It leaves out an orbit that cannot be used. */
function stateIn(url, { placement }) {
  const fields = new URLSearchParams(new URL(url).hash.slice(1));
  function numbers(name, count) {
    const values = (fields.get(name) ?? "").split(",").map(parseFloat);
    return values.length === count && values.every((value) => Math.abs(value) < 1e12) ? values : null;
  }
  const orbit = orbitOf(numbers, placement);
  const colour = /^[0-9a-f]{6}$/i.exec(fields.get("background"));
  return {
    ...(orbit && { orbit }),
    crop: cropOf(numbers, placement),
    background: colour ? `#${colour[0].toLowerCase()}` : DEFAULT_LOOK.background,
    panorama: fields.get("panorama") !== "0",
  };
}

function orbitOf(numbers, placement) {
  const [eye, target, up] = ["eye", "target", "up"].map((name) => numbers(name, 3));
  const fov = numbers("fov", 1);
  if (!(eye && target && up && fov)) return null;
  const points = { eye: toModel(eye, placement), target: toModel(target, placement) };
  if (length(up) < 1e-9 || distanceOf(points) < 1e-9) return null;
  return { ...points, up: normalise(up), fov: clamp(fov[0], ...FOV_RANGE) };
}

function cropOf(numbers, placement) {
  const box = numbers("box", 6);
  const axes = axesIn(numbers("box_axes", 9) ?? WORLD_AXES.flat());
  if (!box || !axes || range(3).some((axis) => box[axis] >= box[axis + 3])) return null;
  return cropToModel({ low: box.slice(0, 3), high: box.slice(3), axes }, placement);
}

/** Three rows of rounded numbers, set at true right angles. Null if they are far from that. */
function axesIn(numbers) {
  const rows = range(3).map((axis) => numbers.slice(3 * axis, 3 * axis + 3));
  const first = normalise(rows[0]);
  const normal = normalise(cross(rows[0], rows[1]));
  const axes = [first, cross(normal, first), scale(normal, Math.sign(dot(normal, rows[2])))];
  return axes.every((axis, at) => Math.abs(dot(axis, rows[at]) - 1) < 1e-3) ? axes : null;
}

function addressOf({ orbit, crop, background, panorama }, stage) {
  const { placement } = stage;
  const decimals = decimalsFor(distanceOf(orbit), DIGITS, placement);
  const list = (values, places) => values.map((value) => spellNumber(value, places)).join(",");
  const { box, axes } = crop ? spellCrop(crop, stage, DIGITS) : {};
  const fields = [
    `eye=${list(toWorld(orbit.eye, placement), decimals)}`,
    `target=${list(toWorld(orbit.target, placement), decimals)}`,
    `up=${list(orbit.up, 5)}`,
    `fov=${list([orbit.fov], 3)}`,
    box && `box=${box}`,
    axes && `box_axes=${axes}`,
    background !== DEFAULT_LOOK.background && `background=${background.slice(1)}`,
    !panorama && "panorama=0",
  ];
  return `#${fields.filter(Boolean).join("&")}`;
}

/** The state in which to open a model. An address that was written for another one is ignored. */
export function recall({ key, stage }, { fromAddress = false } = {}) {
  const isItsAddress = fromAddress && (shownKey ?? key) === key;
  return { ...keptByKey.get(key), ...(isItsAddress && stateIn(location.href, stage)) };
}

export function attachAddress(viewer) {
  let timer = null;
  let latest = null; // the model, which may have been closed by the time of writing
  function write() {
    clearTimeout(timer);
    timer = null;
    try {
      history.replaceState({ shownKey: latest.key, kept: [...keptByKey] }, "", addressOf(viewer.state, latest.stage));
    } catch {
      // A page that is framed in another may have no address of its own.
    }
  }
  viewer.on("change note", () => {
    const { crop, keyframes } = viewer.state;
    latest = viewer.model;
    const hasNewKeyframes = keyframes.length !== (keptByKey.get(latest.key)?.keyframes.length ?? 0);
    keptByKey.set(latest.key, { crop, keyframes });
    if (hasNewKeyframes) write();
    else timer ??= setTimeout(write, WRITE_DELAY_MILLISECONDS);
  });
  // The event's own URL, since the timer may have overwritten the address by now.
  addEventListener("hashchange", ({ newURL }) => viewer.model && viewer.update(stateIn(newURL, viewer.model.stage)));
}
