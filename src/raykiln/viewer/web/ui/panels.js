// The toolbar: its panels, the look of the picture, full screen and screenshots.

import { stem } from "../problem.js";
import { all, element, onClick, onInput, saveFile, setPressed, setText } from "./dom.js";

export function attachPanels(viewer) {
  attachTabs(viewer);
  attachLook(viewer);
  attachScreenshot(viewer);
  element("full-screen").hidden = !document.fullscreenEnabled;
  onClick("full-screen", () => {
    if (document.fullscreenElement) document.exitFullscreen();
    else document.documentElement.requestFullscreen();
  });
  // Hidden one by one, since that also turns their keys off.
  for (const control of all(".visitor .for-makers")) control.hidden = true;
}

/** One panel is open at a time. A visitor's tools are folded away until they are asked for. */
function attachTabs(viewer) {
  const tabs = all("[aria-controls]");
  const panelOf = (tab) => element(tab.getAttribute("aria-controls"));
  function openOnly(chosen) {
    for (const tab of tabs) {
      tab.setAttribute("aria-expanded", tab === chosen);
      panelOf(tab).hidden = tab !== chosen;
    }
    document.body.classList.toggle("has-panel", chosen !== null);
    viewer.note({});
  }
  for (const tab of tabs) {
    tab.addEventListener("click", () => openOnly(panelOf(tab).hidden ? tab : null));
  }
  addEventListener("keydown", (event) => event.key === "Escape" && openOnly(null));
  onClick("more", () => {
    element("more").setAttribute("aria-expanded", document.body.classList.toggle("is-unfolded"));
    openOnly(null);
  });
}

function attachLook(viewer) {
  function setBackground(background) {
    // A panorama would hide the colour that was just chosen.
    viewer.update({ background, ...(viewer.model?.hasPanorama && { panorama: false }) });
  }
  const setters = { mode: (mode) => viewer.update({ mode }), background: setBackground };
  for (const [key, set] of Object.entries(setters)) {
    for (const button of all(`[data-${key}]`)) {
      const value = button.dataset[key];
      button.addEventListener("click", () => set(value));
      viewer.on("change", () => setPressed(button, viewer.state[key] === value));
    }
  }
  onInput(element("background"), ({ value }) => setBackground(value));
  onInput(element("show-panorama"), ({ checked }) => viewer.update({ panorama: checked }));
  viewer.on("change", () => (element("show-panorama").checked = viewer.state.panorama));
  viewer.on("open", () => {
    const { kind, hasPanorama } = viewer.model;
    element("cells").hidden = kind === "run";
    setText("cells", kind === "splats" ? "Shapes" : "Cells");
    element("panorama-row").hidden = !hasPanorama;
  });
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
    viewer.note({ isPlaying: false });
    button.setAttribute("aria-busy", true);
    if (viewer.model) saveIfReady();
  });
}
