// Motion that lasts (flight while keys are held, and the turntable), and one-key shortcuts.

import { axesOf, shift, turn } from "../orbit.js";
import { nextFrame } from "../painter.js";
import { combine, scale } from "../vector.js";
import { element, isPressed, onClick, setPressed } from "./dom.js";

// Pairs of [less, more], by place on the keyboard and not by letter.
const FLIGHT = [["KeyA", "KeyD"], ["KeyQ", "KeyE"], ["KeyS", "KeyW"]];
const TURNS = [["ArrowLeft", "ArrowRight"], ["ArrowDown", "ArrowUp"]];
const MOTION_KEYS = new Set([...FLIGHT, ...TURNS].flat());
const RADII_PER_SECOND = 0.7;
const RADIANS_PER_SECOND = 1.4;
const TURNTABLE_PACE = 0.3;
const SHIFT_GAIN = 3;
const LONGEST_STEP_SECONDS = 0.25;

export function attachKeyboard(viewer) {
  const held = new Set();
  const turntable = element("turntable");
  let gain = 1;
  let isAnimating = false;

  function advance(orbit, { radius }, seconds) {
    const amounts = (pairs) => pairs.map(([less, more]) => held.has(more) - held.has(less));
    const [right, , forward] = axesOf(orbit);
    const heading = combine([right, orbit.up, forward], amounts(FLIGHT));
    const flown = shift(orbit, scale(heading, radius * RADII_PER_SECOND * seconds));
    const [yaw, pitch] = amounts(TURNS);
    const spin = isPressed(turntable) ? TURNTABLE_PACE : 0;
    return turn(flown, ...scale([yaw + spin, pitch], RADIANS_PER_SECOND * seconds));
  }

  async function animate() {
    if (isAnimating) return;
    isAnimating = true;
    for (let before = await nextFrame(); held.size || isPressed(turntable); ) {
      const now = await nextFrame();
      const seconds = Math.min((now - before) / 1000, LONGEST_STEP_SECONDS) * gain;
      viewer.move((orbit, stage) => advance(orbit, stage, seconds));
      before = now;
    }
    isAnimating = false;
  }

  addEventListener("keydown", (event) => {
    gain = event.shiftKey ? SHIFT_GAIN : 1;
    const isForAField = event.target.matches("select") ||
      (event.target.matches("input") && event.code.startsWith("Arrow"));
    if (event.ctrlKey || event.metaKey || event.altKey || isForAField) return;
    if (MOTION_KEYS.has(event.code)) {
      event.preventDefault();
      held.add(event.code);
      animate();
    } else if (!event.repeat) {
      const buttons = [...document.querySelectorAll("[data-key]:not([hidden])")];
      buttons.find((button) => button.dataset.key === event.key.toLowerCase())?.click();
    }
  });
  addEventListener("keyup", (event) => {
    gain = event.shiftKey ? SHIFT_GAIN : 1;
    held.delete(event.code);
  });
  addEventListener("blur", () => held.clear());

  onClick("turntable", () => {
    setPressed(turntable, !isPressed(turntable));
    animate();
  });
  viewer.canvas.addEventListener("pointerdown", () => setPressed(turntable, false));
}
