// Pictures of a run, rendered by the server. See painter.js for what a source is.

import { Unreachable, postJson } from "./network.js";
import { clamp } from "./vector.js";

const TRAINING_PASS_SECONDS = [0.3, 2];

export class RunSource {
  frameSeconds = 0.06;
  minPixels = 3000; // a model that has barely begun is all fog, and very slow to render
  maxPixels = 1 << 20;
  pixelRatio = 1;
  passSeconds = Infinity;

  /** Training spares little time, so a picture is kept quick while the model changes quickly. */
  follow({ training, seconds }) {
    this.passSeconds = training ? clamp(seconds / 80, ...TRAINING_PASS_SECONDS) : Infinity;
  }

  async draw(camera, look, { idle, signal }) {
    const depthRange = look.mode === "depth" ? look.depthRange : null;
    const { background, crop } = look;
    const frame = { ...camera, background, crop, depth_range: depthRange, idle };
    try {
      return await postJson("frame", frame, signal, async (response) => ({
        image: await createImageBitmap(await response.blob()),
        seconds: Number(response.headers.get("Render-Seconds")),
      }));
    } catch (error) {
      // A trainer that has finished is no problem, until someone wants another view.
      throw idle && error instanceof Unreachable ? new DOMException("", "AbortError") : error;
    }
  }

  dispose() {}
}
