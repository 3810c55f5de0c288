// Wires the page together, and opens the model that scene.json describes.

import { Unreachable, download, fetchJson } from "./network.js";
import { Problem, compressCommand } from "./problem.js";
import { RunSource } from "./run-source.js";
import { stageOf } from "./stage.js";
import { openTree } from "./tree/open.js";
import { attachAddress, orbitInAddress } from "./ui/address.js";
import { element, formatBytes } from "./ui/dom.js";
import { attachDrop } from "./ui/drop.js";
import { attachKeyboard } from "./ui/keyboard.js";
import { attachPanels } from "./ui/panels.js";
import { attachPointer } from "./ui/pointer.js";
import { attachStatus, showLoading, showProblem } from "./ui/status.js";
import { showEnded, showTraining } from "./ui/training.js";
import { Viewer } from "./viewer.js";

const POLL_MILLISECONDS = 1000;
const DOWNLOAD_SHARE = 0.6; // of the progress bar

const viewer = new Viewer(element("picture"));
const pause = () => new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
let opening = new AbortController();

/** Run `work(signal)`. The signal is aborted when something else is opened. */
async function begin(work) {
  opening.abort();
  opening = new AbortController();
  const { signal } = opening;
  try {
    await work(signal);
  } catch (error) {
    if (!signal.aborted) showProblem(error, viewer.shown !== null);
  }
}

async function showTree(file, name, signal, { orbit = null, done = 0 } = {}) {
  const model = await openTree(file, name, {
    onProgress(detail, fraction) {
      signal.throwIfAborted();
      showLoading(name, detail, done + (1 - done) * fraction);
    },
    onContextLost() {
      if (viewer.model !== model) return false;
      viewer.close();
      const cause = "The browser took the graphics card away from this page, perhaps for lack " +
        "of memory. Reload the page. If it happens again, make the tree smaller:";
      const command = compressCommand(name, file.size);
      showProblem(new Problem("The graphics context was lost", cause, command));
      return true;
    },
    onContextRestored() {
      if (!viewer.model) begin((next) => showTree(file, name, next, { orbit: viewer.state.orbit }));
    },
  });
  element("training").hidden = true;
  viewer.open(model, orbit);
}

async function showServedTree({ name, tree, bytes }, signal) {
  const file = await download(tree, (received) => {
    signal.throwIfAborted();
    const detail = `${formatBytes(received)} of ${formatBytes(bytes)}`;
    showLoading(name, detail, DOWNLOAD_SHARE * Math.min(received / bytes, 1));
  });
  await showTree(file, name, signal, { orbit: orbitInAddress(), done: DOWNLOAD_SHARE });
}

async function showRun({ name, staging }, signal) {
  while (!staging) {
    showLoading(name, "Waiting for training to start");
    await pause();
    ({ staging } = await fetchJson("scene.json"));
    signal.throwIfAborted();
  }
  showLoading(name, "Rendering the first picture");
  const [stage, source] = [stageOf(staging), new RunSource()];
  viewer.open({ name, summary: "Rendered by the server", stage, source }, orbitInAddress());
  await followTraining(source);
}

/** For as long as this run is shown and is training. */
async function followTraining(source) {
  try {
    for (let step = null; ; await pause()) {
      if (document.hidden) continue;
      const status = await fetchJson("status.json");
      if (viewer.model?.source !== source) return;
      showTraining(status);
      source.follow(status);
      if (step !== null && (status.step !== step || !status.training)) viewer.refresh();
      if (!status.training) return;
      step = status.step;
    }
  } catch (error) {
    if (!(error instanceof Unreachable)) throw error;
    showEnded();
  }
}

for (const attach of [attachStatus, attachPanels, attachPointer, attachKeyboard, attachAddress]) {
  attach(viewer);
}
attachDrop((file) => begin((signal) => showTree(file, file.name, signal)));
begin(async (signal) => {
  const scene = await fetchJson("scene.json");
  await (scene.tree ? showServedTree : showRun)(scene, signal);
});
