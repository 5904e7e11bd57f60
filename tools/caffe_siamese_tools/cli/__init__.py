"""The command line: parsing, printing, signals and exit statuses. The work is the Python API's."""

from __future__ import annotations

import signal
import sys
from typing import NoReturn, Sequence

from caffe_siamese.errors import InputError
from caffe_siamese_tools.cli.parser import parse
from caffe_siamese_tools.system.processes import Stopped, end_quickly, on_stop_signals
from caffe_siamese_tools.training.errors import WorkerDied


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 2 for a mistake that the user can mend."""
    if arguments is None:
        end_quickly()
    try:
        with on_stop_signals(_stop):
            command, options = parse(sys.argv[1:] if arguments is None else arguments)
            return command(**options) or 0
    except (InputError, OSError) as error:
        _complain(error)
        return 2
    except WorkerDied as error:
        print(error.output, end="", file=sys.stderr)
        _complain(error)
        return 1
    except KeyboardInterrupt as stop:
        return 128 + (stop.signal_number if isinstance(stop, Stopped) else signal.SIGINT)


def _stop(signal_number: int) -> NoReturn:
    raise Stopped(signal_number)


def _complain(error: Exception) -> None:
    from caffe_siamese_tools.system.messages import cause_of

    print(f"caffe-siamese: {cause_of(error)}", file=sys.stderr)
