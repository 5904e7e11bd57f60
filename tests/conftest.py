import os

import cv2
import pytest
from hypothesis import HealthCheck, settings

import support
from caffe_siamese.system import count_cores

settings.register_profile(
    "quick", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# BLAS threads and MPI ranks spin while they wait, which takes the cores from the tests beside them.
SLEEP_WHEN_IDLE = {
    "OPENBLAS_THREAD_TIMEOUT": "4",
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


def pytest_addoption(parser):
    parser.addoption("--gpu", type=int, metavar="ID", help="run Caffe on this GPU, against its native GPU layers")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """With pytest-xdist, the tests run in a process per core. `-n 0` runs them in this one."""
    is_worker = hasattr(config, "workerinput")
    if config.pluginmanager.hasplugin("xdist") and config.option.numprocesses is None and not is_worker:
        config.option.numprocesses, config.option.dist = "auto", "worksteal"
    if getattr(config.option, "numprocesses", None):
        os.environ.update({**SLEEP_WHEN_IDLE, **os.environ})


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return min(count_cores(), 8)  # each has its own session fixtures, so more gain little


def pytest_configure(config):
    from caffe_siamese_tools.system.devices import use_device

    support.GPU = config.getoption("--gpu")
    if support.GPU is not None:
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # the tolerances are those of float32; one test lifts this
    use_device(support.GPU)


@pytest.fixture(scope="session")
def faces(tmp_path_factory):
    """A folder per identity: 6 identities of 12 colour images, 24 x 20. Do not change it."""
    return support.write_identities(tmp_path_factory.mktemp("faces"), 6, 12)


@pytest.fixture(scope="session")
def trained(faces, tmp_path_factory):
    """A finished run on `faces`. Copy it before changing it."""
    run = tmp_path_factory.mktemp("trained") / "run"
    support.command("train", faces, "--out", run, "--iterations", 40, "--batch-size", 16, *support.device())
    return run


@pytest.fixture(scope="session")
def onnxruntime():
    pytest.importorskip("onnx")
    return pytest.importorskip("onnxruntime")


@pytest.fixture(scope="session")
def opencv_reads_caffe():
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("OpenCV 5 reads no Caffe models")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """A folder for property tests, whose examples cannot each have a `tmp_path`."""
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="session")
def strangers(tmp_path_factory):
    """Other people than `faces`, under the very same file names."""
    return support.write_identities(tmp_path_factory.mktemp("strangers"), 6, 12, seed=1)


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    """The path of YuNet's file, which this process then uses."""
    from caffe_siamese.data.faces import use_detector
    from support_photos import detector_file

    path = detector_file(tmp_path_factory.mktemp("detector"))
    use_detector(path)
    return path
