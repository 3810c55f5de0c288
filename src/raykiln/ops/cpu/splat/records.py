"""Records of numbers as the rows of an array, so that one argument of a kernel can hold many."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic


def as_rows(records: Sequence[tuple]) -> np.ndarray:
    return np.array([list(_numbers_in(record)) for record in records], np.float64)


def _numbers_in(record: tuple) -> Iterator[float]:
    for field in record:
        if isinstance(field, tuple):
            yield from _numbers_in(field)
        else:
            yield field


@intrinsic
def record_in(_typing: Any, row: Any, like: Any) -> Any:
    """The record from which `as_rows` made a row. `like` is any other of its type."""

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        numbers = context.make_array(row)(context, builder, values[0]).data
        places = (context.get_constant(types.intp, place) for place in count())

        def next_field(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [next_field(part) for part in kind])
            number = builder.load(builder.gep(numbers, [next(places)]))
            return context.cast(builder, number, types.float64, kind)

        return next_field(like)

    return like(row, like), emit
