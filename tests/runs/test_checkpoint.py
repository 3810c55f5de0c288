import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from raykiln import RaykilnError
from raykiln.runs import checkpoint
from raykiln.runs.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from raykiln.runs.metrics import MetricsLog, read_metrics

TENSORS = {"a": torch.arange(6.0).view(2, 3), "none": torch.zeros(3, 0), "one": torch.tensor(7)}
SAVED = Checkpoint("field", {"step": 3}, TENSORS)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoint") / "state.safetensors"


def test_it_reads_back(path):
    write_checkpoint(path, SAVED)
    read = read_checkpoint(path, "field")
    assert read.record == SAVED.record
    torch.testing.assert_close(read.tensors, TENSORS)


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_damage_anywhere_is_noticed(path, place, truncate):
    write_checkpoint(path, SAVED)
    content = bytearray(path.read_bytes())
    at = int(place * len(content))
    content[at] ^= 0x40
    path.write_bytes(content[:at] if truncate else content)
    with pytest.raises(RaykilnError, match=r"state\.safetensors"):
        read_checkpoint(path, "field")


def test_a_newer_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 99)
        write_checkpoint(path, SAVED)
    with pytest.raises(RaykilnError, match=r"version 99.*Upgrade"):
        read_checkpoint(path, "field")


def test_other_files_are_told_apart(path):
    write_checkpoint(path, SAVED)
    with pytest.raises(RaykilnError, match="a field run, not a fewshot run"):
        read_checkpoint(path, "fewshot")
    safetensors.torch.save_file(TENSORS, path)
    with pytest.raises(RaykilnError, match="not a raykiln checkpoint"):
        read_checkpoint(path, "field")


def test_a_resumed_log_drops_what_will_be_redone_and_what_a_kill_cut_short(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_text('{"step": 1}\n{"step": 9}\n{"step": 1')
    log = MetricsLog(path, resume_step=5)
    log.write(6, {"psnr": 20.0})
    log.close()
    assert read_metrics(path) == [{"step": 1}, {"step": 6, "psnr": 20.0}]
