// Short motions that the page adds by itself: a sway that shows a visitor that this is no photo,
// and the glide after a flick of the finger.

import { turnWithin } from "../coverage.js";
import { isVisitor, nextFrame } from "./dom.js";

const SWAY_SECONDS = 3.5;
const SWAY_RADIANS = 0.2;
const QUICK_PICTURE_SECONDS = 0.08; // a slower device would only turn a sharp picture into a blur
const GLIDE_SECONDS = 0.7;

const isMotionWelcome = () => !matchMedia("(prefers-reduced-motion: reduce)").matches;

/** Turn by `anglesAt(fraction of the time)`, unless a touch or anything else takes the camera. */
async function perform(viewer, seconds, anglesAt) {
  const first = viewer.state.orbit;
  let latest = first;
  const stop = () => (latest = null);
  viewer.canvas.addEventListener("pointerdown", stop);
  const start = await nextFrame();
  for (let fraction = 0; fraction < 1; ) {
    fraction = Math.min(((await nextFrame()) - start) / 1000 / seconds, 1);
    if (viewer.state.orbit !== latest) break;
    latest = turnWithin(first, ...anglesAt(fraction), viewer.coverage);
    viewer.update({ orbit: latest });
  }
  viewer.canvas.removeEventListener("pointerdown", stop);
}

/** Go on turning at `speeds`, in radians of yaw and pitch a second, and slow to a halt. */
export function glide(viewer, speeds) {
  const travelled = (fraction) => (GLIDE_SECONDS * (1 - (1 - fraction) ** 3)) / 3;
  if (!viewer.model || !isMotionWelcome()) return;
  perform(viewer, GLIDE_SECONDS, (fraction) => speeds.map((speed) => speed * travelled(fraction)));
}

/** It ends where it began. A visitor who was sent a view, or has taken over, is spared it. */
export function attachSway(viewer) {
  if (!isVisitor() || !isMotionWelcome() || location.hash) return;
  let isDue = true;
  for (const name of ["pointerdown", "keydown", "wheel"]) addEventListener(name, () => (isDue = false));
  const yawAt = (fraction) => SWAY_RADIANS * Math.sin(2 * Math.PI * fraction) * Math.sin(Math.PI * fraction);
  viewer.on("still", ({ detail: seconds }) => {
    if (!isDue || viewer.model.isCoarse) return;
    isDue = false;
    if (seconds < QUICK_PICTURE_SECONDS) perform(viewer, SWAY_SECONDS, (fraction) => [yawAt(fraction), 0]);
  });
}
