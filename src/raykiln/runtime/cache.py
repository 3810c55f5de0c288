"""Where results that can be made again are kept: compiled kernels, decoded pixels."""

import os
from pathlib import Path

import platformdirs


def cache_folder(purpose: str) -> Path:
    root = os.environ.get("RAYKILN_CACHE") or platformdirs.user_cache_dir("raykiln", False)
    return Path(root) / purpose
