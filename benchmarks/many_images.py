"""Training on 2,000 distinct 800×800 RGBA images (5 GB) with --memory 1GB. Linux only.

python benchmarks/many_images.py DATA_ROOT/lego [--images 2000] [--memory 1GB] [--seconds 30]

Each image is one of the scene's, shifted by its own few pixels, with a principal point to match.
The cache is evicted from the page cache ten times a second, so every block comes from the disk.
Needs about 6 GB free in the temporary folder, which must be on a disk.
"""

import argparse
import json
import math
import os
import tempfile
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from measure import raykiln, row
from PIL import Image

from raykiln.runtime.cache import cache_folder

SHIFTS_PER_ROW = 5


def write_images(source, folder, count):
    """Gives the frames of a transforms file."""
    transforms = json.loads((source / "transforms_train.json").read_text())
    views = transforms["frames"]

    def write_copies(view):
        image = Image.open(source / f"{views[view]['file_path']}.png").convert("RGBA")
        frames = {}
        width, height = image.size
        focal = width / 2 / math.tan(transforms["camera_angle_x"] / 2)
        for number in range(view, count, len(views)):
            down, right = divmod(number // len(views), SHIFTS_PER_ROW)
            path = folder / f"{number:05}.png"
            image.crop((right, down, right + width, down + height)).save(
                path, compress_level=1, compress_type=zlib.Z_RLE
            )
            lens = {"fl_x": focal, "fl_y": focal, "cx": width / 2 - right, "cy": height / 2 - down}
            frames[number] = views[view] | lens | {"w": width, "h": height, "file_path": str(path)}
        return frames

    folder.mkdir()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        parts = pool.map(write_copies, range(min(len(views), count)))
        frames = {number: frame for part in parts for number, frame in part.items()}
    return [frames[number] for number in range(count)]


class Watcher(threading.Thread):
    """Evicts the pixel cache, and tracks the child's memory that the system cannot reclaim."""

    def __init__(self, cache):
        super().__init__(daemon=True)
        self.cache = cache
        self.peak_gb = 0.0
        self.done = threading.Event()

    def run(self):
        children = Path(f"/proc/self/task/{os.getpid()}/children")
        while not self.done.wait(0.1):
            with suppress(OSError):  # the child has just ended, or the file was just renamed
                for child in children.read_text().split():
                    lines = Path(f"/proc/{child}/status").read_text().splitlines()
                    held = (line for line in lines if line.startswith(("RssAnon", "RssShmem")))
                    kilobytes = sum(int(line.split()[1]) for line in held)
                    self.peak_gb = max(self.peak_gb, kilobytes * 1024 / 1e9)
                for path in self.cache.glob("[!.]*.tiles"):
                    with path.open("rb") as file:
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def train(frames, scratch, name, *flags):
    (data := scratch / name).mkdir()
    (data / "transforms_train.json").write_text(json.dumps({"frames": frames}))
    flags = "--out", data / "run", "--holdout", 0, *flags
    watcher = Watcher(scratch / "cache" / "pixels")
    watcher.start()
    report = raykiln("train", data, *flags, RAYKILN_CACHE=scratch / "cache")
    watcher.done.set()
    # Where /proc does not split memory by kind, all that is resident is counted.
    return report | {"held_gb": watcher.peak_gb or report["peak_gb"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--seconds", type=float, default=30)
    arguments = parser.parse_args()
    count = arguments.images
    timed = "--seconds", arguments.seconds
    limit = "--memory", arguments.memory
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (kernels := cache_folder("kernels")).mkdir(parents=True, exist_ok=True)
        (scratch / "cache").mkdir()
        (scratch / "cache" / "kernels").symlink_to(kernels)
        frames = write_images(arguments.scene, scratch / "images", count)
        usual = train(frames[: count // 20], scratch, "usual", *timed)
        some = train(frames[: count // 4], scratch, "some", "--steps", 1, *limit)
        many = train(frames, scratch, "many", *timed, *limit)

    row(f"start-up, {count // 4} images", some["startup_seconds"], "s")
    row(f"start-up, {count} images", many["startup_seconds"], "s")
    row("  ratio", many["startup_seconds"] / some["startup_seconds"], "times", at_most=4)
    row("peak memory that cannot be reclaimed", many["held_gb"], "GB", at_most=2)
    row(f"samples a second, {count // 20} images in memory", usual["samples_per_second"] / 1e6, "M")
    share = 100 * many["samples_per_second"] / usual["samples_per_second"]
    row(f"  {count} images from the disk, as a share of that", share, "%", at_least=80)


if __name__ == "__main__":
    main()
