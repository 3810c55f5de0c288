// Pictures of a tree, marched by the GPU. See painter.js for what a source is.

import { unitCubeOf } from "../crop.js";
import { COVERING_TRIANGLE } from "../glsl.js";
import { add, dot, multiply, scale, subtract } from "../vector.js";
import { compile, finish, releaseContext, resize } from "../webgl.js";
import { toLocal } from "./ndc.js";
import { fragmentSource } from "./shader.js";

export class TreeSource {
  frameSeconds = 0.02;
  passSeconds = Infinity;
  passGrowth = 6;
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
    resize(gl, camera.size);
    const isNew = !this.#programs.has(look.mode);
    if (isNew) this.#programs.set(look.mode, this.#programFor(look.mode));
    this.#setUniforms(this.#programs.get(look.mode), camera, look);
    if (isNew) this.#march(1, 1); // drivers finish compiling at the first draw: do not time that
    const start = performance.now();
    this.#march(...camera.size);
    return { image: gl.canvas, seconds: (performance.now() - start) / 1000 };
  }

  dispose() {
    releaseContext(this.#gl);
  }

  #march(width, height) {
    const gl = this.#gl;
    gl.viewport(0, 0, width, height);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    finish(gl);
  }

  #programFor(mode) {
    const fragment = fragmentSource(this.#tree, this.#layout, mode);
    return compile(this.#gl, COVERING_TRIANGLE, fragment, this.#layout.samplers);
  }

  #setUniforms(program, { eye, axes, size, focal, centre }, look) {
    const gl = this.#gl;
    const tree = this.#tree;
    const at = (name) => gl.getUniformLocation(program, name);
    const toCube = (point) => add(multiply(point, tree.scale), tree.offset);
    gl.useProgram(program);
    gl.uniformMatrix3fv(at("axes"), false, axes.flat());
    gl.uniform2f(at("centre"), centre[0], size[1] - centre[1]);
    gl.uniform1f(at("focal"), focal);
    gl.uniform3fv(at("scale"), tree.scale);
    gl.uniform3fv(at("eye"), tree.ndc ? toLocal(eye, tree.ndc) : toCube(eye));
    if (tree.ndc) {
      gl.uniformMatrix3fv(at("localFromWorld"), true, tree.ndc.axes.flat());
      gl.uniform2fv(at("gains"), tree.ndc.gains);
      gl.uniform1f(at("near"), tree.ndc.near);
      gl.uniform3fv(at("offset"), tree.offset);
    }
    gl.uniform1i(at("isCropped"), Boolean(look.crop));
    const crop = unitCubeOf(look.crop);
    gl.uniformMatrix3fv(at("cropFromWorld"), true, crop.rows.flat());
    gl.uniform3fv(at("eyeInCrop"), add(crop.rows.map((row) => dot(row, eye)), crop.offset));
    gl.uniform3fv(at("background"), look.background);
    gl.uniform2fv(at("depthRange"), look.depthRange);
    if (tree.sphere) {
      gl.uniform1i(at("showsPanorama"), look.panorama);
      gl.uniform3fv(at("eyeInSphere"), scale(subtract(eye, tree.sphere), 1 / tree.sphere[3]));
    }
  }
}
