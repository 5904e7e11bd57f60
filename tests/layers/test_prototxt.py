"""The files in prototxt/ are current, and they train."""

import re
import runpy
import shutil

import pytest
from google.protobuf import text_format

import caffe_siamese
import support
from caffe_siamese_tools.nets.layouts import LAYOUTS
from caffe_siamese_tools.system.pycaffe import caffe, pb

FOLDER = support.ROOT / "prototxt"


def parsed(text, name):
    return text_format.Parse(text, pb.SolverParameter() if name == "solver" else pb.NetParameter())


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A working directory with a copy of prototxt/, for snapshots to land in."""
    shutil.copytree(FOLDER, tmp_path / "prototxt")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ready_nets_are_what_the_generator_makes(layout):
    generated = runpy.run_path(str(FOLDER / "regenerate.py"))["generated"](layout)
    assert {support.ROOT / path for path in generated} == set((FOLDER / layout).glob("*.prototxt"))
    for path, text in generated.items():
        kept = (support.ROOT / path).read_text()
        assert parsed(kept, path.stem) == parsed(text, path.stem), "run prototxt/regenerate.py"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ready_nets_train_from_the_repository_root(root, layout):
    solver = caffe.get_solver(f"prototxt/{layout}/solver.prototxt")
    solver.step(1)
    solver.snapshot()
    assert solver.test_nets[0].forward()["loss"] > 0
    deploy = caffe.Net(f"prototxt/{layout}/deploy.prototxt", caffe.TEST)
    deploy.copy_from(f"prototxt/{layout}/snapshot_iter_1.caffemodel")
    assert all((blobs[0].data == solver.net.params[name][0].data).all() for name, blobs in deploy.params.items())


@pytest.mark.parametrize("kind", caffe_siamese.__all__)
def test_each_layer_has_an_example_that_learns_under_the_binary(root, kind):
    example = f"prototxt/layers/{getattr(caffe_siamese, kind).__module__.rpartition('.')[2]}.prototxt"
    assert f'layer: "{kind}"' in (root / example).read_text()
    solver = root / "prototxt/layers/solver.prototxt"
    solver.write_text(re.sub(r"(?m)^net: .*", f'net: "{example}"', solver.read_text()))
    log = support.run("caffe", "train", "--solver", solver, *support.device(), env={"GLOG_minloglevel": "0"}).stderr
    losses = [float(value) for value in re.findall(r"Iteration \d+.*, loss = (\S+)", log)]
    assert losses[-1] < 0.8 * losses[0]
