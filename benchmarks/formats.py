"""What each splat format weighs and loses, whole and under --max-size.

python benchmarks/formats.py RUN [--max-size 5MB] [--suffixes .spz .sog] [--split val]

RUN is a splat run whose data set is still in place, such as lego after 120 s.
"""

import argparse
import tempfile
from pathlib import Path

from measure import add_split_option, row

import raykiln

MOST_LOSS = 0.7
COMPACT = (".spz", ".sog")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--max-size", default="5MB")
    parser.add_argument(
        "--suffixes", nargs="+", default=[".ply", ".compressed.ply", ".splat", *COMPACT]
    )
    add_split_option(parser)
    arguments = parser.parse_args()
    model = raykiln.load(arguments.run)

    def psnr_of(renderer):
        return raykiln.evaluate(renderer, model.scene_info.data, split=arguments.split).psnr

    whole = psnr_of(model)
    row("the run", whole, "dB")
    with tempfile.TemporaryDirectory() as scratch:
        for suffix in arguments.suffixes:
            # A .splat has no room to say how it was turned, so it stays in the data set's world.
            frame = "world" if suffix == ".splat" else "upright"
            for limit in (None, arguments.max_size):
                path = Path(scratch) / f"scene{suffix}"
                report = raykiln.export(model, path, frame=frame, max_size=limit)
                label = f"{suffix}, {limit or 'whole'}, {report.splats:,} splats"
                row(f"{label}: size", report.bytes / 1e6, "MB")
                row(f"{label}: writing", report.seconds, "s")
                target = MOST_LOSS if limit and suffix in COMPACT else None
                row(f"{label}: loss", whole - psnr_of(raykiln.load(path)), "dB", at_most=target)


if __name__ == "__main__":
    main()
