// What the page says: the model's name, its frame rate, loading, and problems.
// <body data-state> is one of loading, moving, sharpening, still and problem.

import { Problem } from "../problem.js";
import { element, onClick, setText } from "./dom.js";

const setState = (state) => (document.body.dataset.state = state);

/** With no `fraction`, the bar only shows that something is under way. */
export function showLoading(title, detail, fraction = null) {
  setState("loading");
  element("problem").hidden = true;
  element("loading").hidden = false;
  setText("loading-title", title);
  setText("loading-detail", detail);
  if (fraction === null) element("progress").removeAttribute("value");
  else element("progress").value = fraction;
}

/** `isPassing`: the picture behind the message is still worth seeing. */
export function showProblem(error, isPassing = false) {
  if (!(error instanceof Problem)) console.error(error);
  setState("problem");
  element("loading").hidden = true;
  element("problem").hidden = false;
  element("dismiss").hidden = !isPassing;
  element("problem-command").hidden = !error.command;
  setText("problem-title", error.title ?? "Something went wrong");
  setText("problem-cause", error.message);
  setText("problem-command", error.command ?? "");
}

export function attachStatus(viewer) {
  onClick("dismiss", () => (element("problem").hidden = true));
  onClick("reload", () => location.reload());
  viewer.on("problem", ({ detail }) => showProblem(detail, viewer.shown !== null));
  viewer.on("open", () => {
    document.title = `${viewer.model.name} · raykiln`;
    setText("name", viewer.model.name);
    setText("summary", viewer.model.summary);
  });
  // A picture answers its own model's notices, not those of another file that is being opened.
  let isAwaited = false;
  viewer.on("open problem", () => (isAwaited = true));
  viewer.on("picture", () => {
    if (isAwaited) element("loading").hidden = element("problem").hidden = true;
    isAwaited = false;
    document.body.classList.add("has-picture");
  });
  viewer.on("change picture sharper still", ({ type }) => {
    if (viewer.shown) setState({ sharper: "sharpening", still: "still" }[type] ?? "moving");
  });
  attachFrameRate(viewer);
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
