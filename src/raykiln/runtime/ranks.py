"""The processes that train one run together under torchrun. A lone process is rank 0 of 1."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, get_args

import torch
import torch.distributed as dist
from torch import Tensor

from raykiln.errors import RaykilnError
from raykiln.runtime.devices import Backend, Compute


@dataclass(frozen=True)
class Ranks:
    """Every rank must make the same calls in the same order. Nothing that is sent is pickled."""

    rank: int = 0
    count: int = 1
    nccl: Any = None
    """The group for tensors on GPUs. All else goes over Gloo."""

    @property
    def is_leader(self) -> bool:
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
        if self.count == 1:
            return tensor
        with self._sending(tensor) as (sent, group):
            dist.all_reduce(sent, group=group)
        return sent.to(tensor.device)

    def gather(self, tensor: Tensor) -> Tensor:
        """(count, ...): each rank's tensor."""
        if self.count == 1:
            return tensor[None]
        with self._sending(tensor.contiguous()) as (sent, group):
            gathered = sent.new_empty(self.count, *sent.shape)
            dist.all_gather(list(gathered.unbind()), sent, group=group)
        return gathered.to(tensor.device)

    def gather_numbers(self, *numbers: float) -> list[Sequence[float]]:
        """For each number, its value on every rank."""
        return self.gather(torch.tensor(numbers, dtype=torch.float64)).T.tolist()

    def broadcast(self, tensor: Tensor) -> None:
        """Overwrite `tensor` with the leader's."""
        if self.count > 1 and tensor.numel():
            with self._sending(tensor) as (sent, group):
                dist.broadcast(sent, 0, group=group)
            tensor.copy_(sent)

    def broadcast_bytes(self, content: bytes) -> bytes:
        """The leader's `content`."""
        (lengths,) = self.gather_numbers(len(content))
        buffer = bytearray(content if self.is_leader else int(lengths[0]))
        if buffer:
            self.broadcast(torch.frombuffer(buffer, dtype=torch.uint8))
        return bytes(buffer)

    def realign(self, weights: Mapping[str, Tensor], moments: Mapping[str, Tensor]) -> bool:
        """If the ranks' weights differ, all take the leader's, with its moments. Says if they did.

        CPUs of one kind compute the same bits. A GPU's atomic additions come in any order, so the
        copies of a model on several cards drift apart by rounding.
        """
        if self.count == 1:
            return False
        own = int(torch.stack([_checksum(tensor) for tensor in weights.values()]).sum())
        (checksums,) = self.gather_numbers(own)
        if len(set(checksums)) == 1:
            return False
        for tensors in (weights, moments):
            for name in sorted(tensors):
                self.broadcast(tensors[name])
        return True


def _checksum(tensor: Tensor) -> Tensor:
    """A wrapping sum of the bits, which is the same in any order."""
    bits = tensor.view(torch.int32) if tensor.dtype == torch.float32 else tensor.int()
    return bits.sum(dtype=torch.int32)


ALONE = Ranks()


def _is_launched() -> bool:
    """torchrun sets these."""
    return {"RANK", "MASTER_ADDR"} <= os.environ.keys() and os.environ.get("WORLD_SIZE", "1") != "1"


def local_rank() -> int:
    """This process's number on its machine, and so its card."""
    return int(os.environ.get("LOCAL_RANK", "0")) if _is_launched() else 0


@contextmanager
def joined_ranks(compute: Compute) -> Iterator[Ranks]:
    if not _is_launched():
        yield ALONE
        return
    try:
        dist.init_process_group("gloo")
    except (RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise RaykilnError(f"Cannot join the other ranks: {reason}.") from error
    try:
        ranks = Ranks(dist.get_rank(), dist.get_world_size())
        uses_nccl = compute.device.type == "cuda"
        kinds = ranks.gather_numbers(uses_nccl, get_args(Backend).index(compute.backend))
        if any(len(set(kind)) > 1 for kind in kinds):
            raise RaykilnError(
                f"The ranks are not alike: rank {ranks.rank} has the {compute.backend} back end on "
                f"{compute.device}, and another has not. Run `raykiln doctor` on each machine, and "
                "start no more ranks on it than it has cards."
            )
        if uses_nccl:
            torch.cuda.set_device(compute.device)
            ranks = Ranks(ranks.rank, ranks.count, dist.new_group(backend="nccl"))
        yield ranks
    finally:
        dist.destroy_process_group()
