// Pictures of a run, rendered by the server. See painter.js for what a source is.

import { Unreachable, postJson } from "../network.js";
import { clamp } from "../vector.js";

const TRAINING_PASS_SECONDS = [0.3, 2];

const abandoned = () => new DOMException("The frame will not come", "AbortError");

export class RunSource {
  frameSeconds = 0.06;
  minPixels = 3000; // a model that has barely begun is all fog, and very slow to render
  maxPixels = 1 << 20;
  pixelRatio = 1;
  passSeconds = Infinity;
  passGrowth = 6;
  /** {step, seconds} of training, for the model in the latest frame. */
  shown = null;
  /** Whether a frame was lost on the way, so that the picture must be asked for again. */
  hasLostFrame = false;
  #serverId;
  #connection = new AbortController();

  constructor(serverId) {
    this.#serverId = serverId;
  }

  /** Training spares little time, so a picture is kept quick while the model changes quickly. */
  follow({ training, ending, seconds }) {
    const whileTraining = clamp(seconds / 80, ...TRAINING_PASS_SECONDS);
    this.passSeconds = training ? whileTraining : ending ? TRAINING_PASS_SECONDS[1] : Infinity;
  }

  /** Give up the frames that a server which has hung still owes. */
  hangUp() {
    this.#connection.abort();
    this.#connection = new AbortController();
  }

  async draw({ wholeSize, ...camera }, { mode, depthRange, background, crop }, { idle, signal }) {
    const frame = {
      ...camera,
      background,
      idle,
      crop: crop && [crop.low, crop.high],
      crop_axes: crop?.axes,
      depth_range: mode === "depth" ? depthRange : null,
    };
    const either = AbortSignal.any([this.#connection.signal, ...(signal ? [signal] : [])]);
    try {
      return await postJson("frame", frame, either, (response) => this.#read(response));
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      this.hasLostFrame = true;
      throw abandoned();
    }
  }

  async #read(response) {
    if (response.headers.get("Server-Id") !== this.#serverId) throw abandoned(); // another run's
    const image = await createImageBitmap(await response.blob());
    const header = (name) => Number(response.headers.get(name));
    this.shown = { step: header("Step"), seconds: header("Train-Seconds") };
    return { image, seconds: header("Render-Seconds") };
  }

  dispose() {
    this.hangUp();
  }
}
