// The toolbar and its panels.

import { firstOrbit, orbitFrom } from "../stage.js";
import { NO_CROP } from "../viewer.js";
import { element, onClick, saveFile, setPressed, stem } from "./dom.js";
import { attachKeyframes } from "./keyframes.js";
import { drawOverlay } from "./overlay.js";

const THINNEST_CROP = 0.01;

const all = (selector) => [...document.querySelectorAll(selector)];
const onInput = (input, listener) => input.addEventListener("input", () => listener(input));

export function attachPanels(viewer) {
  const redraw = () => drawOverlay(viewer, keyframes);
  const keyframes = attachKeyframes(viewer, redraw);
  viewer.on("picture", redraw);
  onInput(element("show-cameras"), redraw);
  attachTabs(redraw);
  attachLook(viewer);
  attachCamera(viewer);
  attachCrop(viewer);
  attachScreenshot(viewer);
}

/** One panel is open at a time. */
function attachTabs(onChange) {
  const tabs = all("[aria-controls]");
  const panelOf = (tab) => element(tab.getAttribute("aria-controls"));
  function openOnly(chosen) {
    for (const tab of tabs) {
      tab.setAttribute("aria-expanded", tab === chosen);
      panelOf(tab).hidden = tab !== chosen;
    }
    onChange();
  }
  for (const tab of tabs) {
    tab.addEventListener("click", () => openOnly(panelOf(tab).hidden ? tab : null));
  }
  addEventListener("keydown", (event) => event.key === "Escape" && openOnly(null));
}

function attachLook(viewer) {
  for (const key of ["mode", "background"]) {
    for (const button of all(`[data-${key}]`)) {
      const value = button.dataset[key];
      button.addEventListener("click", () => viewer.update({ [key]: value }));
      viewer.on("change", () => setPressed(button, viewer.state[key] === value));
    }
  }
  onInput(element("background"), ({ value }) => viewer.update({ background: value }));
  onInput(element("show-panorama"), ({ checked }) => viewer.update({ panorama: checked }));
  viewer.on("open", () => {
    const { hasCells, hasPanorama, stage } = viewer.model;
    element("cells").hidden = !hasCells;
    element("panorama-row").hidden = !hasPanorama;
    for (const row of all(".needs-cameras")) row.hidden = stage.cameras.length < 2;
    element("show-cameras").checked = !hasCells;
  });
}

function attachCamera(viewer) {
  let visited = 0;
  function visit(step) {
    viewer.move((orbit, stage) => {
      const count = stage.cameras.length;
      if (!count) return orbit;
      visited = (visited + step + count) % count;
      return orbitFrom(stage.cameras[visited], stage);
    });
  }
  onClick("previous-camera", () => visit(-1));
  onClick("next-camera", () => visit(1));

  const upAxis = element("up-axis");
  const chosenUp = (stage) => (upAxis.value ? upAxis.value.split(",").map(Number) : stage.up);
  onClick("reset", () => viewer.move((_, stage) => firstOrbit({ ...stage, up: chosenUp(stage) })));
  onInput(upAxis, () => viewer.move((orbit, stage) => ({ ...orbit, up: chosenUp(stage) })));
  onInput(element("fov"), (input) => viewer.move((orbit) => ({ ...orbit, fov: +input.value })));
  viewer.on("open", () => (upAxis.value = ""));
  viewer.on("change", () => {
    element("fov").value = viewer.state.orbit.fov;
    element("fov-value").textContent = `${Math.round(viewer.state.orbit.fov)}°`;
  });
}

function attachCrop(viewer) {
  all(".span").forEach((span, axis) => {
    const ends = [...span.querySelectorAll("input")];
    ends.forEach((input, end) => onInput(input, ({ value }) => {
      const crop = structuredClone(viewer.state.crop);
      crop[end][axis] = end
        ? Math.max(value, crop[0][axis] + THINNEST_CROP)
        : Math.min(value, crop[1][axis] - THINNEST_CROP);
      viewer.update({ crop });
    }));
    viewer.on("change", () => ends.forEach((input, end) => {
      input.value = viewer.state.crop[end][axis];
      span.style.setProperty(end ? "--high" : "--low", input.value);
    }));
  });
  onClick("reset-crop", () => viewer.update({ crop: NO_CROP }));
}

/** A screenshot waits for the sharp picture. */
function attachScreenshot(viewer) {
  const button = element("screenshot");
  let isStill = false;
  function saveIfReady() {
    if (!isStill || !button.hasAttribute("aria-busy")) return;
    button.removeAttribute("aria-busy");
    const name = `${stem(viewer.model.name)}.png`;
    viewer.canvas.toBlob((blob) => saveFile(blob, name));
  }
  viewer.on("change still", ({ type }) => {
    isStill = type === "still";
    saveIfReady();
  });
  onClick("screenshot", () => {
    setPressed(element("turntable"), false);
    button.setAttribute("aria-busy", true);
    if (viewer.model) saveIfReady();
  });
}
