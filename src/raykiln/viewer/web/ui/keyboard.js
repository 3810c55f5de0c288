// Flight while keys are held, and one-key shortcuts.

import { turnWithin } from "../coverage.js";
import { axesOf, shift } from "../orbit.js";
import { combine, scale } from "../vector.js";
import { all, animation } from "./dom.js";

// Pairs of [less, more], by place on the keyboard and not by letter.
const FLIGHT = [["KeyA", "KeyD"], ["KeyQ", "KeyE"], ["KeyS", "KeyW"]];
const TURNS = [["ArrowLeft", "ArrowRight"], ["ArrowDown", "ArrowUp"]];
const MOTION_KEYS = new Set([...FLIGHT, ...TURNS].flat());
const RADII_PER_SECOND = 0.7;
const RADIANS_PER_SECOND = 1.4;
const SHIFT_GAIN = 3;

export function attachKeyboard(viewer) {
  const held = new Set();
  let gain = 1;

  function advance(orbit, { radius }, seconds) {
    const amounts = (pairs) => pairs.map(([less, more]) => held.has(more) - held.has(less));
    const [right, , forward] = axesOf(orbit);
    const heading = combine([right, orbit.up, forward], amounts(FLIGHT));
    const flown = shift(orbit, scale(heading, radius * RADII_PER_SECOND * seconds));
    const [yaw, pitch] = scale(amounts(TURNS), RADIANS_PER_SECOND * seconds);
    return turnWithin(flown, yaw, pitch, viewer.coverage);
  }
  const fly = animation(
    () => held.size,
    (seconds) => viewer.move((orbit, stage) => advance(orbit, stage, seconds * gain)),
  );

  addEventListener("keydown", (event) => {
    gain = event.shiftKey ? SHIFT_GAIN : 1;
    const isForAField = event.target.matches("input, select") && event.code.startsWith("Arrow");
    if (event.ctrlKey || event.metaKey || event.altKey || isForAField) return;
    const shortcut = all("[data-key]:not([hidden])").find(({ dataset }) => dataset.key === event.key.toLowerCase());
    if (shortcut || MOTION_KEYS.has(event.code)) event.preventDefault(); // or a menu would act on it too
    if (MOTION_KEYS.has(event.code)) {
      held.add(event.code);
      fly();
    } else if (!event.repeat) {
      shortcut?.click();
    }
  });
  addEventListener("keyup", (event) => {
    gain = event.shiftKey ? SHIFT_GAIN : 1;
    held.delete(event.code);
  });
  addEventListener("blur", () => held.clear());
}
