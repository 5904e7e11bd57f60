"""What the workers tell the user. A child process sends it to its parent, whose stderr may be a notebook's."""

from __future__ import annotations

import json
import os
import sys
from typing import Any, NamedTuple

from tqdm import tqdm

from caffe_siamese_tools.system.messages import say

_MARK = "caffe-siamese event: "


class Event(NamedTuple):
    """By kind, the values are:

    joined    none; MPI has started
    say       a message
    begin     the steps done, and the last step
    progress  the steps done, a line of figures, and whether they include a new validation
    end       none; the last step is taken
    mistake   its cause
    stopped   the number of the signal
    """

    kind: str
    values: tuple[Any, ...] = ()


class Reporter:
    """Shows events on stderr: as a bar on a terminal, and elsewhere as a line for each validation."""

    def __init__(self) -> None:
        self._bar: Any = None

    def tell(self, kind: str, *values: Any) -> None:
        self.show(Event(kind, values))

    def show(self, event: Event) -> None:
        if event.kind == "say":
            say(*event.values)
        elif event.kind == "begin":
            self._begin(*event.values)
        elif event.kind == "progress":
            self._progress(*event.values)
        elif event.kind == "end":
            self.close()
        elif event.kind == "mistake":  # of one worker, just before it ends them all
            say(f"caffe-siamese: {event.values[0]}")

    def _begin(self, steps: int, last_step: int) -> None:
        self._last_step = last_step
        bar_format = "{percentage:3.0f}%|{bar}| {remaining} left{postfix}"
        self._bar = tqdm(total=last_step, initial=steps, disable=None, bar_format=bar_format, smoothing=0.05)

    def _progress(self, steps: int, figures: str, validated: bool) -> None:
        if not self._bar.disable:
            self._bar.set_postfix_str(figures.replace("validation", "val."), refresh=False)  # to fit 80 columns
            self._bar.update(steps - self._bar.n)
        elif validated:
            say(f"step {steps:,} of {self._last_step:,}: {figures}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class ParentReporter(Reporter):
    """Sends events to the parent process, a line each."""

    def show(self, event: Event) -> None:
        os.write(sys.stdout.fileno(), f"\n{_MARK}{json.dumps(event)}\n".encode())  # in one piece, and on a fresh line


def parse_event(line: str) -> Event | None:
    """None for a line that something else has printed."""
    if not line.startswith(_MARK):
        return None
    kind, values = json.loads(line[len(_MARK) :])
    return Event(kind, tuple(values))
