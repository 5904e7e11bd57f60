"""Batches that helpers prepare are those that the feed gives in place, whatever happens to the helpers."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import support
from caffe_siamese.data import helpers, prefetching
from caffe_siamese.data.prefetching import TRIAL_BATCHES, Trial
from caffe_siamese.errors import InputError
from caffe_siamese.layers import pair_data as pair_data_layer
from caffe_siamese.system import count_cores
from caffe_siamese.workers import sharing_batches
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text, pb
from support_data import pair_data, worker

pytestmark = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="looks for processes in /proc")
two_cores = pytest.mark.skipif(count_cores() < 2, reason="helpers start only with a core to spare")
SMALL = {"batch_size": 8, "distort": 1, "mirror": True}
DEAR = {"batch_size": 16, "distort": 1, "height": 128, "width": 128, "cache_mb": 0}  # milliseconds on any machine


@contextmanager
def helped(source, count=3, phase=caffe.TRAIN, **options):
    """A net whose PairData has `count` cores and wants them all, however quick its batches are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pair_data_layer, "count_cores", lambda: count)
        patch.setattr(Trial, "helpers_wanted", lambda _: count)
        net = load_net_text(pair_data(source, **{**SMALL, **options}), phase)
        with closing(net.layers[0].prefetcher):
            yield net


def check_batches(net, numbers):
    feed = net.layers[0].feed
    for number in numbers:
        tops, images = net.forward(), np.empty((feed.count, *feed.options.shape), np.float32)
        np.testing.assert_array_equal(tops["label"], feed.fill(number, images))
        np.testing.assert_array_equal(tops["data"], images)


def helpers_of(net):
    running = net.layers[0].prefetcher.helpers
    return list(running.process_ids) if running else []


def status_of(process_id):
    """Its state and its parent."""
    try:
        state, parent = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return "gone", 0
    return state, int(parent)


def wait_until(condition):
    deadline = time.monotonic() + 30  # less than IDLE_SECONDS, after which helpers end anyway
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def have_ended(process_ids):
    return all(status_of(each)[0] in ("gone", "Z") for each in process_ids)


@settings(max_examples=6)
@given(st.integers(2, 4), st.sampled_from(["groups", "adjacent"]), st.sampled_from([0, 100]), st.integers(0, 2**20))
def test_the_batches_are_the_same_also_after_a_jump(faces, count, layout, cache_mb, jump):
    with helped(faces, count, batches=layout, cache_mb=cache_mb) as net:
        check_batches(net, range(TRIAL_BATCHES + 6))
        first = helpers_of(net)
        net.params["in"][0].data[...] = np.where(jump >> np.arange(48) & 1, 1, -1)  # as a restore does
        check_batches(net, range(jump, jump + 2 * TRIAL_BATCHES + 6))
        second = helpers_of(net)
        assert len(first) == len(second) == count
    assert {status_of(each)[0] for each in first + second} == {"gone"}


def test_helpers_do_the_work_and_hold_none_of_the_parents_files(faces, tmp_path):
    with open(tmp_path / "lock", "w"), helped(faces) as net:
        check_batches(net, range(TRIAL_BATCHES))
        net.layers[0].feed._cache = None  # so this process could fill no batch
        for _ in range(6):
            assert net.forward()["data"].any()
        for each in helpers_of(net):
            assert len(os.listdir(f"/proc/{each}/fd")) == 4  # the standard three, and its line


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_helper_that_dies_or_stalls_is_replaced(fate, faces, monkeypatch):
    with helped(faces) as net:
        check_batches(net, range(10))
        lost = helpers_of(net)
        os.kill(lost[1], fate)
        with monkeypatch.context() as patch:
            patch.setattr(prefetching, "PATIENCE_SECONDS", 0.1)
            check_batches(net, range(10, 20))
        check_batches(net, range(20, 40))
        assert {status_of(each)[0] for each in lost} == {"gone"} and len(helpers_of(net)) == 3


def test_helpers_leave_stop_signals_to_the_parent(faces):
    with helped(faces) as net:
        check_batches(net, range(14))
        before = helpers_of(net)
        for each, number in zip(before, (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)):
            os.kill(each, number)
        check_batches(net, range(14, 30))
        assert helpers_of(net) == before


def test_the_helpers_of_an_unused_net_end_and_it_still_works(faces, monkeypatch):
    monkeypatch.setattr(helpers, "IDLE_SECONDS", 0.2)
    with helped(faces) as net:
        check_batches(net, range(TRIAL_BATCHES))
        idle = helpers_of(net)
        assert idle
        wait_until(lambda: have_ended(idle))
        check_batches(net, range(TRIAL_BATCHES, 20))


def test_a_system_that_refuses_more_processes_is_no_error(faces, monkeypatch):
    started = []

    def fork_once(fork=os.fork):
        if started:
            raise OSError(errno.EAGAIN, "no more processes")
        started.append(fork())
        return started[0]

    monkeypatch.setattr(os, "fork", fork_once)
    with helped(faces) as net:
        check_batches(net, range(12))
        assert not helpers_of(net) and status_of(started[0])[0] == "gone"


