// The card of a run: its progress and its PSNR curve.

import { clearedContext, element, setText } from "./dom.js";

const LINE_COLOUR = "#ff8a3d";
const LABEL_WIDTH = 22;
const MARGIN = 7;

function formatTime(seconds) {
  const [minutes, rest] = [Math.floor(seconds / 60), Math.floor(seconds % 60)];
  return minutes ? `${minutes} min ${rest} s` : `${rest} s`;
}

/** `curve` is a list of [seconds, dB]. */
function drawCurve(canvas, curve) {
  const context = clearedContext(canvas);
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const values = curve.map(([, psnr]) => psnr);
  const [low, high] = [Math.floor(Math.min(...values)), Math.floor(Math.max(...values)) + 1];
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

export function showTraining({ training, step, seconds, fraction, curve }) {
  element("training").hidden = !training && !curve.length;
  element("training-progress").hidden = !training;
  element("training-progress").value = fraction;
  setText("training-state", training ? "Training" : "Trained");
  setText("training-detail", `${step.toLocaleString("en")} steps · ${formatTime(seconds)}`);
  if (!curve.length) return;
  setText("psnr", `${curve.at(-1)[1].toFixed(1)} dB`);
  drawCurve(element("curve"), curve);
}

/** A trainer serves the page only for as long as it trains. */
export function showEnded() {
  element("training-progress").hidden = true;
  setText("training-state", "Training ended");
  setText("training-detail", "Open the run with raykiln view");
}
