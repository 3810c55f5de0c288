// Lines over the picture: the training cameras, the crop box and the keyframes.

import { axesOf, cameraOf } from "../orbit.js";
import { cornersOf } from "../stage.js";
import { add, combine, dot, length, mix, scale, subtract } from "../vector.js";
import { shownCrop } from "./crop-panel.js";
import { clearedContext, element, onInput } from "./dom.js";

const CAMERA_COLOUR = "#3d8bfdb0";
const ACCENT = "#ff8a3d";
const FRUSTUM_RADII = 0.12;

function frustum({ eye, axes, halfSpan: [x, y] }, size) {
  const corner = (signs) => add(eye, scale(combine(axes, signs), size / Math.hypot(x, y, 1)));
  const corners = [[-x, -y, 1], [x, -y, 1], [x, y, 1], [-x, y, 1]].map(corner);
  return corners.flatMap((point, index) => [[eye, point], [point, corners[(index + 1) % 4]]]);
}

function boxEdges(box) {
  const corners = cornersOf(box);
  return corners.flatMap((corner, bits) =>
    [1, 2, 4].filter((bit) => !(bits & bit)).map((bit) => [corner, corners[bits | bit]]));
}

function stroke(context, segments, colour, { eye, axes, focal, centre }, near) {
  const toCamera = (point) => axes.map((axis) => dot(subtract(point, eye), axis));
  const toPixel = ([x, y, z]) => [centre[0] + (focal * x) / z, centre[1] + (focal * y) / z];
  const clip = (a, b) => (a[2] < near ? mix(a, b, (near - a[2]) / (b[2] - a[2])) : a);
  context.beginPath();
  for (const [a, b] of segments.map((ends) => ends.map(toCamera))) {
    if (a[2] <= near && b[2] <= near) continue;
    context.moveTo(...toPixel(clip(a, b)));
    context.lineTo(...toPixel(clip(b, a)));
  }
  context.strokeStyle = colour;
  context.lineWidth = 1.25;
  context.stroke();
}

/** Drawn from the orbit of the picture, not of the controls, so that the two never part. */
function drawOverlay(viewer) {
  const canvas = element("overlay");
  const showsCameras = element("show-cameras").checked;
  const [showsCrop, showsPath] = ["crop-panel", "path-panel"].map((id) => !element(id).hidden);
  canvas.hidden = !viewer.shown || !(showsCameras || showsCrop || showsPath);
  if (canvas.hidden) return;

  const { stage } = viewer.model;
  const context = clearedContext(canvas);
  const camera = cameraOf(viewer.shown, [canvas.clientWidth, canvas.clientHeight]);
  const draw = (segments, colour) => stroke(context, segments, colour, camera, stage.radius / 1000);
  const size = FRUSTUM_RADII * stage.radius;
  // A camera close to the eye would fill the picture with lines.
  const isDistant = ({ eye }) => length(subtract(eye, camera.eye)) > 10 * size;
  const frusta = (cameras) => cameras.filter(isDistant).flatMap((each) => frustum(each, size));

  if (showsCameras) draw(frusta(stage.cameras), CAMERA_COLOUR);
  if (showsCrop) draw(boxEdges(shownCrop(viewer)), ACCENT);
  if (showsPath) {
    const { keyframes } = viewer.state;
    const halfSpan = [0.6, 0.4];
    const poses = keyframes.map((orbit) => ({ eye: orbit.eye, axes: axesOf(orbit), halfSpan }));
    const legs = keyframes.slice(1).map(({ eye }, index) => [keyframes[index].eye, eye]);
    draw([...frusta(poses), ...legs], ACCENT);
  }
}

export function attachOverlay(viewer) {
  const redraw = () => drawOverlay(viewer);
  viewer.on("picture note", redraw);
  viewer.on("open", () => (element("show-cameras").checked = viewer.model.kind === "run"));
  onInput(element("show-cameras"), redraw);
}
