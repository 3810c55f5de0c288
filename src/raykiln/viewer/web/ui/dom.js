// Small helpers for the page. Text only ever reaches it through textContent.

export const element = (id) => document.getElementById(id);
export const all = (selector) => [...document.querySelectorAll(selector)];

/** Whether this is the page that is one file, which is made for people who do not use raykiln. */
export const isVisitor = () => document.body.classList.contains("visitor");

export function setText(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

export const onClick = (id, listener) => element(id).addEventListener("click", listener);
export const onInput = (input, listener) => input.addEventListener("input", () => listener(input));
export const setPressed = (button, pressed) => button.setAttribute("aria-pressed", pressed);

export function saveFile(blob, name) {
  const link = Object.assign(document.createElement("a"), { download: name });
  link.href = URL.createObjectURL(blob);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const nextFrame = () => new Promise(requestAnimationFrame);

/** A function that starts calling `advance(seconds)` at every frame, for as long as `isOn()`. */
export function animation(isOn, advance) {
  const LONGEST_FRAME_SECONDS = 0.25;
  let isRunning = false;
  return async () => {
    if (isRunning) return;
    isRunning = true;
    let before = await nextFrame();
    for (let now = await nextFrame(); isOn(); now = await nextFrame()) {
      advance(Math.min((now - before) / 1000, LONGEST_FRAME_SECONDS));
      before = now;
    }
    isRunning = false;
  };
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
export const formatCount = (count) => compact.format(count);

export function formatBytes(bytes) {
  const [unit, size] = bytes >= 1e9 ? ["GB", 1e9] : bytes >= 1e6 ? ["MB", 1e6] : ["kB", 1e3];
  return `${Number((bytes / size).toPrecision(3))} ${unit}`;
}

/** Clear a canvas at the screen's resolution, and give a context that draws in CSS pixels. */
export function clearedContext(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.lineJoin = context.lineCap = "round";
  return context;
}
