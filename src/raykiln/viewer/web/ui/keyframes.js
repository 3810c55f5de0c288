// Keyframes, saved as a transforms file that `raykiln render --poses` flies through.

import { cameraOf } from "../orbit.js";
import { element, onClick, saveFile, stem } from "./dom.js";

/** The path has the window's shape and the last keyframe's field of view. */
function cameraPath(orbits, { clientWidth, clientHeight }) {
  const size = [clientWidth, clientHeight].map((side) => 2 * Math.ceil(side / 2)); // for H.264
  const cameras = orbits.map((orbit) => cameraOf(orbit, size));
  const frames = cameras.map(({ eye, axes: [right, down, forward] }) => {
    const openGlRows = eye.map((place, row) => [right[row], -down[row], -forward[row], place]);
    return { transform_matrix: [...openGlRows, [0, 0, 0, 1]] };
  });
  const angle = 2 * Math.atan(size[0] / 2 / cameras.at(-1).focal);
  return { camera_angle_x: angle, w: size[0], h: size[1], keyframes: true, frames };
}

/** Gives the list of keyframes, which stays current. `onChange` hears when it changes. */
export function attachKeyframes(viewer, onChange) {
  const orbits = [];

  function chip(orbit, index) {
    const button = Object.assign(document.createElement("button"), { textContent: index + 1 });
    button.title = `Go to keyframe ${index + 1}`;
    button.addEventListener("click", () => viewer.update({ orbit }));
    return button;
  }

  function show() {
    element("keyframes").replaceChildren(...orbits.map(chip));
    element("keyframe-count").textContent = orbits.length || "";
    element("remove-keyframe").disabled = orbits.length < 1;
    element("save-path").disabled = orbits.length < 2;
    onChange();
  }

  onClick("add-keyframe", () => {
    if (viewer.model) orbits.push(viewer.state.orbit);
    show();
  });
  onClick("remove-keyframe", () => {
    orbits.pop();
    show();
  });
  onClick("save-path", () => {
    const text = JSON.stringify(cameraPath(orbits, viewer.canvas), null, 2);
    const file = new Blob([text], { type: "application/json" });
    saveFile(file, `${stem(viewer.model.name)}-path.json`);
  });
  viewer.on("open", () => {
    orbits.length = 0;
    show();
  });
  return orbits;
}
