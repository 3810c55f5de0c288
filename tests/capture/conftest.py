import struct
from pathlib import Path

import pytest


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that are given to a stand-in for COLMAP, which places every image."""
    given = []

    def run_job(job, log, progress):
        given.append(job)
        log.write_text(f"job {len(given)}")
        rows = [
            struct.pack("<I7dI", number, 1, 0, 0, 0, len(given), 0, 0, 1) + name.encode() + bytes(9)
            for number, name in enumerate(job.names, 1)
        ]
        Path(job.model).mkdir(parents=True)
        Path(job.model, "images.bin").write_bytes(struct.pack("<Q", len(rows)) + b"".join(rows))

    monkeypatch.setattr("raykiln.capture.reconstruct.run_job", run_job)
    monkeypatch.setattr("raykiln.capture.reconstruct.require_pycolmap", lambda: None)
    return given
