"""What the tests share. Everything here drives the real Caffe."""

import contextlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np

from caffe_siamese_tools.cli import main

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "caffe_siamese_tools"]
# A user's own launcher. The variables let Open MPI run as root and on few cores.
MPIEXEC = [
    "env",
    "OMPI_ALLOW_RUN_AS_ROOT=1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
    "OMPI_MCA_rmaps_base_oversubscribe=1",
    "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
    "mpiexec",
]
GPU = None  # set by `pytest --gpu ID`


def device():
    """The option that puts our commands, and the `caffe` binary, on the device under test."""
    return [] if GPU is None else ["--gpu", GPU]


def _checked(done, status):
    assert status is None or done.returncode == status, f"exit {done.returncode}\n{done.stderr[-3000:]}"
    if done.returncode == 2:
        assert "Traceback" not in done.stderr
    return done


def run(*arguments, status=0, env=None, **options):
    """Run a program and check its exit status, unless that is None."""
    environment = {**os.environ, **(env or {})}
    done = subprocess.run(
        list(map(str, arguments)), capture_output=True, errors="replace", env=environment, timeout=600, **options
    )
    return _checked(done, status)


def command(*arguments, **options):
    """Our command line in a process of its own."""
    return run(*COMMAND, *arguments, **options)


def cli(*arguments, status=0):
    """Our command line in this process, which is a second quicker."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        code = main(list(map(str, arguments)))
    return _checked(subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue()), status)


def refusal(*arguments):
    """The message with which `cli` refuses a mistake."""
    message = cli(*arguments, status=2).stderr.splitlines()[-1]
    assert message.startswith("caffe-siamese: ")
    return message


def without_banners(text):
    """Less what Open MPI's launcher says, between lines of dashes, about a rank that failed."""
    return re.sub(r"(?ms)^-{70,}\n.*?^-{70,}\n", "", text)


def edit(path, old, new, count=-1):
    """Change a text file as a user would."""
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, count))


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), pixels)[1].tobytes())
    return path


def write_identities(folder, identities, images, shape=(24, 20, 3), seed=0):
    """Identities that can be learnt: each is a smooth pattern of its own, and each image that plus noise."""
    rng = np.random.default_rng(seed)
    for identity in range(identities):
        pattern = cv2.resize(rng.uniform(60, 200, (4, 4, *shape[2:])), shape[1::-1])
        for image in range(images):
            pixels = pattern + rng.normal(0, 25, pattern.shape) + rng.normal(0, 25)
            write_image(folder / f"person{identity}" / f"{image:02}.png", pixels.clip(0, 255).astype(np.uint8))
    return folder


def overlay_environment(folder):
    """Makes a virtual environment that sees this one's packages behind its own. Returns its Python."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    paths = [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]
    (next(folder.glob("lib/*/site-packages")) / "behind.pth").write_text("\n".join(paths))
    return folder / "bin/python"


def program(path, script):
    """Writes a shell script. Returns the environment in which it is found first."""
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return {"PATH": f"{path.parent}{os.pathsep}{os.environ['PATH']}"}
