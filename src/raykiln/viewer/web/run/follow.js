// Keeps the page in step with a server that renders a run, through lost connections and restarts.

import { Problem } from "../problem.js";
import { Unreachable, describeScene, fetchStatus } from "../network.js";
import { stageOf } from "../stage.js";
import { recall } from "../ui/address.js";
import { pause } from "../ui/dom.js";
import { showLoading, showProblem } from "../ui/status.js";
import { showConnection, showTraining } from "../ui/training.js";
import { RunSource } from "./source.js";

const POLL_MILLISECONDS = 1000;

export class RunFollower {
  #model = null;
  #viewer;
  #status = null;
  #isConnected = true;

  constructor(viewer) {
    this.#viewer = viewer;
    viewer.on("picture sharper", () => this.#model === viewer.model && this.#show());
  }

  get #isReplaced() {
    return this.#viewer.model !== null && this.#viewer.model !== this.#model;
  }

  /** Until a file is opened in the run's place. */
  async follow() {
    while (!this.#isReplaced) {
      await this.#poll();
      await pause(POLL_MILLISECONDS);
    }
  }

  async #poll() {
    let status;
    try {
      status = await fetchStatus();
      const isKnown = status.id === this.#status?.id && status.staging_version === this.#status.staging_version;
      if (!isKnown && !(await this.#open(status))) return;
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      if (!(error instanceof Unreachable)) await this.#reloadForAFile();
      if (!this.#model) showProblem(error);
      else if (this.#model === this.#viewer.model) this.#disconnect();
      return;
    }
    if (this.#model !== this.#viewer.model) return;
    const { source } = this.#model;
    source.follow(status);
    const hasEnded = this.#status?.training && !status.training;
    if (!this.#isConnected) source.hangUp(); // what was asked in the meantime may never be answered
    if (!this.#isConnected || source.hasLostFrame) this.#viewer.update({});
    else if (hasEnded || (source.shown && source.shown.seconds !== status.seconds)) this.#viewer.refresh();
    source.hasLostFrame = false;
    this.#status = status;
    this.#isConnected = true;
    this.#show();
  }

  /** Gives whether the server had a model to show. */
  async #open({ id }) {
    const { name, path = name, staging } = await describeScene();
    if (this.#isReplaced) return false;
    if (!staging) {
      showLoading(name, "Waiting for training to start");
      return false;
    }
    showLoading(name, "Rendering the first picture");
    const stage = stageOf(staging);
    const key = `${name} ${stage.low} ${stage.high}`;
    const model = { kind: "run", name, path, key, stage, summary: "Rendered by the server", source: new RunSource(id) };
    const isSameScene = key === this.#model?.key || id === this.#status?.id;
    this.#viewer.open(model, isSameScene ? this.#viewer.state : recall(model, { fromAddress: !this.#model }));
    this.#model = model;
    this.#status = null;
    return true;
  }

  /** A server with no status may be showing a file now, on the same port. */
  async #reloadForAFile() {
    const scene = await describeScene().catch(() => ({}));
    if (scene.tree || scene.splats) location.reload();
  }

  #disconnect() {
    this.#isConnected = false;
    this.#model.source.hangUp();
    this.#show();
  }

  #show() {
    if (!this.#status) return;
    const known = { isConnected: this.#isConnected, pictureStep: this.#model.source.shown?.step, path: this.#model.path };
    showTraining(this.#status, known);
    showConnection(this.#status, known);
  }
}
