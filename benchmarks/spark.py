"""Our splat files as another viewer, Spark, draws them in Chromium, against our own pictures.

npm install --prefix DIR @sparkjsdev/spark three
python benchmarks/spark.py SPLATS DIR [--formats .ply .spz] [--sheet FILE.png]

Spark's camera looks at the origin with +y up, and ours at the subject with the scene's up. The
pictures can therefore agree only if the file is upright and centred. Ours are of SPLATS itself, so
what an export drops and rounds counts against it.
"""

import argparse
import functools
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from browsing import decode, new_browser
from measure import row
from PIL import Image

import raykiln
from raykiln.api.crop import with_subject
from raykiln.api.load import load_model
from raykiln.evaluation.metrics import psnr
from raykiln.splats.formats.record import upright_from_model

FORMATS = ".ply", ".compressed.ply", ".spz", ".sog"
FOV_DEGREES = 40


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def served(folder: Path) -> Iterator[str]:
    handler = functools.partial(QuietHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def our_pictures(model: Path, count: int, side: int) -> tuple[list[np.ndarray], list[list[float]]]:
    """From the places of some photos. Also gives those places in an upright world."""
    renderer = load_model(model)
    scene_info = with_subject(renderer)
    from_model = upright_from_model(scene_info, (0, 1, 0))
    centre = np.linalg.inv(from_model)[:3, 3]
    up = scene_info.subject.axes[2] if scene_info.subject else scene_info.up
    photos = scene_info.cameras[:: max(len(scene_info.cameras) // count, 1)][:count]
    pictures = []
    for photo in photos:
        camera = raykiln.Camera.looking_at(photo.position, centre, up, (side, side), FOV_DEGREES)
        pictures.append(renderer.render(camera).to_uint8())
    return pictures, [(from_model @ [*photo.position, 1])[:3].tolist() for photo in photos]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="a splat run")
    parser.add_argument("npm", type=Path, help="the folder that holds node_modules")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--views", type=int, default=3)
    parser.add_argument("--side", type=int, default=600)
    parser.add_argument("--sheet", type=Path, help="saves our pictures, and then each format's")
    options = parser.parse_args()

    ours, eyes = our_pictures(options.model, options.views, options.side)
    columns = [ours]
    with tempfile.TemporaryDirectory() as scratch, served(Path(scratch)) as url:
        Path(scratch, "node_modules").symlink_to(options.npm.absolute() / "node_modules")
        shutil.copy(Path(__file__).with_suffix(".html"), Path(scratch, "index.html"))
        for suffix in options.formats:
            raykiln.export(options.model, Path(scratch, "scene" + suffix))
        with new_browser((options.side, options.side)) as page:
            for suffix in options.formats:
                page.goto(url)
                file = {"url": f"{url}scene{suffix}", "isYDown": suffix != ".spz"}
                views = {"eyes": eyes, "side": options.side, "fov": FOV_DEGREES}
                theirs = [decode(png) for png in page.evaluate("job => draw(job)", file | views)]
                worst = min(map(psnr, theirs, ours))
                row(f"{suffix} in Spark, worst of {len(ours)} views", worst, "dB", at_least=30)
                columns.append(theirs)
    if options.sheet:
        Image.fromarray(np.hstack([np.vstack(column) for column in columns])).save(options.sheet)


if __name__ == "__main__":
    main()
