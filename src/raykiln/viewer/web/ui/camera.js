// The controls that place the camera: reset, the training cameras, field of view and up axis.

import { axesOf } from "../orbit.js";
import { firstOrbit, orbitFrom } from "../stage.js";
import { dot, length, subtract } from "../vector.js";
import { all, element, onClick, onInput, setText } from "./dom.js";
import { showHint } from "./status.js";

/** The number of the training camera whose place and direction are most like the orbit's. */
function nearestCamera(orbit, { cameras, radius }) {
  const forward = axesOf(orbit)[2];
  const gaps = cameras.map(({ eye, axes }) =>
    length(subtract(eye, orbit.eye)) / radius + length(subtract(axes[2], forward)));
  return gaps.indexOf(Math.min(...gaps));
}

export function attachCamera(viewer) {
  let visited = null;
  function visit(step) {
    const stage = viewer.model?.stage;
    const count = stage?.cameras.length;
    if (!count) return;
    const { orbit } = viewer.state;
    // Two photos may have been taken from one place.
    const from = visited?.orbit === orbit ? visited.index : nearestCamera(orbit, stage);
    const index = (from + step + count) % count;
    visited = { index, orbit: orbitFrom(stage.cameras[index], stage) };
    viewer.update({ orbit: visited.orbit, isPlaying: false });
    showHint(`Photo ${index + 1} of ${count}`);
  }
  onClick("previous-camera", () => visit(-1));
  onClick("next-camera", () => visit(1));
  onClick("reset", () => {
    viewer.note({ isPlaying: false });
    viewer.move(({ up }, stage) => firstOrbit({ ...stage, up: dot(up, stage.up) > 0.9999 ? stage.up : up }));
  });
  onInput(element("fov"), (input) => viewer.move((orbit) => ({ ...orbit, fov: +input.value })));
  onInput(element("stay-near"), ({ checked }) => viewer.note({ staysNearPhotos: checked }));
  viewer.on("open", () => {
    for (const row of all(".needs-cameras")) row.hidden = viewer.model.stage.cameras.length < 2;
    element("stay-near").checked = viewer.state.staysNearPhotos;
  });
  viewer.on("change", () => {
    element("fov").value = viewer.state.orbit.fov;
    setText("fov-value", `${Math.round(viewer.state.orbit.fov)}°`);
  });
  attachUpAxis(viewer);
}

function attachUpAxis(viewer) {
  const menu = element("up-axis");
  const axisOf = ({ value }) => (value ? value.split(",").map(Number) : viewer.model.stage.up);
  onInput(menu, () => viewer.move((orbit) => ({ ...orbit, up: axisOf(menu) })));
  menu.addEventListener("change", () => menu.blur()); // gives the arrow keys back to the scene
  viewer.on("change", () => {
    const fits = (option) => dot(axisOf(option), viewer.state.orbit.up) > 0.9999;
    if (fits(menu)) return;
    menu.value = [...menu.options].find(fits)?.value ?? "0,0,0"; // which reads "Another"
  });
}
