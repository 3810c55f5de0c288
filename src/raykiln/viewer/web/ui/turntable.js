// Motion that needs no hand: round the subject, to and fro where it was photographed from one side
// only, or along a tour.

import { allowedYaw } from "../coverage.js";
import { distanceOf, turn } from "../orbit.js";
import { placeOn, poseAlong } from "../tour.js";
import { add, scale } from "../vector.js";
import { animation, element, onClick, setPressed } from "./dom.js";

const RADIANS_PER_SECOND = 0.42;
const SLOWING_RADIANS = 0.3; // before the end of an arc
const SLOWEST_FRACTION = 0.15;
const STOPS_PER_SECOND = 1;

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

  function travel(orbit, tour, seconds) {
    place = (place + STOPS_PER_SECOND * seconds) % (tour.length - 1);
    const { eye, forward } = poseAlong(tour, place);
    return { ...orbit, eye, target: add(eye, scale(forward, distanceOf(orbit))) };
  }

  const play = animation(
    () => viewer.model && viewer.state.isPlaying,
    (seconds) => viewer.move((orbit, { tour }) => (tour ? travel(orbit, tour, seconds) : swing(orbit, seconds))),
  );

  onClick("turntable", () => {
    const tour = viewer.model?.stage.tour;
    if (tour) place = placeOn(tour, viewer.state.orbit.eye);
    viewer.note({ isPlaying: !viewer.state.isPlaying });
  });
  viewer.on("change note", () => {
    setPressed(element("turntable"), viewer.state.isPlaying);
    if (viewer.state.isPlaying) play();
  });
  viewer.canvas.addEventListener("pointerdown", () => viewer.note({ isPlaying: false }));
}
