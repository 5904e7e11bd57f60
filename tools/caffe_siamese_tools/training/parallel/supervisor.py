"""Running the workers as child processes, so that nothing they do, an abort of Caffe included, touches the caller."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import threading
from functools import partial

from caffe_siamese.errors import InputError
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.system.processes import Stopped, python_running
from caffe_siamese_tools.system.pycaffe import cause_of_abort, is_abort
from caffe_siamese_tools.training.errors import MpiFailed, WorkerDied
from caffe_siamese_tools.training.parallel.launch import launcher, local_environment
from caffe_siamese_tools.training.reporting import Reporter, parse_event

_WORKER = "from caffe_siamese_tools.training.worker import main; main()"
_SET_PARENT_DEATH_SIGNAL = 1
_LAUNCHER_PATIENCE = 10  # seconds


def supervise(
    folder: RunFolder, workers: int, gpu: int | None, lock: int, reporter: Reporter, patience: float | None = None
) -> None:
    """Train the stored run on `workers` processes, and show what they report. What ends them is raised here.

    MPI is given up if it has not joined them after `patience` seconds.
    """
    log_start = folder.log.stat().st_size if folder.log.exists() else 0
    arguments = [str(folder.path), str(workers), "" if gpu is None else str(gpu)]
    # Else workers would train on after a `kill -9` of this process.
    die_with_parent = partial(ctypes.CDLL(None).prctl, _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    with subprocess.Popen(
        [*launcher(workers), *python_running(_WORKER), *arguments],
        env=local_environment() if workers > 1 else None,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        pass_fds=[lock],
        start_new_session=workers > 1,  # on a terminal's Ctrl-C, some launchers kill their ranks at once
        preexec_fn=die_with_parent,
    ) as job:
        relay = _Relay(job, reporter)
        if patience is not None:
            threading.Thread(target=relay.kill_unless_joined, args=[patience], daemon=True).start()
        try:
            relay.until_the_end()
        except KeyboardInterrupt:
            job.send_signal(signal.SIGUSR1)  # every launcher forwards this one; the workers take a snapshot
            relay.until_the_end()
            raise
        finally:
            job.kill()
    if relay.ending:
        raise relay.ending
    if workers > 1 and not relay.joined.is_set():
        output = "".join(relay.other_lines[-50:])
        raise MpiFailed(f"MPI could not start {workers} workers; --workers 1 trains without it", output)
    if job.returncode:
        with open(folder.log, "a+", encoding="utf-8", errors="replace") as log:
            log.seek(log_start)
            raise _failure(folder, log.read() + "".join(relay.other_lines), relay, job.returncode)


class _Relay:
    def __init__(self, job: subprocess.Popen[str], reporter: Reporter) -> None:
        self._job, self._reporter = job, reporter
        self.ending: BaseException | None = None
        self.other_lines: list[str] = []
        self.joined = threading.Event()
        self.has_begun = False

    def kill_unless_joined(self, seconds: float) -> None:
        if not self.joined.wait(seconds) and self._job.poll() is None:
            self.other_lines.append(f"MPI had not started after {seconds:g} seconds\n")
            # Open MPI's ranks are in process groups of their own, so their launcher must get to end them.
            self._job.terminate()
            try:
                self._job.wait(_LAUNCHER_PATIENCE)
            except subprocess.TimeoutExpired:
                os.killpg(self._job.pid, signal.SIGKILL)

    def until_the_end(self) -> None:
        for line in self._job.stdout or ():
            event = parse_event(line)
            if event is None:
                if line.strip():
                    self.other_lines.append(line)
            elif event.kind == "joined":
                self.joined.set()
            elif event.kind == "mistake":
                self.ending = self.ending or InputError(*event.values)
            elif event.kind == "stopped":
                self.ending = self.ending or Stopped(*event.values)
            else:
                self.has_begun = self.has_begun or event.kind == "begin"
                self._reporter.show(event)
        self._job.wait()


def _failure(folder: RunFolder, log: str, relay: _Relay, status: int) -> Exception:
    # An impossible shape can also end in a division by zero, without a word.
    crashed_in_set_up = (
        not relay.has_begun and "Creating layer" in log and abs(status) in (signal.SIGFPE, signal.SIGSEGV)
    )
    if is_abort(log) or crashed_in_set_up:
        return InputError(
            f"{folder.train_net}: Caffe stopped, on this net or its solver: {cause_of_abort(log, status)}"
        )
    return WorkerDied(
        "a worker died; the same command resumes from the last snapshot", "".join(relay.other_lines[-50:])
    )
