"""How long `build` takes from bare photos to a page, and how large the page is.

python benchmarks/build.py DATA_FOLDER [--scenes fox banana] [--qualities draft] [--keep FOLDER]

Run it once beforehand on anything, so that the kernels are compiled. With --keep, the pages and the
videos stay there to be looked at.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from measure import raykiln, row

FOX_SECONDS = {"draft": 75, "good": 180}
SMALL_SUBJECTS = ("banana", "beer")


def bare_photos(data, scratch):
    """A folder of the scene's photos, without any poses that came with them."""
    images = data / "images" if (data / "images").is_dir() else data
    photos = scratch / "photos" / data.name
    if not photos.exists():
        shutil.copytree(images, photos)
    return photos


def box_over_subject(run):
    """The most by which a side of the box exceeds that of the solid splats standing in it."""
    from raykiln.api.load import load_model
    from raykiln.splats.cleaning import of_subject

    model = load_model(run)
    subject = model.scene_info.subject
    if subject is None:
        return np.inf
    splats = model.scene.splats
    solid = of_subject(splats, subject) & (splats.opacity_logits > 0)
    along_axes = splats.means[solid].numpy() @ np.array(subject.axes).T
    low, high = np.quantile(along_axes, (0.005, 0.995), axis=0)
    return float(np.max(subject.size / (high - low)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scenes", nargs="+", default=["fox"])
    parser.add_argument("--qualities", nargs="+", default=["draft", "good"])
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.scenes:
            photos = bare_photos(arguments.data / name, Path(scratch))
            for quality in arguments.qualities:
                out = (arguments.keep or Path(scratch)) / f"{name}-{quality}"
                if out.exists():
                    parser.error(f"{out} exists, so the build would resume and not be timed")
                report = raykiln("build", photos, "--out", out, "--quality", quality)
                label = f"{name}, {quality}"
                limit = FOX_SECONDS.get(quality) if name == "fox" else None
                row(f"{label}: photos to all the files", report["wall_seconds"], "s", at_most=limit)
                megabytes = Path(report["page"]).stat().st_size / 1e6
                row(f"{label}: page", megabytes, "MB", at_most=None if quality == "best" else 10)
                row(f"{label}: photos placed, of {report['total']}", report["registered"], "")
                row(f"{label}: held out, half-way", report["psnr"], "dB")
                row(f"{label}: peak memory", report["peak_gb"], "GB")
                if name in SMALL_SUBJECTS:
                    ratio = box_over_subject(report["run"])
                    row(f"{label}: box over subject", ratio, "times", at_most=1.5)


if __name__ == "__main__":
    main()
