// What drawing octrees and drawing splats have in common.

import { Problem, TooLarge } from "./problem.js";

export function createContext() {
  const gl = document.createElement("canvas").getContext("webgl2", {
    antialias: false,
    depth: false,
    powerPreference: "high-performance",
    preserveDrawingBuffer: true,
  });
  if (gl) return gl;
  const remedy = "Turn on hardware acceleration in the browser's settings, " +
    "or use a current Chrome, Edge, Firefox or Safari.";
  throw new Problem("This browser has no WebGL2", remedy)
    .forVisitors("This browser cannot show 3D scenes", remedy);
}

export const releaseContext = (gl) => gl.getExtension("WEBGL_lose_context")?.loseContext();

/** `samplers` names the texture of each unit. */
export function compile(gl, vertexSource, fragmentSource, samplers) {
  const program = gl.createProgram();
  const sources = [[gl.VERTEX_SHADER, vertexSource], [gl.FRAGMENT_SHADER, fragmentSource]];
  const shaders = sources.map(([kind, source]) => {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
    return shader;
  });
  gl.linkProgram(program);
  if (!gl.getProgramParameter(program, gl.LINK_STATUS) && !gl.isContextLost()) {
    const log = shaders.map((shader) => gl.getShaderInfoLog(shader)).join("");
    throw new Problem("The graphics driver refused the shader", log || gl.getProgramInfoLog(program))
      .forVisitors("This device cannot draw the scene", "Try another browser or another device.");
  }
  gl.useProgram(program);
  samplers.forEach((name, unit) => gl.uniform1i(gl.getUniformLocation(program, name), unit));
  return program;
}

/** A new texture, which stays bound to its unit. */
export function addTexture(gl, unit, target, filter = gl.NEAREST) {
  const texture = gl.createTexture();
  gl.activeTexture(gl.TEXTURE0 + unit);
  gl.bindTexture(target, texture);
  gl.texParameteri(target, gl.TEXTURE_MIN_FILTER, filter);
  gl.texParameteri(target, gl.TEXTURE_MAG_FILTER, filter);
  return texture;
}

export function checkMemory(gl) {
  if (gl.getError() !== gl.NO_ERROR) throw new TooLarge("The graphics card has too little memory for it.");
}

/** Gives whether the size changed. Setting the same size again would be slow. */
export function resize({ canvas }, [width, height]) {
  if (canvas.width === width && canvas.height === height) return false;
  Object.assign(canvas, { width, height });
  return true;
}

/** Waits until the GPU has drawn the picture. */
export function finish(gl) {
  gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));
  if (gl.isContextLost()) throw new DOMException("The context was lost", "AbortError");
}
