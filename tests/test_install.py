"""The wheel, used away from this checkout; and what `tools/run` says when it cannot set up."""

import os
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import support
import support_layers as nets

pytestmark = pytest.mark.checkout

NET = (
    nets.input_layer(data=[[0], [0]], labels=[0, 0])
    + nets.layer("InnerProduct", "data", "x", "inner_product_param { num_output: 1 }")
    + nets.ours("Identity2Verify", "x labels", "a b sim")
    + nets.layer("Power", "b", "moved", "power_param { shift: 1 }")
    + nets.pair_loss(bottoms="a moved sim")
)
STEP = """
import caffe, caffe_siamese
solver = caffe.get_solver("solver.prototxt")
solver.step(1)
print(caffe_siamese.__file__, solver.net.blobs["loss"].data)"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    support.run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, support.ROOT)
    return next(folder.glob("*.whl"))


class Installation:
    """Another virtual environment, which has this one's Caffe and dependencies but not its link to the checkout."""

    def __init__(self, source, folder):
        self.prefix, self.work = folder / "venv", folder / "elsewhere"
        self.work.mkdir()
        nets.solver_file(self.work, NET, "display: 1")
        support.overlay_environment(self.prefix)
        self.packages = next(self.prefix.glob("lib/*/site-packages"))
        self.run("python", "-m", "pip", "install", "--no-deps", "--ignore-installed", "--no-compile", source)

    def run(self, *command, **env):
        path = os.pathsep.join([f"{self.prefix}/bin", f"{sys.prefix}/libexec", os.environ["PATH"]])
        clean = {"PATH": path, "PYTHONPATH": "", "NUMBA_CACHE_DIR": "", "GLOG_minloglevel": "0"}
        return support.run(*command, cwd=self.work, env={**clean, **env})

    def train(self, **env):
        return self.run("caffe", "train", "--solver", "solver.prototxt", **env)


def test_the_wheel_holds_all_the_source_and_the_licence(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    for package in support.ROOT / "python_layers/caffe_siamese", support.ROOT / "tools/caffe_siamese_tools":
        files = [path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
        assert {path.relative_to(package.parent).as_posix() for path in files} <= names
    assert any(name.endswith("/LICENSE") for name in names) and not any("__pycache__" in name for name in names)


def test_it_works_from_any_directory_and_compiles_its_kernels_once(wheel, tmp_path):
    installed = Installation(wheel, tmp_path)
    assert installed.run("python", "-c", STEP).stdout == f"{installed.packages}/caffe_siamese/__init__.py 0.5\n"
    again = installed.train(NUMBA_DEBUG_CACHE="1", PYTHONUNBUFFERED="1")
    assert "loss = 0.5" in again.stderr
    assert f"data loaded from '{installed.packages}" in again.stdout and "saved" not in again.stdout
    assert installed.run("caffe-siamese", "doctor").stdout.count("runs our layers") == 2


def test_installed_from_a_git_url_it_trains_exports_and_compares(faces, tmp_path):
    repository = tmp_path / "repository"
    for name in "python_layers", "tools":
        shutil.copytree(support.ROOT / name, repository / name)
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(support.ROOT / name, repository)
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]:
        support.run(*git, *words)
    installed = Installation(f"git+{repository.as_uri()}", tmp_path)
    shutil.rmtree(repository)
    installed.run("caffe-siamese", "train", faces, "--out", "run", "--iterations", 2, "--workers", 1)
    assert "equal error rate" in (installed.work / "run/report.html").read_text(encoding="utf-8").lower()
    installed.run("caffe-siamese", "export", "run", "--out", "model.onnx")
    assert (installed.work / "model.onnx").stat().st_size
    image = faces / "person0/00.png"
    assert installed.run("caffe-siamese", "compare", "run", image, image).stdout.rstrip().endswith("same")


def test_it_works_with_nowhere_to_write(wheel, tmp_path):
    """Permissions do not stop root, so a file lies wherever a cache folder could be made."""
    installed, home = Installation(wheel, tmp_path), tmp_path / "home"
    for blocker in [home, *(path.with_name("__pycache__") for path in installed.packages.rglob("__init__.py"))]:
        blocker.touch()
    before = set(tmp_path.rglob("*"))
    assert "loss = 0.5" in installed.train(HOME=str(home), XDG_CACHE_HOME=str(home)).stderr
    assert set(tmp_path.rglob("*")) == before


@pytest.fixture
def refusal(tmp_path):
    """Runs a copy of `tools/run`, which has to give up before it builds anything. Returns its last words."""
    root = tmp_path / "a clone"
    shutil.copytree(support.ROOT / "tools/setup", root / "tools/setup")
    for name in "tools/run", "pyproject.toml":
        shutil.copy(support.ROOT / name, root / name)

    def run(*command, **env):
        before = list(root.glob(".venv/**"))
        done = support.run(root / "tools/run", *command, status=2, env={"CAFFE_SOURCE": "", **env}, cwd=tmp_path)
        assert not done.stdout and list(root.glob(".venv/**")) == before
        return done.stderr.splitlines()[-1]

    return run


def test_no_command(refusal):
    assert "usage: tools/run CMD" in refusal()


def test_a_virtual_environment_of_the_users_own_is_left_alone(refusal, tmp_path):
    mine = tmp_path / "a clone/.venv/mine"
    mine.mkdir(parents=True)
    for _ in range(2):
        assert "was not made by tools/run" in refusal("true")
    assert mine.exists()


def test_no_apt(refusal, tmp_path):
    for name in "bash", "cat", "cksum", "dirname", "flock", "readlink", "rm", "sed":
        (tmp_path / name).symlink_to(shutil.which(name))
    assert re.search(r"needs apt.*pip install.*docs/install\.md", refusal("true", PATH=str(tmp_path)))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("gone.tar", "cannot read gone.tar"),
        ("file://{}/gone.tar", "cannot download file://"),
        ("text.tar", "not a tarball"),
        ("other.tar", "holds no src/caffe/proto/caffe.proto"),
    ],
)
def test_a_bad_caffe_source(refusal, tmp_path, source, cause):
    (tmp_path / "text.tar").write_text("<html>Not found</html>")
    with tarfile.open(tmp_path / "other.tar", "w") as other:
        other.add(Path(__file__), "README")
    message = refusal("true", CAFFE_SOURCE=source.format(tmp_path))
    assert cause in message and "Set CAFFE_SOURCE to" in message
