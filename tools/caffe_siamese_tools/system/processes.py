"""Starting other Python processes, and stopping this one."""

from __future__ import annotations

import atexit
import gc
import signal
import sys
import threading
from contextlib import contextmanager
from typing import Callable, Iterator

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Stopped(KeyboardInterrupt):
    """One of the STOP_SIGNALS has ended the work."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


@contextmanager
def on_stop_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Handle the STOP_SIGNALS inside this block, if it runs in the main thread: Python allows no other to."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in STOP_SIGNALS if is_main and signal.getsignal(number) is not None]
    earlier = {number: signal.signal(number, lambda received, frame: handler(received)) for number in numbers}
    try:
        yield
    finally:
        for number, earlier_handler in earlier.items():
            signal.signal(number, earlier_handler)


def end_quickly() -> None:
    """For our own processes: spare them the last search for garbage, which Numba and SciPy make take 0.2 s."""
    atexit.register(gc.freeze)


def python_running(code: str) -> list[str]:
    """A command that runs `code` with this process's modules. A plain -c or -m would prefer the working directory's."""
    no_core_file = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"  # Caffe aborts on a mere typo
    return [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!a}; {no_core_file}; {code}"]
