"""The viewer's page, driven as a user would."""

import base64
import functools
import io
import math
import threading
import time
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from PIL import Image

from raykiln.geometry.camera import Camera

SMALL = (72, 56)
"""Quick to render in software, and too small for the toolbar."""
ROOMY = (340, 400)
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu-rasterization",  # with no GPU, it only makes the controls slow to draw
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
EYE = (2.6, -1.9, 1.4)
TARGET = (0.1, 0.0, -0.1)
UP = (0, 0, 1)
FOV = 40

_QUICK_TIMERS = """const realTimeout = setTimeout;
setTimeout = (call, milliseconds) => realTimeout(call, milliseconds / 10);
window.realTimeout = realTimeout;
"""
_SETTLE = """() => new Promise((done) => {
  const { dataset } = document.body;
  const check = () => ["still", "problem"].includes(dataset.state) && done(dataset.state);
  new MutationObserver(check).observe(document.body, { attributes: true });
  realTimeout(() => done(dataset.state), 40000);
  check();
})"""
_REPLACE = """() => {
  const [owner, name] = [%s, "%s"];
  const real = owner[name];
  const set = (value) => void Object.defineProperty(owner, name, { value, configurable: true });
  window.restore = () => set(real);
  set(%s);
}"""
_DROP = """([name, content]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], name));
  document.body.dataset.state = "loading";
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def address(eye=EYE, target=TARGET, up=UP, fov=FOV):
    fields = {"eye": eye, "target": target, "up": up, "fov": [fov]}
    return "#" + "&".join(f"{key}={','.join(map(str, value))}" for key, value in fields.items())


def camera(size=SMALL, eye=EYE, target=TARGET, up=UP, fov=FOV):
    """The camera that an address means. There, `fov` spans the shorter side."""
    across = 2 * math.atan(math.tan(math.radians(fov) / 2) * size[0] / min(size))
    return Camera.looking_at(eye, target, up, size, math.degrees(across))


def decibels(picture, expected):
    error = np.mean((picture.astype(float) - expected) ** 2)
    return 10 * math.log10(255**2 / max(error, 1e-6))


def decode(png):
    return np.array(Image.open(io.BytesIO(png)).convert("RGB"))


@contextmanager
def file_server(folder, handler=SimpleHTTPRequestHandler):
    """Serves a folder as any web server would. Yields the URL."""
    files = functools.partial(handler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


class Page:
    def __init__(self, profile, url, size, script=""):
        self.tab = profile.new_page()
        self.tab.set_viewport_size({"width": size[0], "height": size[1]})
        self.tab.set_default_timeout(40_000)
        self.complaints = []
        own = url.partition("#")[0], "blob:", "data:"
        self.tab.on("pageerror", lambda error: self.complaints.append(str(error)))
        self.tab.on("console", lambda m: m.type == "error" and self.complaints.append(m.text))
        self.tab.on("request", lambda r: r.url.startswith(own) or self.complaints.append(r.url))
        self.tab.add_init_script(_QUICK_TIMERS + script)
        self.tab.goto(url)

    def resize(self, size):
        self.tab.set_viewport_size({"width": size[0], "height": size[1]})
        self.tab.evaluate("new Promise(requestAnimationFrame)")
        return self

    @contextmanager
    def sized(self, size):
        try:
            yield self.resize(size).still()
        finally:
            self.resize(SMALL).still()

    @contextmanager
    def replacing(self, owner, name, value):
        """Replace a property in the page for a while. In `value`, the former one is `real`."""
        self.tab.evaluate(_REPLACE % (owner, name, value))
        try:
            yield self
        finally:
            self.tab.evaluate("restore()")

    def with_a_slow_gpu(self):
        return self.replacing("performance", "now", "((now) => () => (now += 500))(0)")

    def _settle(self):
        return self.tab.evaluate(_SETTLE)

    def still(self):
        assert self._settle() == "still", self.text("problem")
        return self

    def problem(self):
        self.tab.wait_for_selector("[data-state=problem] #problem")
        return self.text("problem")

    def text(self, element):
        return self.tab.inner_text(f"#{element}")

    def picture(self):
        url = self.still().tab.eval_on_selector("#picture", "canvas => canvas.toDataURL()")
        return decode(base64.b64decode(url.partition(",")[2]))

    def go(self, **orbit):
        return self.visit_hash(address(**orbit))

    def visit_hash(self, fragment):
        change = """hash => new Promise((done) => {
          addEventListener("hashchange", () => done(), { once: true });
          location.hash = `${hash}&${Math.random()}`;
        })"""
        self.tab.evaluate(change, fragment)
        return self

    def address_fields(self):
        """What the address says, once it has caught up."""
        self.tab.evaluate("new Promise((done) => setTimeout(done, 300))")
        return dict(parse_qsl(urlsplit(self.tab.evaluate("location.href")).fragment))

    def orbit(self):
        fields = self.address_fields()
        orbit = {key: np.array(fields[key].split(","), float) for key in ("eye", "target", "up")}
        return {**orbit, "fov": float(fields["fov"])}

    def drag(self, by, button="left"):
        self.tab.mouse.move(30, 25)
        self.tab.mouse.down(button=button)
        self.tab.mouse.move(30 + by[0], 25 + by[1], steps=2)
        self.tab.mouse.up(button=button)
        return self

    def touch(self, *moments):
        """Each moment lists where the fingers are, and comes 20 ms after the one before."""
        session = self.tab.context.new_cdp_session(self.tab)
        kinds = ["touchStart", *["touchMove"] * (len(moments) - 1), "touchEnd"]
        start = time.time()
        for number, (kind, fingers) in enumerate(zip(kinds, [*moments, []], strict=True)):
            points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(fingers)]
            event = {"type": kind, "touchPoints": points, "timestamp": start + 0.02 * number}
            session.send("Input.dispatchTouchEvent", event)
            self.tab.evaluate("new Promise(requestAnimationFrame)")  # or moves would be merged
        return self

    def drop(self, path, name=None):
        self.tab.evaluate(_DROP, [name or path.name, base64.b64encode(path.read_bytes()).decode()])
        return self

    def choose(self, *paths):
        """Open files through the file dialogue, which is quicker than a drop for large ones."""
        self.tab.evaluate("document.body.dataset.state = 'loading'")
        self.tab.set_input_files("#file", paths)
        return self.still()

    def show(self, path, **orbit):
        """Open a file, whatever was done to the page before."""
        return self.drop(path).still().press("[data-mode=colour]").go(**orbit)

    def close_unreachable(self):
        """Close a page whose server has left, and forgive it the requests that failed."""
        self.tab.close()
        self.complaints = [each for each in self.complaints if "net::ERR_" not in each]

    def press(self, selector):
        """Click a control, even one that this page is too small to show."""
        self.tab.dispatch_event(selector, "click")
        return self

    def slide(self, label, value):
        slide = "(input, value) => { input.value = value; input.dispatchEvent(new Event('input')) }"
        self.tab.eval_on_selector(f"[aria-label='{label}']", slide, value)
        return self

    def download(self, selector, folder):
        with self.tab.expect_download() as started:
            self.press(selector)
        started.value.save_as(path := folder / started.value.suggested_filename)
        return path
