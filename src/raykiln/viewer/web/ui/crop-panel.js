// The crop's sliders, its numbers, and the --box that gives it to a command.

import { WORLD_AXES, enclosing, isTurned, uprightAxes, widestCrop } from "../crop.js";
import { subjectBox } from "../stage.js";
import { dot } from "../vector.js";
import { spellCrop } from "../world.js";
import { all, element, isVisitor, onClick, onInput, setText } from "./dom.js";

const THINNEST_FRACTION = 0.01;
const DIGITS = 4;
const ENDS = ["low", "high"];

/** The crop that the panel shows: the viewer's or, where nothing is cropped, the widest. */
export function shownCrop({ state, model }) {
  const axes = element("crop-upright").checked ? uprightAxes(model.stage) : WORLD_AXES;
  return state.crop ?? widestCrop(model.stage, axes);
}

/** Between a slider's fractions and places along an axis. The subject gets much of the track. */
function trackOf(stage, axes, axis) {
  const widest = widestCrop(stage, axes);
  const [low, high] = ENDS.map((end) => widest[end][axis]);
  let warp = (place) => place;
  let unwarp = warp;
  if (stage.subject) {
    const subject = enclosing([subjectBox(stage.subject)], axes);
    const middle = (subject.low[axis] + subject.high[axis]) / 2;
    const reach = Math.max(subject.high[axis] - subject.low[axis], (high - low) / 1000) / 3;
    warp = (place) => Math.asinh((place - middle) / reach);
    unwarp = (warped) => middle + reach * Math.sinh(warped);
  }
  return {
    fractionOf: (place) => (warp(place) - warp(low)) / (warp(high) - warp(low)),
    placeAt: (fraction) => unwarp(warp(low) + fraction * (warp(high) - warp(low))),
  };
}

function namesOf(axes, up) {
  if (!isTurned(axes) && !isVisitor()) return ["X", "Y", "Z"];
  const level = ["Width", "Depth", "Height"];
  return axes.map((axis) => (Math.abs(dot(axis, up)) > 0.9 ? "Height" : level.shift()));
}

function show(viewer) {
  const { stage } = viewer.model;
  const crop = shownCrop(viewer);
  const { box, axes } = spellCrop(crop, stage, DIGITS);
  const names = namesOf(crop.axes, stage.up);
  all(".crop-row").forEach((row, axis) => {
    const span = row.querySelector(".span");
    const { fractionOf } = trackOf(stage, crop.axes, axis);
    const fractions = ENDS.map((end) => fractionOf(crop[end][axis]));
    row.firstElementChild.textContent = names[axis];
    ENDS.forEach((end, at) => {
      span.children[at].value = fractions[at];
      span.style.setProperty(`--${end}`, span.children[at].value);
      row.querySelectorAll("output")[at].textContent = box[3 * at + axis];
    });
    // Where the handles meet, the one that has room to move must lie on top.
    span.classList.toggle("low-on-top", fractions[0] + fractions[1] > 1);
  });
  setText("crop-box", ["--box", ...box, ...(axes ? ["--box-axes", ...axes] : [])].join(" "));
  element("crop-upright").checked = isTurned(crop.axes);
}

export function attachCrop(viewer) {
  function slide(axis, end, fraction) {
    const crop = structuredClone(shownCrop(viewer));
    const { fractionOf, placeAt } = trackOf(viewer.model.stage, crop.axes, axis);
    if (end === "low") crop.low[axis] = placeAt(Math.min(fraction, fractionOf(crop.high[axis]) - THINNEST_FRACTION));
    else crop.high[axis] = placeAt(Math.max(fraction, fractionOf(crop.low[axis]) + THINNEST_FRACTION));
    viewer.update({ crop });
  }
  all(".span").forEach((span, axis) => {
    ENDS.forEach((end, at) => onInput(span.children[at], ({ value }) => slide(axis, end, +value)));
  });
  onClick("reset-crop", () => viewer.update({ crop: null }));
  onClick("crop-to-subject", () => {
    viewer.update({ crop: enclosing([subjectBox(viewer.model.stage.subject)], shownCrop(viewer).axes) });
  });
  onInput(element("crop-upright"), ({ checked }) => {
    const { crop } = viewer.state;
    viewer.update({ crop: crop && enclosing([crop], checked ? uprightAxes(viewer.model.stage) : WORLD_AXES) });
  });
  viewer.on("open", () => {
    const { stage } = viewer.model;
    element("crop-upright").checked = true;
    element("crop-upright-row").hidden = !isTurned(uprightAxes(stage));
    element("crop-to-subject").hidden = !stage.subject;
  });
  viewer.on("change", () => show(viewer));
}
