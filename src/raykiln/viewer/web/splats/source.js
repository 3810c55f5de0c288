// Pictures of splats, sorted by a worker and blended by the GPU. See painter.js for what a source is.

import { unitCubeOf } from "../crop.js";
import { COVERING_TRIANGLE } from "../glsl.js";
import { add, clamp, dot, range, scale } from "../vector.js";
import { addTexture, checkMemory, compile, finish, releaseContext, resize } from "../webgl.js";
import { SPLATS_PER_INSTANCE, compositeSource, splatFragmentSource, splatVertexSource } from "./shader.js";
import { Sorter } from "./sorter.js";
import { textureSize } from "./table.js";

const SAMPLERS = ["geometry", "harmonics", "order", "blended"];
const RECTANGLE = [0, 1, 2, 2, 1, 3];
const TANGENT_MARGIN = 1.3;

/**
 * Fewer pixels save a slow device little, unless it also draws fewer splats. So a reduced picture
 * keeps only some of those under this size, in pixels. A device that can afford many is spared it.
 */
const thinningFor = ([width, height]) => clamp(0.5 * Math.log2(400_000 / (width * height)), 0, 1.5);

export class SplatSource {
  frameSeconds = 0.025;
  passSeconds = Infinity;
  passGrowth = Infinity;
  minPixels = 40_000;
  maxPixels = Infinity;
  #gl;
  #settings;
  #sorter;
  #orderWidth;
  #blendFormat;
  #framebuffer;
  #programs = new Map();

  /** `settings` is {fileFromModel, antialiased, near}. Keeps none of the table's arrays. */
  constructor(gl, table, settings) {
    this.#gl = gl;
    this.#settings = { ...settings, terms: table.terms };
    [table.geometry, table.harmonics].forEach(({ size, buffer }, unit) => {
      addTexture(gl, unit, gl.TEXTURE_2D);
      const encoding = [gl.RGBA_INTEGER, gl.UNSIGNED_INT];
      gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32UI, ...size, 0, ...encoding, new Uint32Array(buffer));
    });
    const [width, height] = textureSize(gl, table.count);
    addTexture(gl, SAMPLERS.indexOf("order"), gl.TEXTURE_2D);
    gl.texStorage2D(gl.TEXTURE_2D, 1, gl.R32UI, width, height);
    checkMemory(gl);
    this.#orderWidth = width;
    this.#sorter = new Sorter(table.spheres.subarray(0, 4 * table.count), width * height);

