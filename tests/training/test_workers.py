"""Data-parallel training on real MPI."""

import fcntl
import os
import pty
import re
import shutil
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from caffe_siamese_tools.nets.weights import read_weights
from support import COMMAND, MPIEXEC, cli, command, edit, run, without_banners
from support_nets import fc, inputs, layer, write
from support_photos import write_signatures
from support_stand_ins import convolution
from support_training import STEPS, arguments, last_weights, ranks_of, start

pytest.importorskip("mpi4py", reason="the mpi extra is not installed")


@pytest.mark.parametrize(
    ("workers", "options"),
    [
        (2, ["--identification-weight", 0.5, "--mirror"]),
        (3, ["--mirror"]),  # 8 images in uneven shares
        (2, ["--loss", "triplet"]),
        (3, ["--loss", "supcon", "--mirror-identities", "--distort-identities", 2]),
        (3, ["--layout", "towers"]),
        (2, ["--layout", "identity2verify", "--native"]),
    ],
)
def test_workers_take_the_steps_that_one_would(workers, options, faces, tmp_path):
    for count in (1, workers):
        cli(*arguments(faces, tmp_path / str(count), "--iterations", 10, "--workers", count, *options))
    np.testing.assert_allclose(last_weights(tmp_path / str(workers), 10), last_weights(tmp_path / "1", 10), atol=2e-6)


def test_so_do_they_with_class_centres_and_forgeries(tmp_path):
    data = write_signatures(tmp_path / "data", genuine=8, forged=8)
    options = ["--loss", "arcface", "--forgery-suffix", "_forg", "--iterations", 3, "--batch-size", 10]
    for count in (1, 3):
        words = arguments(data, tmp_path / str(count), *options)
        cli("generate", *words[1:])
        edit(
            tmp_path / f"{count}/train.prototxt", 'bottom: "embedding_norm"', 'bottom: "feat"'
        )  # statistics of a share
        cli(*words, "--workers", count)
    found, wanted = (read_weights(tmp_path / f"{count}/snapshots/train_iter_3.caffemodel") for count in (3, 1))
    for name in "conv1", "feat", "centres_loss":
        np.testing.assert_allclose(found[name][0], wanted[name][0], atol=2e-6)


def test_too_few_rows_to_centre_the_embeddings_are_refused(faces, tmp_path):
    done = cli(*arguments(faces, tmp_path, "--loss", "arcface", "--batch-size", 5, "--workers", 2), status=2)
    assert "'embedding_norm' wants 3 images for each worker and tower, found 2" in done.stderr


@pytest.mark.parametrize(("kernel", "is_refused"), [(16, True), (15, False)])
def test_so_is_any_batch_norm_with_too_few_values_of_a_channel(kernel, is_refused, faces, tmp_path):
    net = inputs(data=(1, 1, 16, 16)) + convolution("conv", "data", 8, f"kernel_size: {kernel}")
    net += layer("BatchNorm", "norm", "conv", "conv") + fc("out", "conv", inner='weight_filler { type: "xavier" }')
    options = ["--backbone", write(tmp_path, net), "--batch-size", 4, "--workers", 2, "--iterations", 1]
    done = cli(*arguments(faces, tmp_path / "run", *options), status=2 if is_refused else 0)
    assert ("'norm' wants 3 images for each worker" in done.stderr) == is_refused


def test_weights_and_batch_norm_statistics_agree_on_all_ranks_even_without_a_seed(faces, tmp_path):
    cli("generate", faces, "--out", tmp_path / "run", "--backbone", "convnet", "--batch-size", 8)
    edit(tmp_path / "run/solver.prototxt", "random_seed: 0", "")
    script = """
import numpy as np, pathlib, tempfile
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.training.parallel.launch import join_group
from caffe_siamese_tools.training.solver import Solver
workers = join_group()
solver = Solver(RunFolder("run").read_definition(), pathlib.Path(tempfile.mkdtemp(dir=".")), workers, False)
solver.join_workers()
for _ in range(3):
    solver.step()
np.savez(str(workers.rank), **{name: blobs[0].data for name, blobs in solver.net.params.items()})
"""
    run(*MPIEXEC, "-n", 2, sys.executable, "-c", script, cwd=tmp_path)
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in range(2))
    statistics = [name for name in first if name.endswith("_norm")]
    assert statistics and all(first[name].any() for name in statistics)
    for name in first:
        np.testing.assert_array_equal(first[name], second[name])


