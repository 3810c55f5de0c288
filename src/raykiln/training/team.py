"""The processes that train one run together under torchrun. Alone, a process is a team of one."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, get_args

import safetensors.torch
import torch
import torch.distributed as dist
from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.runs.checkpoint import Checkpoint
from raykiln.runtime.devices import Backend, Compute


@dataclass(frozen=True)
class Team:
    """Every rank must make the same calls in the same order. Nothing that is sent is pickled."""

    rank: int = 0
    size: int = 1
    nccl: Any = None
    """The group for tensors on GPUs. All else goes over Gloo."""

    @property
    def leads(self) -> bool:
        """Only the leader touches the run folder."""
        return self.rank == 0

    @contextmanager
    def _sending(self, tensor: Tensor) -> Iterator[tuple[Tensor, Any]]:
        try:
            yield (tensor, self.nccl) if tensor.is_cuda else (tensor.cpu(), None)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            reason = str(error).partition("\n")[0].split("] ")[-1].split(". ")[0]
            raise RaykilnError(
                f"Rank {self.rank} lost contact with the others: {reason}. Starting again, with "
                "any number of ranks, resumes from the last checkpoint."
            ) from error

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over the ranks. It may overwrite `tensor`."""
        if self.size == 1:
            return tensor
        with self._sending(tensor) as (sent, group):
            dist.all_reduce(sent, group=group)
        return sent.to(tensor.device)

    def gather(self, tensor: Tensor) -> Tensor:
        """(size, ...): each rank's tensor."""
        if self.size == 1:
            return tensor[None]
        with self._sending(tensor.contiguous()) as (sent, group):
            gathered = sent.new_empty(self.size, *sent.shape)
            dist.all_gather(list(gathered.unbind()), sent, group=group)
        return gathered.to(tensor.device)

    def gather_numbers(self, *numbers: float) -> list[Sequence[float]]:
        """For each number, its value on every rank."""
        return self.gather(torch.tensor(numbers, dtype=torch.float64)).T.tolist()

    def follow(self, tensor: Tensor) -> None:
        """Overwrite `tensor` with the leader's."""
        if self.size > 1 and tensor.numel():
            with self._sending(tensor) as (sent, group):
                dist.broadcast(sent, 0, group=group)
            tensor.copy_(sent)

    def share(self, checkpoint: Checkpoint | None) -> Checkpoint | None:
        """The leader's checkpoint, so that no other machine needs to see the run folder."""
        if self.size == 1:
            return checkpoint
        header = body = b""
        if self.leads and checkpoint:
            header = json.dumps([checkpoint.kind, checkpoint.record]).encode()
            tensors = checkpoint.tensors.items()
            body = safetensors.torch.save({name: v.cpu().contiguous() for name, v in tensors})
        header, body = self._share_bytes(header), self._share_bytes(body)
        if not header:
            return None
        kind, record = json.loads(header)
        return Checkpoint(kind, record, safetensors.torch.load(body))

    def _share_bytes(self, content: bytes) -> bytes:
        (lengths,) = self.gather_numbers(len(content))
        buffer = bytearray(content if self.leads else int(lengths[0]))
        if buffer:
            self.follow(torch.frombuffer(buffer, dtype=torch.uint8))
        return bytes(buffer)


ALONE = Team()


def _is_launched() -> bool:
    """torchrun sets these."""
    return {"RANK", "MASTER_ADDR"} <= os.environ.keys() and os.environ.get("WORLD_SIZE", "1") != "1"


def local_rank() -> int:
    """This process's number on its machine, and so its card."""
    return int(os.environ.get("LOCAL_RANK", "0")) if _is_launched() else 0


@contextmanager
def joined_team(compute: Compute) -> Iterator[Team]:
    if not _is_launched():
        yield ALONE
        return
    try:
        dist.init_process_group("gloo")
    except (RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise RaykilnError(f"Cannot join the other ranks: {reason}.") from error
    try:
        team, on_gpu = Team(dist.get_rank(), dist.get_world_size()), compute.device.type == "cuda"
        kinds = team.gather_numbers(on_gpu, get_args(Backend).index(compute.backend))
        if any(len(set(kind)) > 1 for kind in kinds):
            raise RaykilnError(
                f"The ranks are not alike: rank {team.rank} has the {compute.backend} back end on "
                f"{compute.device}, and another has not. Run `raykiln doctor` on each machine, and "
                "start no more ranks on it than it has cards."
            )
        if on_gpu:
            torch.cuda.set_device(compute.device)
            team = Team(team.rank, team.size, dist.new_group(backend="nccl"))
        yield team
    finally:
        dist.destroy_process_group()
