// The card of a run: its progress and its PSNR curve.

import { shellWord } from "../problem.js";
import { clearedContext, element, setText } from "./dom.js";

const LINE_COLOUR = "#ff8a3d";
const LABEL_WIDTH = 22;
const MARGIN = 7;

function formatTime(seconds) {
  const minutes = Math.floor(seconds / 60);
  const rest = Math.floor(seconds % 60);
  return minutes ? `${minutes} min ${rest} s` : `${rest} s`;
}

/** `curve` is a list of [seconds, dB]. */
function drawCurve(canvas, curve) {
  const context = clearedContext(canvas);
  const { clientWidth: width, clientHeight: height } = canvas;
  const values = curve.map(([, psnr]) => psnr);
  const low = Math.floor(Math.min(...values));
  const high = Math.floor(Math.max(...values)) + 1;
  const duration = curve.at(-1)[0] || 1;
  const x = (seconds) => LABEL_WIDTH + ((width - LABEL_WIDTH - 2) * seconds) / duration;
  const y = (psnr) => MARGIN + ((height - 2 * MARGIN) * (high - psnr)) / (high - low);

  context.font = "10px system-ui, sans-serif";
  context.textBaseline = "middle";
  for (const level of new Set([low, Math.round((low + high) / 2), high])) {
    context.fillStyle = "#9a9daa";
    context.fillText(level, 0, y(level));
    context.fillStyle = "#ffffff1c";
    context.fillRect(x(0), Math.round(y(level)), width, 1);
  }
  for (const [seconds, psnr] of curve) context.lineTo(x(seconds), y(psnr));
  context.strokeStyle = LINE_COLOUR;
  context.lineWidth = 1.75;
  context.stroke();
  context.lineTo(x(duration), y(low));
  context.lineTo(x(curve[0][0]), y(low));
  context.fillStyle = `${LINE_COLOUR}22`;
  context.fill();
}

const spell = (count) => count.toLocaleString("en");

function headline({ state, step, fraction, ending }, isConnected) {
  if (state === "finished") return "Trained";
  // A checkpoint that is unfinished may belong to a trainer that is still at work elsewhere.
  if (state === "stopped") return `${ending ? "Stopped" : "Unfinished,"} at ${Math.floor(100 * fraction)}%`;
  if (!isConnected) return "No answer";
  return step ? "Training" : "Seeding";
}

/** `status` is as in status.json, or null for a model that is no run. */
export function showTraining(status, { isConnected = true, pictureStep = null } = {}) {
  element("training").hidden = !status;
  if (!status) {
    element("connection").hidden = true;
    return;
  }
  const { training, step, seconds, fraction, curve } = status;
  element("training-progress").hidden = !training;
  element("training-progress").value = fraction;
  setText("training-state", headline(status, isConnected));
  setText("training-detail", step ? `${spell(step)} steps · ${formatTime(seconds)}` : formatTime(seconds));
  const isBehind = pictureStep !== null && pictureStep !== step;
  element("picture-step").hidden = !isBehind && !(training && pictureStep !== null);
  setText("picture-step", `The picture is of ${pictureStep ? `step ${spell(pictureStep)}` : "a first, rough model"}`);
  setText("psnr", curve.length ? `${curve.at(-1)[1].toFixed(1)} dB` : "–");
  element("curve").hidden = !curve.length;
  if (curve.length) drawCurve(element("curve"), curve);
}

/** A trainer serves the page only for as long as it trains, and says so before it leaves. */
export function showConnection({ ending, step }, { isConnected, path }) {
  element("connection").hidden = isConnected;
  const left = `Training is over, and its server has left.${step ? ` To look again: raykiln view ${shellWord(path)}` : ""}`;
  setText("connection", ending ? left : "The server does not answer. Trying again…");
}
