// The state of the page. Controls call `update`; whatever shows the state listens for events:
//   open      another model is shown
//   change    `state` has changed
//   picture   `shown` is now on the canvas; `detail` is the seconds that it took
//   sharper   part of it was painted again
//   still     it is as sharp as it will get
//   problem   painting failed; `detail` is the error

import { Painter } from "./painter.js";
import { cropCorners, depthRange, firstOrbit } from "./stage.js";

export const NO_CROP = [[0, 0, 0], [1, 1, 1]];

const rgb = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16) / 255);

export class Viewer extends EventTarget {
  /** {name, summary, stage, source, hasCells, hasPanorama}, once one is open. */
  model = null;
  state = { orbit: null, mode: "colour", background: "#ffffff", panorama: true, crop: NO_CROP };
  /** The orbit of the picture on the canvas, which may lag behind the state's. */
  shown = null;
  #painter = null;

  constructor(canvas) {
    super();
    this.canvas = canvas;
    new ResizeObserver(() => this.update({})).observe(canvas);
  }

  on(names, listener) {
    for (const name of names.split(" ")) this.addEventListener(name, listener);
  }

  /** Show a model, from `orbit` or else from its own first camera. */
  open(model, orbit = null) {
    this.close();
    this.model = model;
    this.#painter = new Painter(this.canvas, model.source, {
      onPicture: (view, seconds) => {
        this.shown = view.orbit;
        this.#emit("picture", seconds);
      },
      onSharper: () => this.#emit("sharper"),
      onStill: () => this.#emit("still"),
      onError: (error) => this.#emit("problem", error),
    });
    const mode = this.state.mode === "cells" && !model.hasCells ? "colour" : this.state.mode;
    this.state = { ...this.state, orbit: orbit ?? firstOrbit(model.stage), mode, crop: NO_CROP };
    this.#emit("open");
    this.update({});
  }

  close() {
    this.#painter?.stop();
    this.model?.source.dispose();
    this.model = this.shown = this.#painter = null;
  }

  update(changes) {
    if (!this.model) return;
    this.state = { ...this.state, ...changes };
    const { orbit, mode, background, panorama, crop } = this.state;
    const { stage } = this.model;
    const look = {
      mode,
      panorama,
      background: rgb(background),
      crop: String(crop) === String(NO_CROP) ? null : cropCorners(crop, stage),
      depthRange: depthRange(orbit, stage),
    };
    this.#painter.show({ orbit, look });
    this.#emit("change");
  }

  /** `change` takes the orbit and the stage, and gives the new orbit. */
  move(change) {
    if (this.model) this.update({ orbit: change(this.state.orbit, this.model.stage) });
  }

  refresh() {
    this.#painter?.refresh();
  }

  #emit(name, detail) {
    this.dispatchEvent(new CustomEvent(name, { detail }));
  }
}
