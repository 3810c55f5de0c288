"""Draws whole training photos, one for each step.

If the photos do not all fit in memory, a window slides over them: one is decoded in the background
and takes the place of the oldest every few steps. Which photo a step gets depends on the step and
the seed alone.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from raykiln.data.pixels import read_frame
from raykiln.data.scene import Frame
from raykiln.errors import RaykilnError
from raykiln.runtime.devices import Compute
from raykiln.runtime.progress import Bar, note
from raykiln.runtime.ranks import Ranks
from raykiln.runtime.threads import run_parts

_BYTES_PER_PIXEL = 4
_DECODING_COPIES = 3
_CPU_STEPS_PER_SWAP = 8
_GPU_STEPS_PER_SWAP = 64
"""Decoding a photo takes about as long as one step on a CPU core, or twenty on a GPU."""


def _read_words(frame: Frame) -> Tensor:
    return torch.from_numpy(np.require(read_frame(frame), requirements="W").view(np.int32)[..., 0])


class ImageSampler:
    def __init__(
        self, frames: Sequence[Frame], memory_bytes: int, seed: int, compute: Compute, ranks: Ranks
    ) -> None:
        """Each rank takes its own part of `frames`."""
        if len(frames) < ranks.count:
            raise RaykilnError(f"{ranks.count} ranks cannot share {len(frames)} training views.")
        self._frames = frames
        self._seed = [seed, ranks.rank]
        own = range(ranks.rank, len(frames), ranks.count)
        self._order = np.random.default_rng(self._seed).permutation(own).tolist()
        self._window = _photos_that_fit([frames[number] for number in own], memory_bytes)
        self._steps_per_swap = _GPU_STEPS_PER_SWAP if compute.is_gpu else _CPU_STEPS_PER_SWAP
        self._device = compute.device
        self._home = (
            compute.device if _card_has_room(compute, memory_bytes) else torch.device("cpu")
        )
        self._photos: dict[int, Tensor] = {}
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="raykiln-photos")
        self._coming: dict[int, Future[Tensor]] = {}
        if not self.is_resident:
            note(f"--memory holds {self._window} of the photos at a time, so they take turns.")

    @property
    def is_resident(self) -> bool:
        return self._window == len(self._order)

    def swaps_at(self, step: int) -> bool:
        """Whether the step's window is not that of the step before."""
        return not self.is_resident and step % self._steps_per_swap == 0

    def load(self, step: int) -> list[int]:
        """Bring the photos of a step's window into memory. Gives their numbers."""
        first = 0 if self.is_resident else step // self._steps_per_swap
        places = range(first, first + self._window + 1)
        *window, following = (self._order[place % len(self._order)] for place in places)
        missing = [number for number in window if number not in self._photos]
        if not missing:
            return window
        self._photos = {n: self._photos[n] for n in window if n in self._photos}
        if len(missing) == 1 and missing[0] in self._coming:
            self._keep(missing[0], self._coming[missing[0]].result())
        else:
            self._decode(missing)
        if not self.is_resident:
            self._coming = {following: self._reader.submit(_read_words, self._frames[following])}
        return window

    def _decode(self, numbers: list[int]) -> None:
        with Bar("Loading images") as bar:

            def decode(part: int) -> None:
                self._keep(numbers[part], _read_words(self._frames[numbers[part]]))
                bar.update(part / len(numbers))

            run_parts(decode, len(numbers))

    def _keep(self, number: int, words: Tensor) -> None:
        self._photos[number] = words.to(self._home)

    def photo(self, number: int) -> Tensor:
        """int32 (H, W): the RGBA words of one that is in memory, on the training device."""
        return self._photos[number].to(self._device)

    def numbers(self, first_step: int, steps: int) -> list[int]:
        """The photo for each of some steps. Each pass over the window is in a new order."""
        epochs = range(first_step // self._window, (first_step + steps - 1) // self._window + 1)
        shuffles = {
            epoch: np.random.default_rng([*self._seed, epoch]).permutation(self._window)
            for epoch in epochs
        }
        numbers = []
        for step in range(first_step, first_step + steps):
            first = 0 if self.is_resident else step // self._steps_per_swap
            place = first + shuffles[step // self._window][step % self._window]
            numbers.append(self._order[place % len(self._order)])
        return numbers

    def draw(self, step: int, number: int) -> Tensor:
        """`number` is what `numbers` gave for the step."""
        if not (self.is_resident and self._photos):
            self.load(step)
        return self.photo(number)

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)


def _photos_that_fit(frames: Sequence[Frame], memory_bytes: int) -> int:
    sizes = [_BYTES_PER_PIXEL * frame.camera.width * frame.camera.height for frame in frames]
    decoding = _DECODING_COPIES * max(sizes)
    if sum(sizes) + decoding <= memory_bytes:
        return len(frames)
    return min(max(int((memory_bytes - decoding) / max(sizes)), 1), len(frames))


def _card_has_room(compute: Compute, memory_bytes: int) -> bool:
    """The photos may take half of a card's free memory."""
    is_cuda = compute.device.type == "cuda"
    return is_cuda and memory_bytes < torch.cuda.mem_get_info(compute.device)[0] / 2