    // An instance of many rectangles, because drivers are slow at many small instances.
    const corners = range(SPLATS_PER_INSTANCE).flatMap((at) => RECTANGLE.map((each) => 4 * at + each));
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, Uint16Array.from(corners), gl.STATIC_DRAW);
    this.#prepareBlending();
  }

  get pixelRatio() {
    return Math.min(devicePixelRatio, 2);
  }

  async draw(camera, look, { isReduced }) {
    const gl = this.#gl;
    const view = this.#viewOf(camera, look, isReduced);
    const sorted = await this.#sorter.sort(view);
    if (resize(gl, camera.size)) this.#resizeTarget();
    if (!this.#programs.has(look.mode)) {
      this.#programs.set(look.mode, this.#programsFor(look.mode));
      // Drivers finish compiling at the first draw, which should not be timed.
      this.#render(view, look, { ...sorted, count: Math.min(sorted.count, 1) });
    }
    const start = performance.now();
    this.#render(view, look, sorted);
    return { image: gl.canvas, seconds: (performance.now() - start) / 1000 };
  }

  dispose() {
    this.#sorter.dispose();
    releaseContext(this.#gl);
  }

  /** Eight bits lose faint splats and colours over 1, so blend in half floats where that works. */
  #prepareBlending() {
    const gl = this.#gl;
    const hasFloats = ["float", "half_float"].some((kind) => gl.getExtension(`EXT_color_buffer_${kind}`));
    this.#blendFormat = hasFloats ? [gl.RGBA16F, gl.HALF_FLOAT] : [gl.RGBA8, gl.UNSIGNED_BYTE];
    const texture = addTexture(gl, SAMPLERS.indexOf("blended"), gl.TEXTURE_2D);
    this.#resizeTarget();
    this.#framebuffer = gl.createFramebuffer();
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.#framebuffer);
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
    gl.enable(gl.BLEND);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
  }

  #resizeTarget() {
    const gl = this.#gl;
    const [format, type] = this.#blendFormat;
    gl.activeTexture(gl.TEXTURE0 + SAMPLERS.indexOf("blended"));
    gl.texImage2D(gl.TEXTURE_2D, 0, format, gl.canvas.width, gl.canvas.height, 0, gl.RGBA, type, null);
  }

  #programsFor(mode) {
    const vertex = splatVertexSource(this.#settings.terms, mode);
    return {
      splats: compile(this.#gl, vertex, splatFragmentSource(mode), SAMPLERS),
      composite: compile(this.#gl, COVERING_TRIANGLE, compositeSource(mode), SAMPLERS),
    };
  }

  /** The camera and the crop in the file's coordinates, so that no splat needs to be moved. */
  #viewOf(camera, { crop }, isReduced) {
    const { fileFromModel, near } = this.#settings;
    const rows = fileFromModel.slice(0, 3);
    const turn = (direction) => rows.map((row) => dot(row, direction));
    const origin = rows.map((row) => row[3]);
    const eye = add(turn(camera.eye), origin);
    const axes = camera.axes.map(turn);
    const cube = unitCubeOf(crop);
    const cropRow = (row, index) => [...turn(row), cube.offset[index] - dot(turn(row), origin)];
    return {
      ...camera,
      eye,
      axes,
      near,
      cameraFromFile: Float64Array.from(axes.flatMap((axis) => [...axis, -dot(axis, eye)])),
      crop: crop && Float64Array.from(cube.rows.flatMap(cropRow)),
      tangentLimit: scale(camera.wholeSize, TANGENT_MARGIN / 2 / camera.focal),
      thinning: isReduced ? thinningFor(camera.wholeSize) : 0,
    };
  }

  #render(view, look, { order, count }) {
    const gl = this.#gl;
    const { splats, composite } = this.#programs.get(look.mode);
    const rows = Math.ceil(count / this.#orderWidth);
    gl.activeTexture(gl.TEXTURE0 + SAMPLERS.indexOf("order"));
    gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, this.#orderWidth, rows, gl.RED_INTEGER, gl.UNSIGNED_INT, order);

    const at = (name) => gl.getUniformLocation(splats, name);
    gl.useProgram(splats);
    gl.uniform1i(at("count"), count);
    gl.uniform3fv(at("eye"), view.eye);
    gl.uniformMatrix3fv(at("cameraFromFile"), true, view.axes.flat());
    gl.uniform1f(at("focal"), view.focal);
    gl.uniform2f(at("centre"), view.centre[0], view.size[1] - view.centre[1]);
    gl.uniform2fv(at("size"), view.size);
    gl.uniform2fv(at("tangentLimit"), view.tangentLimit);
    gl.uniform1f(at("thinning"), view.thinning);
    gl.uniform1i(at("antialiased"), this.#settings.antialiased);
    gl.uniform2fv(at("depthRange"), look.depthRange);
    gl.viewport(0, 0, ...view.size);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.#framebuffer);
    gl.clear(gl.COLOR_BUFFER_BIT);
    const corners = RECTANGLE.length * Math.min(count, SPLATS_PER_INSTANCE);
    const instances = Math.ceil(count / SPLATS_PER_INSTANCE);
    gl.drawElementsInstanced(gl.TRIANGLES, corners, gl.UNSIGNED_SHORT, 0, instances);

    gl.useProgram(composite);
    gl.uniform3fv(gl.getUniformLocation(composite, "background"), look.background);
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    finish(gl);
  }
}
