// Wires the page together, and opens the model that scene.json describes.

import * as embedded from "./embedded.js";
import * as network from "./network.js";
import { openModel, suffixOf } from "./open.js";
import { Problem, shrinkCommand } from "./problem.js";
import { RunFollower } from "./run/follow.js";
import { attachAddress, recall } from "./ui/address.js";
import { attachCamera } from "./ui/camera.js";
import { attachCrop } from "./ui/crop-panel.js";
import { element, formatBytes, pause } from "./ui/dom.js";
import { attachDrop } from "./ui/drop.js";
import { attachSway } from "./ui/flourishes.js";
import { attachKeyboard } from "./ui/keyboard.js";
import { attachKeyframes } from "./ui/keyframes.js";
import { attachOverlay } from "./ui/overlay.js";
import { attachPanels } from "./ui/panels.js";
import { attachPointer } from "./ui/pointer.js";
import { attachStatus, showLoading, showProblem } from "./ui/status.js";
import { showTraining } from "./ui/training.js";
import { attachTurntable } from "./ui/turntable.js";
import { Viewer } from "./viewer.js";

const DOWNLOAD_FRACTION = 0.6; // of the progress bar
const COARSE_DELAY_MILLISECONDS = 400; // a scene that comes sooner needs no coarse one first
const SLOW_TO_UNPACK_BYTES = 3e6; // unless it is this large
const COARSE_PATIENCE_MILLISECONDS = 2000;
const COARSE_PASS_SECONDS = 0.1; // to sharpen it any further would hold the whole scene up

const viewer = new Viewer(element("picture"));
const site = embedded.isEmbedded() ? embedded : network;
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

function lostContext({ name, path = name, file }) {
  const cause = "The browser took the graphics card away from this page, perhaps for lack of memory.";
  const remedy = "Reload the page. If it happens again, make the file smaller:";
  return new Problem("The graphics context was lost", `${cause} ${remedy}`, shrinkCommand(path, file.size))
    .forVisitors("The scene had to stop", `${cause} Close other tabs, and reload.`);
}

/** `input` is as openModel takes it. The progress bar starts at `done`. */
async function load(input, signal, done = 0) {
  const model = await openModel(input, {
    onProgress(detail, fraction) {
      signal.throwIfAborted();
      showLoading(input.name, detail, done + (1 - done) * fraction);
    },
    onContextLost() {
      if (viewer.model !== model) return false;
      viewer.close();
      showProblem(lostContext(input));
      return true;
    },
    onContextRestored() {
      if (!viewer.model) begin(async (next) => viewer.open(await load(input, next), viewer.state));
    },
  });
  return model;
}

async function showDropped(file, signal) {
  const model = await load({ file, name: file.name, suffix: suffixOf(file.name) }, signal);
  showTraining(null);
  viewer.open(model, recall(model));
}

/** Gives whether a few large splats now stand in for the scene, which is still on its way. */
async function showCoarse({ name, coarse, staging, bytes }, arriving, signal) {
  const isSlow = pause(COARSE_DELAY_MILLISECONDS).then(() => true);
  if (bytes < SLOW_TO_UNPACK_BYTES && !(await Promise.race([isSlow, arriving.then(() => false)]))) return false;
  const file = await site.download(coarse, () => {});
  const listener = { onProgress: () => signal.throwIfAborted(), onContextLost() {} };
  const model = await openModel({ file, name, suffix: suffixOf(coarse), sceneInfo: staging }, listener);
  Object.assign(model, { key: `${name} ${bytes}`, summary: "Loading", isCoarse: true });
  model.source.passSeconds = COARSE_PASS_SECONDS;
  viewer.open(model, recall(model, { fromAddress: true }));
  // Unpacking would delay its picture, but in a hidden tab that never comes.
  const isPainted = new Promise((resolve) => viewer.addEventListener("picture", resolve, { once: true }));
  await Promise.race([isPainted, pause(COARSE_PATIENCE_MILLISECONDS)]);
  return true;
}

async function showServedFile(scene, signal) {
  const { name, path, bytes, staging, status } = scene;
  const served = scene.tree ?? scene.splats;
  const arriving = site.download(served, (received) => {
    signal.throwIfAborted();
    const detail = `${formatBytes(received)} of ${formatBytes(bytes)}`;
    showLoading(name, detail, DOWNLOAD_FRACTION * Math.min(received / bytes, 1));
  });
  arriving.catch(() => {}); // it is awaited later
  // Whatever keeps the coarse scene from showing is told when the whole one meets it too.
  const hasCoarse = scene.coarse && (await showCoarse(scene, arriving, signal).catch(() => false));
  const input = { file: await arriving, name, path, suffix: suffixOf(served), sceneInfo: staging };
  const model = await load(input, signal, DOWNLOAD_FRACTION);
  viewer.open(model, hasCoarse ? viewer.state : recall(model, { fromAddress: true }));
  showTraining(status ?? null);
}

const controls = [
  attachStatus, attachPanels, attachCamera, attachCrop, attachKeyframes, attachOverlay,
  attachPointer, attachKeyboard, attachTurntable, attachSway, attachAddress,
];
for (const attach of controls) attach(viewer);
if (site === network) attachDrop((reading) => begin(async (signal) => showDropped(await reading, signal)));
begin(async (signal) => {
  const scene = await site.describeScene();
  if (scene.tree || scene.splats) await showServedFile(scene, signal);
  else await new RunFollower(viewer).follow();
});
