// The state of the page. Controls call `update`; whatever shows the state listens for events:
//   open      another model is shown
//   change    `state` has changed, and with it the picture
//   note      `state` has changed, but not the picture
//   picture   `shown` is now on the canvas; `detail` is the seconds that it took
//   sharper   part of it was painted again
//   still     it is as sharp as it will get; `detail` is the seconds that this picture took
//   problem   painting failed; `detail` is the error

import { coverageOf } from "./coverage.js";
import { Painter } from "./painter.js";
import { depthRange, firstOrbit } from "./stage.js";
import { dot } from "./vector.js";

export const DEFAULT_LOOK = { background: "#ffffff", panorama: true, crop: null };

const rgb = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16) / 255);

export class Viewer extends EventTarget {
  /**
   * {kind, name, path, key, summary, stage, source, hasPanorama, warning}, once one is open. `kind`
   * is tree, splats or run, `path` is its name in a command, and `key` tells it from other models.
   */
  model = null;
  state = {
    ...DEFAULT_LOOK,
    orbit: null,
    mode: "colour",
    keyframes: [],
    isPlaying: false,
    staysNearPhotos: false,
  };
  /** The orbit of the picture on the canvas, which may lag behind the state's. */
  shown = null;
  #painter = null;
  #coverage = null;

  constructor(canvas) {
    super();
    this.canvas = canvas;
    new ResizeObserver(() => this.update({})).observe(canvas);
  }

  on(names, listener) {
    for (const name of names.split(" ")) this.addEventListener(name, listener);
  }

  /** Show a model. `state` holds what should differ from its first view. */
  open(model, state = {}) {
    this.close();
    this.model = model;
    this.#coverage = coverageOf(model.stage);
    this.#painter = new Painter(this.canvas, model.source, {
      onPicture: (view, seconds) => {
        this.shown = view.orbit;
        this.#emit("picture", seconds);
      },
      onSharper: () => this.#emit("sharper"),
      onStill: (seconds) => this.#emit("still", seconds),
      onError: (error) => this.#emit("problem", error),
    });
    this.state = {
      ...this.state,
      orbit: firstOrbit(model.stage),
      crop: null,
      keyframes: [],
      staysNearPhotos: model.kind === "splats",
      ...state,
    };
    if (this.state.mode === "cells" && model.kind === "run") this.state.mode = "colour";
    this.#emit("open");
    this.update({});
  }

  close() {
    this.#painter?.stop();
    this.model?.source.dispose();
    this.model = null;
    this.shown = null;
    this.#painter = null;
  }

  /** Where the orbit may go (see coverage.js), or null if anywhere. */
  get coverage() {
    const { staysNearPhotos, orbit } = this.state;
    return staysNearPhotos && dot(orbit.up, this.model.stage.up) > 0.999 ? this.#coverage : null;
  }

  update(changes) {
    if (!this.model) return;
    this.state = { ...this.state, ...changes };
    const { orbit, mode, background, panorama, crop } = this.state;
    const depths = depthRange(orbit, this.model.stage);
    const look = { mode, panorama, crop, background: rgb(background), depthRange: depths };
    this.#painter.show({ orbit, look });
    this.#emit("change");
  }

  /** Like `update`, for what leaves the picture as it is. */
  note(changes) {
    if (!this.model) return;
    this.state = { ...this.state, ...changes };
    this.#emit("note");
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
