// SOG, PlayCanvas's format: meta.json and lossless WebP pictures, in which a pixel is a splat.

import { allocate, requireRoom } from "../../memory.js";
import { Damaged } from "../../problem.js";
import { listMembers, readMember } from "../../zip.js";
import { Y_DOWN, checkCount, setRotation } from "./common.js";

export const META = "meta.json";
const CODEBOOK_LENGTH = 256;

/** A function from a name to a Blob, for a ZIP archive or for a dropped folder. */
async function openParts(file) {
  const members = file.files ?? (await listMembers(file, "a ZIP archive"));
  return async (name) => {
    const member = members.find((each) => each.name.split("/").at(-1) === name);
    if (!member) throw new Damaged(`It has no ${name}.`);
    if (member instanceof Blob) return member;
    requireRoom(member.size);
    const bytes = allocate(member.size);
    await readMember(file, member, bytes, () => {}).catch(() => {
      throw new Damaged(`Its ${name} is damaged.`);
    });
    return new Blob([bytes]);
  };
}

async function readMeta(blob) {
  let meta = null;
  try {
    meta = JSON.parse(await blob.text());
  } catch {
    throw new Damaged(`Its ${META} is not valid JSON.`);
  }
  if (meta?.version !== 2) throw new Damaged("It is not SOG version 2, the one that can be read.");
  checkCount(meta.count);
  const isList = (values, length) => Array.isArray(values) && values.length === length;
  const books = [meta.scales, meta.sh0, ...(meta.shN ? [meta.shN] : [])];
  const isWhole = isList(meta.means?.mins, 3) && isList(meta.means.maxs, 3) &&
    isList(meta.means.files, 2) && isList(meta.quats?.files, 1) &&
    books.every((book) => isList(book?.codebook, CODEBOOK_LENGTH) && book.files?.length) &&
    (!meta.shN || ([1, 2, 3].includes(meta.shN.bands) && isList(meta.shN.files, 2)));
  if (!isWhole) throw new Damaged(`Its ${META} lacks a range, a codebook or a file's name.`);
  return meta;
}

/** RGBA bytes. They come through WebGL, since a 2D canvas would multiply colours by alpha. */
async function decodePicture(gl, blob, name) {
  const asStored = { premultiplyAlpha: "none", colorSpaceConversion: "none" };
  const bitmap = await createImageBitmap(blob, asStored).catch(() => {
    throw new Damaged(`Its ${name} is damaged.`);
  });
  const texture = gl.createTexture();
  const framebuffer = gl.createFramebuffer();
  const pixels = allocate(4 * bitmap.width * bitmap.height);
  gl.bindTexture(gl.TEXTURE_2D, texture);
  gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE, bitmap);
  gl.bindFramebuffer(gl.FRAMEBUFFER, framebuffer);
  gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
  gl.readPixels(0, 0, bitmap.width, bitmap.height, gl.RGBA, gl.UNSIGNED_BYTE, pixels);
  gl.deleteFramebuffer(framebuffer);
  gl.deleteTexture(texture);
  bitmap.close();
  return pixels;
}

const rotationPart = (byte) => (byte / 255 - 0.5) * Math.SQRT2;

export async function readSog(file, gl) {
  const part = await openParts(file);
  const meta = await readMeta(await part(META));
  const { count, means, shN } = meta;

  async function picture(name, pixelsNeeded = count) {
    const pixels = await decodePicture(gl, await part(name), name);
    if (pixels.length >= 4 * pixelsNeeded) return pixels;
    throw new Damaged(`Its ${name} has fewer pixels than it has splats.`);
  }
  const names = [...means.files, meta.scales.files[0], meta.quats.files[0], meta.sh0.files[0]];
  const [[low, high, scales, rotations, colours], centroids, labels] = await Promise.all([
    Promise.all(names.map((name) => picture(name))),
    shN && picture(shN.files[0], 0),
    shN && picture(shN.files[1]),
  ]);
  const [scaleBook, colourBook, harmonicBook] = [meta.scales, meta.sh0, shN]
    .map((book) => Float32Array.from(book?.codebook ?? []));
  const terms = shN ? (shN.bands + 1) ** 2 : 1;

  function read(index, splat) {
    const at = 4 * index;
    for (let axis = 0; axis < 3; axis++) {
      const amount = (low[at + axis] + 256 * high[at + axis]) / 65535;
      const logged = means.mins[axis] + amount * (means.maxs[axis] - means.mins[axis]);
      splat.mean[axis] = Math.sign(logged) * Math.expm1(Math.abs(logged));
      splat.logScale[axis] = scaleBook[scales[at + axis]];
      splat.sh[axis] = colourBook[colours[at + axis]];
    }
    splat.opacity = colours[at + 3] / 255;
    const first = rotationPart(rotations[at]);
    const second = rotationPart(rotations[at + 1]);
    const third = rotationPart(rotations[at + 2]);
    setRotation(splat.rotation, rotations[at + 3] & 3, first, second, third);
    if (!shN) return;
    const centroid = (labels[at] + 256 * labels[at + 1]) * (terms - 1);
    for (let term = 1; term < terms; term++) {
      for (let channel = 0; channel < 3; channel++) {
        splat.sh[3 * term + channel] = harmonicBook[centroids[4 * (centroid + term - 1) + channel]];
      }
    }
  }
  const record = meta.raykiln ? JSON.stringify(meta.raykiln) : null;
  return { count, terms, antialiased: meta.model === "antialiased", record, up: Y_DOWN, read };
}
