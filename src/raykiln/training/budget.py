"""How long a run trains. Totals cover the whole run, however often it is resumed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """One of the two is set."""

    seconds: float | None = None
    steps: int | None = None

    def fraction(self, step: int, seconds: float) -> float:
        """The share that is spent after `step` steps that took `seconds`; at most 1."""
        if self.steps is not None:
            return min(step / self.steps, 1.0)
        assert self.seconds is not None
        return min(seconds / self.seconds, 1.0)
