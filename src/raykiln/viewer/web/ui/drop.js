// Opening a local file or folder, by dropping it on the page or by choosing it.

import { SUFFIXES, suffixOf } from "../open.js";
import { META } from "../splats/formats/sog.js";
import { all, element } from "./dom.js";

const folderOf = (name, files) => ({ name, files, size: files.reduce((total, { size }) => total + size, 0) });

/** The first scene among some files. The loose files of a SOG count as its folder. */
function pick(files) {
  const scene = files.find(({ name }) => SUFFIXES.includes(suffixOf(name)));
  return scene ?? (files.some(({ name }) => name === META) ? folderOf(META, files) : files[0]);
}

async function readFolder(folder) {
  const entries = await new Promise((resolve, reject) => folder.createReader().readEntries(resolve, reject));
  const fileOf = (entry) => new Promise((resolve, reject) => entry.file(resolve, reject));
  return folderOf(folder.name, await Promise.all(entries.filter(({ isFile }) => isFile).map(fileOf)));
}

/** `open` is given a File or a folder {name, files, size}, or the promise of one. */
export function attachDrop(open) {
  const veil = element("drop");
  addEventListener("dragover", (event) => {
    event.preventDefault();
    veil.hidden = !event.dataTransfer.types.includes("Files");
  });
  veil.addEventListener("dragleave", () => (veil.hidden = true));
  addEventListener("drop", (event) => {
    event.preventDefault();
    veil.hidden = true;
    const { files, items } = event.dataTransfer;
    if (!files.length) return;
    const entry = items[0].webkitGetAsEntry();
    open(files.length === 1 && entry?.isDirectory ? readFolder(entry) : pick([...files]));
  });

  const chooser = element("file");
  chooser.addEventListener("change", () => {
    if (chooser.files.length) open(pick([...chooser.files]));
    chooser.value = "";
  });
  for (const button of all(".open-file")) button.addEventListener("click", () => chooser.click());
}
