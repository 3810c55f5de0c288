// Motion that needs no hand: round the subject, to and fro where it was photographed from one side
// only, or along the photos of a walk.

import { allowedYaw } from "../coverage.js";
import { turn } from "../orbit.js";
import { orbitFrom } from "../stage.js";
import { add, length, range, scale, subtract } from "../vector.js";
import { animation, element, onClick, setPressed } from "./dom.js";

const RADIANS_PER_SECOND = 0.42;
const SLOWING_RADIANS = 0.3; // before the end of an arc
const SLOWEST_FRACTION = 0.15;
const PHOTOS_PER_SECOND = 1;

/** The orbit at a `place` that counts photos, on a quadratic B-spline, which smooths their shake. */
function orbitAlong(stage, place) {
  const nearest = Math.round(place);
  const offset = place - nearest;
  const weights = [(0.5 - offset) ** 2 / 2, 0.75 - offset ** 2, (0.5 + offset) ** 2 / 2];
  const orbits = range(3).map((at) => orbitFrom(stage.walk[nearest + at - 1] ?? stage.walk[nearest], stage));
  const blend = (key) => orbits.map((orbit, at) => scale(orbit[key], weights[at])).reduce(add);
  return { eye: blend("eye"), target: blend("target") };
}

export function attachTurntable(viewer) {
  let direction = 1;
  let place = 0;

  function swing(orbit, seconds) {
    const room = (way) => Math.abs(allowedYaw(orbit, way * SLOWING_RADIANS, viewer.coverage));
    if (room(direction) < 1e-3) direction = -direction;
    const fraction = Math.max(Math.sqrt(Math.min(room(1), room(-1)) / SLOWING_RADIANS), SLOWEST_FRACTION);
    const yaw = direction * fraction * RADIANS_PER_SECOND * seconds;
    return turn(orbit, allowedYaw(orbit, yaw, viewer.coverage), 0);
  }

  function walk(orbit, stage, seconds) {
    place = (place + PHOTOS_PER_SECOND * seconds) % (stage.walk.length - 1);
    return { ...orbit, ...orbitAlong(stage, place) };
  }

  const play = animation(
    () => viewer.model && viewer.state.isPlaying,
    (seconds) => viewer.move((orbit, stage) => (stage.walk ? walk(orbit, stage, seconds) : swing(orbit, seconds))),
  );

  onClick("turntable", () => {
    const gaps = viewer.model?.stage.walk?.map(({ eye }) => length(subtract(eye, viewer.state.orbit.eye)));
    if (gaps) place = gaps.indexOf(Math.min(...gaps));
    viewer.note({ isPlaying: !viewer.state.isPlaying });
  });
  viewer.on("change note", () => {
    setPressed(element("turntable"), viewer.state.isPlaying);
    if (viewer.state.isPlaying) play();
  });
  viewer.canvas.addEventListener("pointerdown", () => viewer.note({ isPlaying: false }));
}
