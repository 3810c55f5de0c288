"""Shows that reading a scene takes time linear in its frame count.

python benchmarks/read_scene.py DATA_FOLDER [--frames 500 2000 8000]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from raykiln.data.read import read_scene_quietly
from raykiln.settings.data import DataSettings


def seconds_to_read(fox: Path, count: int) -> float:
    """On links to fox's photos, listed in another letter case so that each must be searched for."""
    document = json.loads((fox / "transforms.json").read_text())
    present = [frame for frame in document["frames"] if (fox / frame["file_path"]).exists()]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        document["frames"] = []
        (folder / "images").mkdir()
        for number in range(count):
            frame = present[number % len(present)]
            (folder / f"images/{number}.jpg").symlink_to((fox / frame["file_path"]).resolve())
            document["frames"].append({**frame, "file_path": f"IMAGES\\{number}.JPG"})
        (folder / "transforms.json").write_text(json.dumps(document))
        start = time.process_time()
        read_scene_quietly(folder, DataSettings())
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--frames", type=int, nargs="+", default=[500, 2000, 8000])
    arguments = parser.parse_args()
    for count in arguments.frames:
        seconds = seconds_to_read(arguments.data / "fox", count)
        print(
            f"{count} frames: {seconds:.2f} s, {seconds / count * 1e3:.2f} ms each (target: level)"
        )


if __name__ == "__main__":
    main()
