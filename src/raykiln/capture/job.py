"""What the parent asks of the child, and how the child answers."""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    images: str
    """The folder."""
    cameras: list[list[str]]
    """The images' names, grouped by the camera that took them."""
    masks: str
    """A folder that may hold NAME.png for the image NAME, black where features are not wanted."""
    model: str
    """The folder to write the COLMAP model to. It is not made if no model is found."""
    scratch: str
    """Keeps each finished stage, so that the same job goes on from there."""
    fisheye: bool
    thorough: bool
    threads: int

    @property
    def names(self) -> list[str]:
        """Sorted. A photo's place in this list is its number."""
        return sorted(name for group in self.cameras for name in group)


def report(stage: str, done: float) -> None:
    """Tell the parent. If it was killed, the broken pipe ends the child too."""
    print(json.dumps([stage, done]), flush=True)
