"""How a model is shown."""

from dataclasses import dataclass
from pathlib import Path

from raykiln.settings.values import require_range


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    port: int | None = None
    """The port to listen on. By default 7470, or any free one if that is busy."""
    host: str = "127.0.0.1"
    """The address to listen on. 0.0.0.0 lets everyone on your network see the model."""
    browser: bool = True
    """The page opens in a browser where there is a display; --no-browser only prints its URL."""

    def __post_init__(self) -> None:
        require_range(self, "port", 0, 65535)


@dataclass(frozen=True, kw_only=True)
class ViewSettings(ServerSettings):
    export: Path | None = None
    """Write a static site of splats or an octree into this folder, instead of serving it."""
    device: str = "auto"
    """What renders a radiance field: auto, cpu, cuda, ... The browser draws splats and octrees."""
