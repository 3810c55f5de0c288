// What the page says: the model's name, its frame rate, loading, and problems.
// <body data-state> is one of loading, moving, sharpening, still and problem.

import { Problem } from "../problem.js";
import { element, isVisitor, onClick, setText } from "./dom.js";

const HINT_MILLISECONDS = 5000;
const GREETING_MILLISECONDS = 15_000;

const setState = (state) => (document.body.dataset.state = state);
const isPublished = () => document.body.classList.contains("published");

/** With no `fraction`, the bar only shows that something is under way. */
export function showLoading(title, detail, fraction = null) {
  setState("loading");
  element("problem").hidden = true;
  element("loading").hidden = false;
  setText("loading-title", title);
  setText("loading-detail", isVisitor() ? "Loading" : detail);
  if (fraction === null) element("progress").removeAttribute("value");
  else element("progress").value = fraction;
}

/** `isPassing`: the picture behind the message is still worth seeing. */
export function showProblem(error, isPassing = false) {
  if (!(error instanceof Problem)) console.error(error);
  const { title, message, command } = (isPublished() && error.visitorVersion) || error;
  setState("problem");
  element("loading").hidden = true;
  element("problem").hidden = false;
  element("dismiss").hidden = !isPassing;
  element("problem-command").hidden = !command;
  setText("problem-title", title ?? "Something went wrong");
  setText("problem-cause", message);
  setText("problem-command", command ?? "");
}

let hintTimer = null;
const hideHint = () => element("hint").classList.remove("is-shown");

/** A line that fades by itself. */
export function showHint(text, milliseconds = HINT_MILLISECONDS) {
  setText("hint", text);
  element("hint").classList.add("is-shown");
  clearTimeout(hintTimer);
  hintTimer = setTimeout(hideHint, milliseconds);
}

function greet({ warning, stage }) {
  const gesture = matchMedia("(pointer: coarse)").matches ? "pinch" : "scroll";
  if (isVisitor()) showHint(`Drag to look around, ${gesture} to ${stage.tour ? "walk" : "zoom"}`, GREETING_MILLISECONDS);
  else if (warning) showHint(warning);
}

export function attachStatus(viewer) {
  onClick("dismiss", () => (element("problem").hidden = true));
  onClick("reload", () => location.reload());
  for (const name of ["pointerdown", "wheel"]) addEventListener(name, hideHint);
  viewer.on("problem", ({ detail }) => {
    viewer.note({ isPlaying: false }); // or the problem would come back at every frame
    showProblem(detail, viewer.shown !== null);
  });
  viewer.on("open", () => {
    const { name, summary } = viewer.model;
    document.title = isVisitor() ? name : `${name} · raykiln`;
    setText("name", name);
    setText("summary", summary);
  });
  // A picture answers its own model's notices, not those of another file that is being opened.
  let awaited = null;
  viewer.on("open problem", ({ type }) => (awaited = type));
  viewer.on("picture", () => {
    document.body.classList.add("has-picture");
    if (!awaited || viewer.model.isCoarse) return;
    element("loading").hidden = true;
    element("problem").hidden = true;
    if (awaited === "open") greet(viewer.model);
    awaited = null;
  });
  viewer.on("change picture sharper still", ({ type }) => {
    if (!viewer.shown || viewer.model.isCoarse) return;
    setState({ sharper: "sharpening", still: "still" }[type] ?? "moving");
  });
  attachFrameRate(viewer);
  attachPoster(viewer);
}

/** The still picture looks better than a coarse scene does, until someone wants to move. */
function attachPoster(viewer) {
  let isTouched = false;
  for (const name of ["pointerdown", "keydown", "wheel"]) addEventListener(name, () => (isTouched = true));
  viewer.on("picture", () => {
    if (isTouched || !viewer.model.isCoarse) element("poster").classList.add("is-gone");
  });
}

/** Frames a second while the view last moved, and the size of the picture now. */
function attachFrameRate(viewer) {
  let since = null;
  let milliseconds = null;
  viewer.on("sharper still", () => (since = null));
  viewer.on("picture", ({ detail: seconds }) => {
    const now = performance.now();
    const interval = since === null ? 1000 * Math.max(seconds, 1 / 60) : now - since;
    milliseconds = milliseconds === null ? interval : milliseconds + (interval - milliseconds) / 4;
    since = now;
    const rate = 1000 / milliseconds;
    setText("frame-rate", `${rate.toFixed(rate < 10 ? 1 : 0)} fps`);
  });
  viewer.on("picture sharper", () => {
    setText("resolution", `${viewer.canvas.width} × ${viewer.canvas.height}`);
  });
}
