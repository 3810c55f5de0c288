"""What the parent asks of the child."""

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
