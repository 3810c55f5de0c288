// Pictures of a tree, marched by the GPU. See painter.js for what a source is.

import { Problem } from "../problem.js";
import { add, multiply, scale, subtract } from "../vector.js";
import { VERTEX_SOURCE, fragmentSource } from "./shader.js";

export function createContext() {
  const gl = document.createElement("canvas").getContext("webgl2", {
    antialias: false,
    depth: false,
    powerPreference: "high-performance",
    preserveDrawingBuffer: true,
  });
  if (gl) return gl;
  throw new Problem(
    "This browser has no WebGL2",
    "Octrees are drawn with WebGL2. Turn on hardware acceleration in the browser's settings, " +
      "or use a current Chrome, Edge, Firefox or Safari.",
  );
}

export const releaseContext = (gl) => gl.getExtension("WEBGL_lose_context")?.loseContext();

function compile(gl, fragment) {
  const program = gl.createProgram();
  const stages = [[gl.VERTEX_SHADER, VERTEX_SOURCE], [gl.FRAGMENT_SHADER, fragment]];
  const shaders = stages.map(([kind, source]) => {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
    return shader;
  });
  gl.linkProgram(program);
  if (gl.getProgramParameter(program, gl.LINK_STATUS) || gl.isContextLost()) return program;
  const log = gl.getShaderInfoLog(shaders[1]) || gl.getProgramInfoLog(program);
  throw new Problem("The graphics driver refused the shader", log);
}

export class TreeSource {
  frameSeconds = 0.02;
  passSeconds = Infinity;
  minPixels = 9000;
  maxPixels = Infinity;
  #gl;
  #tree;
  #layout;
  #programs = new Map();

  /** Keeps none of the tree's large arrays. */
  constructor(gl, { columns, child, codebook, panorama, ...rest }, layout) {
    this.#gl = gl;
    this.#tree = { ...rest, codebookRows: codebook?.rows, sphere: panorama?.sphere };
    this.#layout = layout;
  }

  get pixelRatio() {
    return Math.min(devicePixelRatio, 2);
  }

  draw(camera, look) {
    const gl = this.#gl;
    const [width, height] = camera.size;
    if (gl.canvas.width !== width || gl.canvas.height !== height) {
      Object.assign(gl.canvas, { width, height });
    }
    const isNew = !this.#programs.has(look.mode);
    if (isNew) this.#programs.set(look.mode, this.#programFor(look.mode));
    this.#setUniforms(this.#programs.get(look.mode), camera, look);
    if (isNew) this.#march(1, 1); // drivers finish compiling at the first draw: do not time that
    const start = performance.now();
    this.#march(width, height);
    if (gl.isContextLost()) throw new DOMException("The context was lost", "AbortError");
    return { image: gl.canvas, seconds: (performance.now() - start) / 1000 };
  }

  dispose() {
    releaseContext(this.#gl);
  }

  #march(width, height) {
    const gl = this.#gl;
    gl.viewport(0, 0, width, height);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4)); // waits for the GPU
  }

  #programFor(mode) {
    const gl = this.#gl;
    const program = compile(gl, fragmentSource(this.#tree, this.#layout, mode));
    gl.useProgram(program);
    this.#layout.samplers.forEach((name, unit) => {
      gl.uniform1i(gl.getUniformLocation(program, name), unit);
    });
    return program;
  }

  #setUniforms(program, { eye, axes, size, focal, centre }, look) {
    const gl = this.#gl;
    const tree = this.#tree;
    const at = (name) => gl.getUniformLocation(program, name);
    const toCube = (point) => add(multiply(point, tree.scale), tree.offset);
    const [cropLow, cropHigh] = look.crop?.map(toCube) ?? [[0, 0, 0], [1, 1, 1]];
    gl.useProgram(program);
    gl.uniformMatrix3fv(at("axes"), false, axes.flat());
    gl.uniform2f(at("centre"), centre[0], size[1] - centre[1]);
    gl.uniform1f(at("focal"), focal);
    gl.uniform3fv(at("scale"), tree.scale);
    gl.uniform3fv(at("eye"), toCube(eye));
    gl.uniform3fv(at("cropLow"), cropLow);
    gl.uniform3fv(at("cropHigh"), cropHigh);
    gl.uniform3fv(at("background"), look.background);
    gl.uniform2fv(at("depthRange"), look.depthRange);
    if (tree.sphere) {
      gl.uniform1i(at("showsPanorama"), look.panorama);
      gl.uniform3fv(at("eyeInSphere"), scale(subtract(eye, tree.sphere), 1 / tree.sphere[3]));
    }
  }
}
