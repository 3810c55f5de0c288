"""What the parent asks of the child, and how the child answers."""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    images: str
    """The folder."""
    cameras: list[list[str]]
    """The images' names, grouped by the camera that took them."""
    model: str
    """The folder to write the COLMAP model to. It stays empty if none is found."""
    scratch: str
    fisheye: bool
    thorough: bool
    threads: int

    @property
    def image_count(self) -> int:
        return sum(map(len, self.cameras))


def report(stage: str, done: float) -> None:
    """Tell the parent. If it was killed, the broken pipe ends the child too."""
    print(json.dumps([stage, done]), flush=True)
