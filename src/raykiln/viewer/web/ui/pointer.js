// Mouse and touch: drag to orbit; right-drag, Shift-drag or two fingers to pan; wheel or pinch.

import { turnWithin, zoomWithin } from "../coverage.js";
import { pan } from "../orbit.js";
import { add, scale } from "../vector.js";
import { glide } from "./flourishes.js";

const RADIANS_PER_SIDE = 1.2 * Math.PI;
const ZOOM_PER_WHEEL_UNIT = [0.0015, 0.04, 0.5]; // by deltaMode: pixels, lines, pages
const FLICK_MILLISECONDS = 90;

export function attachPointer(viewer) {
  const { canvas } = viewer;
  const pointers = new Map();
  let turns = []; // the latest ones: {time, angles}
  const side = () => Math.min(canvas.clientWidth, canvas.clientHeight);
  const place = (event) => [event.clientX / side(), event.clientY / side()];
  const gap = (a, b) => Math.max(Math.hypot(a[0] - b[0], a[1] - b[1]), 0.01);
  const zoomBy = (factor) => viewer.move((orbit, stage) => zoomWithin(orbit, factor, stage, viewer.coverage));
  const turnsBefore = ({ timeStamp }) => turns.filter(({ time }) => time > timeStamp - FLICK_MILLISECONDS);

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, place(event));
  });

  canvas.addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    const now = place(event);
    pointers.set(event.pointerId, now);
    const [x, y] = [now[0] - before[0], now[1] - before[1]];
    const other = [...pointers.values()].find((point) => point !== now);
    if (other) {
      const pinch = gap(before, other) / gap(now, other);
      viewer.move((orbit) => pan(orbit, x / 2, y / 2));
      zoomBy(pinch);
    } else if (event.buttons > 1 || event.shiftKey) {
      viewer.move((orbit) => pan(orbit, x, y));
    } else {
      const angles = [-x * RADIANS_PER_SIDE, y * RADIANS_PER_SIDE];
      viewer.move((orbit) => turnWithin(orbit, ...angles, viewer.coverage));
      turns = [...turnsBefore(event), { time: event.timeStamp, angles }];
    }
  });

  canvas.addEventListener("pointerup", (event) => {
    const flick = turnsBefore(event).map(({ angles }) => angles);
    if (event.pointerType !== "touch" || flick.length < 2) return;
    glide(viewer, scale(flick.reduce(add), 1000 / FLICK_MILLISECONDS));
  });

  for (const name of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(name, (event) => pointers.delete(event.pointerId));
  }
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());

  function onWheel(event) {
    event.preventDefault();
    const pinchGain = event.ctrlKey ? 5 : 1; // a trackpad's pinch comes as small Ctrl-wheel steps
    zoomBy(Math.exp(event.deltaY * ZOOM_PER_WHEEL_UNIT[event.deltaMode] * pinchGain));
  }
  canvas.addEventListener("wheel", onWheel, { passive: false });
}