def test_a_fork_of_the_program_takes_no_batch_from_its_helpers(faces):
    with helped(faces) as net:
        check_batches(net, range(10))
        running = net.layers[0].prefetcher.helpers
        if not (child := os.fork()):
            try:
                running.take(print, 1)
            finally:
                running.close()
                os._exit(0)
        os.waitpid(child, 0)
        check_batches(net, range(10, 20))
        assert net.layers[0].prefetcher.helpers is running


def test_a_helpers_error_is_raised_as_it_would_be_without(faces, tmp_path):
    folder = shutil.copytree(faces, tmp_path / "faces")
    with helped(folder, cache_mb=0) as net:
        check_batches(net, range(10))
        shutil.rmtree(folder / "person3")
        with pytest.raises(InputError, match=r"PairData.*person3.*No such file"):
            for _ in range(100):
                net.forward()
        assert not helpers_of(net)


def test_no_helper_starts_in_a_test_net(faces):
    with helped(faces, phase=caffe.TEST) as net:
        check_batches(net, range(12))
        assert not helpers_of(net)


def test_workers_that_fill_the_cores_get_helpers_only_on_a_gpu(faces):
    with sharing_batches(worker(0, 2)), helped(faces, 2) as net:
        check_batches(net, range(12))
        assert len(helpers_of(net)) == (0 if support.GPU is None else 2)


@pytest.mark.parametrize(
    ("fill", "rest", "busy", "wanted"),
    [(0.0002, 0.001, 0.001, 0), (0.004, 0.15, 0.15, 0), (0.004, 0.15, 0, 2), (0.046, 0.008, 0.008, 13)],
    ids=["a quick batch", "a slow net on the CPU", "a net that waits", "a quick net"],
)
def test_how_many_helpers_are_wanted(fill, rest, busy, wanted):
    trial = Trial(0)
    trial.fill_seconds, trial._rest_seconds, trial._rest_busy_seconds = fill, rest, busy
    assert trial.helpers_wanted() == wanted


def caffe_train(folder, faces, steps, *arguments, launcher=()):
    """Starts the binary on a net that is little more than its data."""
    layer = pair_data(faces, ("data", "sim"), "param { lr_mult: 0 }", batches="halves", scale=0.002, **DEAR)
    (folder / "net").write_text(f"""{layer}
        layer {{ name: "few" type: "Pooling" bottom: "data" top: "few" pooling_param {{ kernel_size: 8 stride: 8 }} }}
        layer {{ name: "ip" type: "InnerProduct" bottom: "few" top: "ip"
                 inner_product_param {{ num_output: 4 weight_filler {{ type: "xavier" }} }} }}
        layer {{ name: "cut" type: "Slice" bottom: "ip" top: "a" top: "b" slice_param {{ axis: 0 }} }}
        layer {{ name: "loss" type: "ContrastiveLoss" bottom: "a" bottom: "b" bottom: "sim" top: "loss" }}""")
    (folder / "solver").write_text(f"""net: "net" base_lr: 0.01 lr_policy: "fixed" momentum: 0.9 max_iter: {steps}
        snapshot: 30 snapshot_prefix: "s" random_seed: 1 solver_mode: CPU""")
    words = [*launcher, "caffe", "train", "--solver", "solver", *arguments, *map(str, support.device())]
    return subprocess.Popen(words, cwd=folder, stderr=subprocess.PIPE, env={**os.environ, "GLOG_minloglevel": "2"})


def children_once_there(process):
    found = []

    def look():
        assert process.poll() is None, process.stderr.read()
        if len(found) < 2:
            found[:] = [each for each in filter(str.isdigit, os.listdir("/proc")) if status_of(each)[1] == process.pid]
        return len(found) > 1

    wait_until(look)
    return found


@two_cores
def test_caffe_train_learns_the_same_with_helpers_and_resumes_exactly(faces, tmp_path):
    def weights(*arguments, launcher=()):
        with caffe_train(tmp_path, faces, 90, *arguments, launcher=launcher) as process:
            children = [] if launcher else children_once_there(process)
            assert process.wait(300) == 0, process.stderr.read()
        wait_until(lambda: have_ended(children))
        model = tmp_path / "s_iter_90.caffemodel"
        layers = pb.NetParameter.FromString(model.read_bytes()).layer
        model.unlink()
        return next(list(layer.blobs[0].data) for layer in layers if layer.name == "ip")

    one_core = (
        f"import os, sys; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); os.execvp('caffe', sys.argv[1:])"
    )
    alone = weights(launcher=[sys.executable, "-c", one_core])
    assert alone == weights() == weights("--snapshot", "s_iter_30.solverstate") and np.isfinite(alone).all()


@two_cores
def test_killing_caffe_train_leaves_no_helper(faces, tmp_path):
    with caffe_train(tmp_path, faces, 10**6) as process:
        try:
            children = children_once_there(process)
        finally:
            process.kill()
    wait_until(lambda: have_ended(children))
    assert len(children) > 1
