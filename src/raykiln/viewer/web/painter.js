// Keeps the canvas showing the latest view: coarse while it moves, then sharper, strip by strip.
// No single draw is long, so the page stays responsive and no GPU driver gives up on it.
//
// A source has:
//   draw(camera, look, {idle, isReduced, signal}) -> {image, seconds}
//   frameSeconds   the rendering time to aim for while moving
//   passSeconds    the most that a still picture may take
//   passGrowth     how many times more pixels each sharper picture has, at least
//   minPixels      of one draw
//   maxPixels
//   pixelRatio     of the sharpest picture, to CSS pixels

import { cameraOf, stripOf } from "./orbit.js";
import { nextFrame } from "./ui/dom.js";
import { clamp } from "./vector.js";

const MAX_SIDE = 4096;
const FRAMES_PER_STRIP = 3;
const SETTLE_MILLISECONDS = 120;

function pauseUnlessAborted(milliseconds, signal) {
  return new Promise((resolve) => {
    setTimeout(resolve, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", resolve);
  });
}

const area = ([width, height]) => width * height;

/** [top, rows] of each strip, from the middle of the picture outwards. */
function strips(height, rows) {
  const tops = Array.from({ length: Math.ceil(height / rows) }, (_, index) => index * rows);
  const offCentre = (top) => Math.abs(top + rows / 2 - height / 2);
  tops.sort((a, b) => offCentre(a) - offCentre(b));
  return tops.map((top) => [top, Math.min(rows, height - top)]);
}

export class Painter {
  #canvas;
  #source;
  #listener;
  #secondsPerPixel;
  #latestSeconds = 0;
  #view = null;
  #hasMoved = false;
  #isStale = false;
  #isRunning = false;
  #interruption = new AbortController();

  /** The listener has onPicture(view, seconds), onSharper(), onStill(seconds) and onError(error). */
  constructor(canvas, source, listener) {
    this.#canvas = canvas;
    this.#source = source;
    this.#listener = listener;
    this.#secondsPerPixel = source.frameSeconds / source.minPixels;
  }

  /** `view` is {orbit, look}. */
  show(view) {
    this.#view = view;
    this.#hasMoved = true;
    this.#interruption.abort();
    this.#run();
  }

  /** Paint the same view again, with no coarse picture first: the model has changed. */
  refresh() {
    this.#isStale = true;
    this.#run();
  }

  stop() {
    this.#view = null;
    this.#interruption.abort();
  }

  async #run() {
    if (this.#isRunning) return;
    this.#isRunning = true;
    try {
      while (this.#view && (this.#hasMoved || this.#isStale)) {
        await nextFrame(); // which never comes in a hidden tab
        if (this.#view) await this.#paint(this.#view, this.#hasMoved);
      }
    } catch (error) {
      if (this.#view) this.#listener.onError(error);
    } finally {
      this.#isRunning = false;
    }
  }

  async #paint(view, hasMoved) {
    this.#hasMoved = false;
    this.#isStale = false;
    this.#interruption = new AbortController();
    const { signal } = this.#interruption;
    try {
      if (hasMoved) {
        await this.#preview(view);
        await pauseUnlessAborted(SETTLE_MILLISECONDS, signal);
        signal.throwIfAborted();
      }
      await this.#sharpen(view, { idle: !hasMoved, signal });
      this.#listener.onStill(this.#latestSeconds);
    } catch (error) {
      if (error.name !== "AbortError") throw error;
    }
  }

  /** Never abandoned, or a view that keeps moving would not be shown at all. */
  async #preview(view) {
    const { frameSeconds, maxPixels } = this.#source;
    const size = this.#sizeFor(Math.min(this.#pixelsIn(frameSeconds), maxPixels));
    const camera = cameraOf(view.orbit, size);
    const isReduced = this.#isReduced(size);
    const { image, seconds } = await this.#source.draw(camera, view.look, { isReduced });
    if (!this.#view) return;
    this.#resize(size).drawImage(image, 0, 0);
    this.#learn(seconds, size);
    this.#listener.onPicture(view, seconds);
  }

  async #sharpen(view, options) {
    const { frameSeconds, passSeconds, passGrowth } = this.#source;
    for (let mustPaint = options.idle; ; mustPaint = false) {
      const shown = this.#canvas.width * this.#canvas.height;
      const next = Math.max(shown * passGrowth, this.#pixelsIn(frameSeconds * 16));
      const size = this.#sizeFor(Math.min(next, this.#pixelsIn(passSeconds)));
      const isWorthIt = area(size) > shown * (passSeconds < Infinity ? 1.5 : 1);
      if (!isWorthIt && !mustPaint) return;
      await this.#paintStrips(view, size, { ...options, isReduced: this.#isReduced(size) });
    }
  }

  async #paintStrips(view, size, options) {
    const { frameSeconds, maxPixels } = this.#source;
    const pixels = Math.min(this.#pixelsIn(frameSeconds * FRAMES_PER_STRIP), maxPixels);
    const camera = cameraOf(view.orbit, size);
    const context = this.#stretch(size);
    let total = 0;
    for (const [top, rows] of strips(size[1], Math.max(Math.floor(pixels / size[0]), 1))) {
      const strip = stripOf(camera, top, rows);
      const { image, seconds } = await this.#source.draw(strip, view.look, options);
      options.signal.throwIfAborted();
      context.drawImage(image, 0, top);
      total += seconds;
      this.#listener.onSharper();
      await nextFrame();
      options.signal.throwIfAborted();
    }
    this.#learn(total, size);
  }

  #isReduced(size) {
    return area(size) < area(this.#sizeFor(Infinity));
  }

  #pixelsIn(seconds) {
    return Math.max(seconds / this.#secondsPerPixel, this.#source.minPixels);
  }

  /** Halfway, on a log scale, so that one odd frame does not make the picture jump. */
  #learn(seconds, size) {
    this.#latestSeconds = seconds;
    const measured = Math.max(seconds, 1e-4) / area(size);
    this.#secondsPerPixel = Math.sqrt(this.#secondsPerPixel * measured);
  }

  /** The canvas's shape with at most about this many pixels. Few sizes occur: changes are slow. */
  #sizeFor(pixels) {
    const shape = [this.#canvas.clientWidth, this.#canvas.clientHeight];
    const full = Math.min(this.#source.pixelRatio, MAX_SIDE / Math.max(...shape));
    const steps = Math.ceil(2 * Math.log2((area(shape) * full ** 2) / pixels));
    const ratio = full * 2 ** (-clamp(steps, 0, 40) / 4);
    return shape.map((side) => Math.max(Math.round(side * ratio), 1));
  }

  #resize([width, height]) {
    const canvas = this.#canvas;
    if (canvas.width !== width || canvas.height !== height) {
      Object.assign(canvas, { width, height });
    }
    return canvas.getContext("2d", { alpha: false });
  }

  /** Resize the canvas, and keep its picture. */
  #stretch(size) {
    const { width, height } = this.#canvas;
    const copy = Object.assign(document.createElement("canvas"), { width, height });
    copy.getContext("2d").drawImage(this.#canvas, 0, 0);
    const context = this.#resize(size);
    context.drawImage(copy, 0, 0, ...size);
    return context;
  }
}
