// The camera in the URL: #eye=x,y,z&target=x,y,z&up=x,y,z&fov=degrees

import { FOV_RANGE, distanceOf } from "../orbit.js";
import { clamp, length, normalise } from "../vector.js";

const WRITE_DELAY_MILLISECONDS = 250; // browsers refuse frequent changes to the history

/** The orbit in the URL, or null if it holds none that can be used. */
export function orbitInAddress(url = location.href) {
  const fields = new URLSearchParams(new URL(url).hash.slice(1));
  const numbers = (name) => (fields.get(name) ?? "").split(",").map(parseFloat);
  const [eye, target, up, [fov]] = ["eye", "target", "up", "fov"].map(numbers);
  const isVector = (value) => value.length === 3 && value.every((part) => Math.abs(part) < 1e12);
  if (![eye, target, up].every(isVector) || !Number.isFinite(fov)) return null;
  if (length(up) < 1e-9 || distanceOf({ eye, target }) < 1e-9) return null;
  return { eye, target, up: normalise(up), fov: clamp(fov, ...FOV_RANGE) };
}

function addressOf(orbit) {
  // Decimals follow the scene's scale, not its distance from the origin.
  const decimals = clamp(5 - Math.floor(Math.log10(distanceOf(orbit))), 0, 20);
  const list = (values, places) => values.map((value) => Number(value.toFixed(places))).join(",");
  const [eye, target] = [list(orbit.eye, decimals), list(orbit.target, decimals)];
  return `#eye=${eye}&target=${target}&up=${list(orbit.up, 5)}&fov=${list([orbit.fov], 3)}`;
}

export function attachAddress(viewer) {
  let timer = null;
  viewer.on("change", () => {
    timer ??= setTimeout(() => {
      timer = null;
      history.replaceState(null, "", addressOf(viewer.state.orbit));
    }, WRITE_DELAY_MILLISECONDS);
  });
  // The event's own URL, since the timer may have overwritten the address by now.
  addEventListener("hashchange", ({ newURL }) => {
    viewer.move((orbit) => orbitInAddress(newURL) ?? orbit);
  });
}
