// From a file to a model: chooses the loader, owns the WebGL context and explains refusals.

import { Damaged, Problem, TooLarge, shellWord, shrinkCommand } from "./problem.js";
import { META } from "./splats/formats/sog.js";
import { loadSplats } from "./splats/load.js";
import { SPLAT_SUFFIXES } from "./splats/read.js";
import { loadTree } from "./tree/load.js";
import { formatBytes } from "./ui/dom.js";
import { createContext, releaseContext } from "./webgl.js";

export const SUFFIXES = ["npz", ...SPLAT_SUFFIXES];
const YIELD_MILLISECONDS = 100;

export const suffixOf = (name) => name.split(".").at(-1).toLowerCase();

function checkKind({ file, name, suffix }) {
  if (file.files && !file.files.some((each) => each.name === META)) {
    const cause = "The page opens files, and folders of SOG splats. For a run, use this command:";
    throw new Problem(`${name} is a folder`, cause, `raykiln view ${shellWord(name)}`);
  }
  if (!file.files && !SUFFIXES.includes(suffix)) {
    const cause = "The page opens splats (.ply, .spz, .sog and .splat) and octrees (.npz).";
    throw new Problem(`${name} is not a scene`, cause);
  }
}

function explain(error, { file, name, path = name, suffix }) {
  if (error instanceof Damaged) {
    const title = `${name} is not a usable ${suffix === "npz" ? "octree" : "splat file"}`;
    return new Problem(title, error.message).forVisitors("The scene is damaged", error.message);
  }
  if (!(error instanceof TooLarge)) return error;
  const cause = `${error.message} This command makes a smaller one:`;
  return new Problem(`${name} is too large for this browser`, cause, shrinkCommand(path, file.size))
    .forVisitors("The scene is too large for this device", "Try it on a computer with more memory.");
}

/** Awaiting what this gives lets the page draw its progress bar now and then. */
function yielding(onProgress) {
  let lastYield = performance.now();
  return (detail, fraction) => {
    onProgress(detail, fraction);
    if (performance.now() - lastYield < YIELD_MILLISECONDS) return null;
    lastYield = performance.now();
    return new Promise((resolve) => setTimeout(resolve));
  };
}

/**
 * `input` is {file, name, path, suffix, sceneInfo}, where `file` is a Blob or a folder: {files, size}.
 * The listener has onProgress(detail, fraction), which may throw to cancel; onContextLost(), which
 * says whether the context is still wanted; and onContextRestored().
 */
export async function openModel(input, listener) {
  checkKind(input);
  const { file, name, path = name, suffix } = input;
  const gl = createContext();
  try {
    const load = suffix === "npz" && !file.files ? loadTree : loadSplats;
    const { facts, ...model } = await load(gl, input, yielding(listener.onProgress));
    gl.canvas.addEventListener("webglcontextlost", (event) => {
      if (listener.onContextLost()) event.preventDefault(); // which asks to have it back
    });
    gl.canvas.addEventListener("webglcontextrestored", () => {
      releaseContext(gl);
      listener.onContextRestored();
    });
    const summary = [...facts, formatBytes(file.size)].join(" · ");
    return { name, path, key: `${name} ${file.size}`, summary, ...model };
  } catch (error) {
    releaseContext(gl);
    throw explain(error, input);
  }
}
