"""When a run validates, when it may stop early, and how long it should take."""

from __future__ import annotations

import time
from dataclasses import dataclass

MOST_VALIDATIONS = 20
TRAINED_PER_VALIDATED = 6  # images; this keeps validation to about a twentieth of the time
PATIENCE_SHARE = 0.4  # of the planned steps; much of the gain comes late, as the learning rate falls
PATIENCE_IMAGES = 20_000  # a short run is not worth cutting on the word of noisy figures
_WARM_UP_STEPS = 2  # they load the kernels
_TIMED_SECONDS = 3


@dataclass(frozen=True)
class Pace:
    last_step: int
    batch_size: int
    validated_images: int
    may_stop_early: bool

    def validates_at(self, step: int) -> bool:
        sparing = TRAINED_PER_VALIDATED * self.validated_images // self.batch_size
        return step == self.last_step or step % max(-(-self.last_step // MOST_VALIDATIONS), sparing, 1) == 0

    def gives_up_after(self, steps_without_gain: int) -> bool:
        patience = max(PATIENCE_SHARE * self.last_step, PATIENCE_IMAGES / self.batch_size)
        return self.may_stop_early and steps_without_gain >= patience


class Forecast:
    """Times the first steps of this stretch of a run."""

    def __init__(self, first_step: int, last_step: int) -> None:
        self._timed_from, self._last_step = first_step + _WARM_UP_STEPS, last_step
        self._began: float | None = None

    def after(self, step: int) -> str | None:
        """What to tell the user, at the one step when enough is known."""
        if step == self._timed_from:
            self._began = time.monotonic()
        if self._began is None or (seconds := time.monotonic() - self._began) < _TIMED_SECONDS:
            return None
        self._began = None
        left = seconds / (step - self._timed_from) * (self._last_step - step) * 1.1  # with validations and snapshots
        return f"this should take about {duration_text(left)}"


def duration_text(seconds: float) -> str:
    if seconds < 95:
        return f"{max(round(seconds, -1), 10):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 2 * 3600 else f"{seconds / 3600:.1f} hours"
