// Keyframes, saved as a transforms file that `raykiln render --poses` flies through.

import { isTurned } from "../crop.js";
import { cameraOf } from "../orbit.js";
import { shellWord, stem } from "../problem.js";
import { cropToWorld, toWorld } from "../world.js";
import { element, onClick, saveFile, setText } from "./dom.js";

const pathName = ({ name }) => `${stem(name)}-path.json`;

/** What the page shows: the window's shape, each keyframe's view, the crop and the background. */
function cameraPath({ state, model, canvas }) {
  const { placement } = model.stage;
  const size = [canvas.clientWidth, canvas.clientHeight].map((side) => 2 * Math.ceil(side / 2)); // for H.264
  const frames = state.keyframes.map((orbit) => {
    const { eye, axes: [right, down, forward], focal } = cameraOf(orbit, size);
    const openGlRow = (place, row) => [right[row], -down[row], -forward[row], place];
    return {
      camera_angle_x: 2 * Math.atan(size[0] / 2 / focal),
      transform_matrix: [...toWorld(eye, placement).map(openGlRow), [0, 0, 0, 1]],
      target: toWorld(orbit.target, placement),
    };
  });
  const crop = state.crop && cropToWorld(state.crop, placement);
  return {
    camera_angle_x: frames.at(-1).camera_angle_x,
    w: size[0],
    h: size[1],
    keyframes: true,
    background: state.background,
    ...(model.hasPanorama && !state.panorama && { panorama: false }),
    ...(crop && { box: [...crop.low, ...crop.high] }),
    ...(crop && isTurned(crop.axes) && { box_axes: crop.axes }),
    frames,
  };
}

export function attachKeyframes(viewer) {
  function chip(orbit, index) {
    const button = Object.assign(document.createElement("button"), { textContent: index + 1 });
    button.title = `Go to keyframe ${index + 1}`;
    button.addEventListener("click", () => viewer.update({ orbit }));
    return button;
  }

  viewer.on("open note", () => {
    const { keyframes } = viewer.state;
    const { model } = viewer;
    element("keyframes").replaceChildren(...keyframes.map(chip));
    element("keyframe-count").textContent = keyframes.length || "";
    element("remove-keyframe").disabled = keyframes.length < 1;
    element("save-path").disabled = keyframes.length < 2;
    const [input, poses, video] = [model.path, pathName(model), `${stem(model.name)}.mp4`].map(shellWord);
    setText("path-command", `raykiln render ${input} --poses ${poses} --out ${video}`);
  });
  onClick("add-keyframe", () => viewer.note({ keyframes: [...viewer.state.keyframes, viewer.state.orbit] }));
  onClick("remove-keyframe", () => viewer.note({ keyframes: viewer.state.keyframes.slice(0, -1) }));
  onClick("save-path", () => {
    const text = JSON.stringify(cameraPath(viewer), null, 2);
    saveFile(new Blob([text], { type: "application/json" }), pathName(viewer.model));
  });
}
