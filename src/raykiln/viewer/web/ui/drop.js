// Opening a local file, by dropping it on the page or by choosing it.

import { element } from "./dom.js";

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
    const files = [...event.dataTransfer.files];
    const file = files.find(({ name }) => /\.npz$/i.test(name)) ?? files[0];
    if (file) open(file);
  });

  const chooser = element("file");
  chooser.addEventListener("change", () => {
    if (chooser.files.length) open(chooser.files[0]);
    chooser.value = "";
  });
  for (const button of document.querySelectorAll(".open-file")) {
    button.addEventListener("click", () => chooser.click());
  }
}