@pytest.mark.parametrize("fate", ["a rank dies", "SIGTERM", "SIGKILL"])
def test_a_stopped_job_leaves_no_rank_and_resumes_with_one_worker(fate, faces, tmp_path):
    process = start(faces, tmp_path, "--workers", 2)
    assert len(ranks_of(tmp_path)) == 2
    if fate == "a rank dies":
        os.kill(max(ranks_of(tmp_path)), signal.SIGKILL)
    else:
        process.send_signal(getattr(signal, fate))
    said = process.communicate(timeout=60)[1]
    assert process.returncode != 0
    assert fate == "SIGKILL" or "the same command resumes" in said
    deadline = time.monotonic() + 60
    while ranks_of(tmp_path):
        assert time.monotonic() < deadline
    assert not (tmp_path / "metrics.json").exists()
    done = cli(*arguments(faces, tmp_path, "--iterations", STEPS, "--workers", 1))
    assert "resuming from step" in done.stderr and "equal error rate" in done.stdout


def test_a_stop_while_workers_start_is_quiet_and_leaves_nothing(faces, tmp_path):
    words = [*COMMAND, *map(str, arguments(faces, tmp_path / "run", "--workers", 2))]
    process = subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env={**os.environ, "TMPDIR": str(tmp_path)}
    )
    while len(ranks_of(tmp_path / "run")) < 2:
        assert process.poll() is None
    process.send_signal(signal.SIGINT)
    printed, said = process.communicate(timeout=60)
    assert (printed, process.returncode) == ("", 130)
    after_the_start = said.partition("caffe.log\n")[2]
    assert "2 workers" in said and re.fullmatch(r"(stopped at step \d+; the same command resumes\n)?", after_the_start)
    assert [path.name for path in tmp_path.iterdir()] == ["run"] and not list(tmp_path.glob("run/.caffe*"))


def test_a_mistake_in_mid_training_ends_all_workers_with_its_cause(faces, tmp_path):
    data = shutil.copytree(faces, tmp_path / "data")
    process = start(data, tmp_path / "run", "--workers", 2, "--cache-mb", 0)
    shutil.rmtree(data / "person1")
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 2
    causes = [line for line in said.splitlines() if line.startswith("caffe-siamese:")]
    assert causes and all("person1" in line for line in causes), said


def test_workers_import_nothing_from_the_working_directory(faces, tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('imported')")
    script = shutil.which("caffe-siamese")
    run(script, *arguments(faces, "run", "--iterations", 2, "--workers", 2), cwd=tmp_path)
    assert (tmp_path / "run/metrics.json").exists()


@pytest.mark.parametrize("workers", [1, 2])
def test_the_whole_progress_bar_fits_80_columns(workers, faces, tmp_path):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    words = [*COMMAND, *map(str, arguments(faces, tmp_path, "--iterations", 5, "--workers", workers))]
    shown = b""
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=terminal), open(screen, "rb", 0) as file:
        os.close(terminal)
        with suppress(OSError):  # how a terminal says that it has ended
            while chunk := file.read(4096):
                shown += chunk
    bar = [line for line in shown.decode().splitlines() if line.startswith("100%")][-1].rstrip()
    assert len(bar) < 80 and re.search(r"left, loss .*, same .*, different .*, val. error [\d.]+%$", bar)


def test_under_mpiexec_one_rank_reports_results_and_mistakes(faces, tmp_path):
    launcher = [*MPIEXEC, "-n", 2, *COMMAND]
    done = run(*launcher, *arguments(faces, tmp_path / "good", "--iterations", 4))
    assert done.stdout.count("equal error rate") == done.stderr.count("2 workers") == 1
    data = shutil.copytree(faces, tmp_path / "data")
    (data / "person1/03.png").write_bytes(b"")
    (line,) = without_banners(run(*launcher, *arguments(data, tmp_path / "bad"), status=2).stderr).splitlines()
    assert "person1/03.png" in line


@pytest.mark.checkout
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="network namespaces need root and iproute2")
def test_two_hosts_take_the_steps_that_one_would(faces, tmp_path):
    if "HYDRA" not in run("mpiexec", "--version").stdout:
        pytest.skip("two-hosts gives the options of MPICH's launcher")
    command(*arguments(faces, tmp_path / "one", "--iterations", 10))
    two_hosts = Path(__file__).with_name("two-hosts")
    done = run(two_hosts, *COMMAND, *arguments(faces, tmp_path / "two", "--iterations", 10))
    weights = last_weights(tmp_path / "two", 10)
    np.testing.assert_allclose(weights, last_weights(tmp_path / "one", 10), atol=2e-6)
    assert int(done.stdout.split("bytes sent:")[1]) > 10 * weights.nbytes
