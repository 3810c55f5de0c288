"""How long a run trains. Totals cover the whole run, however often it is resumed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """One of the two is set."""

    seconds: float | None = None
    steps: int | None = None

    def fraction(self, step: int, seconds: float, seeding_seconds: float = 0.0) -> float:
        """How much is spent after `step` steps and `seconds` in all; at most 1.

        It is 0 at the first step, even if seeding took some of those seconds, or all of them.
        """
        if self.steps is not None:
            return min(step / self.steps, 1.0)
        assert self.seconds is not None
        return min((seconds - seeding_seconds) / max(self.seconds - seeding_seconds, 1e-9), 1.0)
