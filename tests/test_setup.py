"""Where the set-up takes Caffe's source from, the schema that it writes, and the order of the image's stages."""

import re
import shutil
import sys
import tarfile

import pytest

import support
from caffe_siamese_tools.system.pycaffe import pb

SETUP = support.ROOT / "tools/setup"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source") / "caffe"
    support.run(SETUP / "fetch-caffe", folder, env={"CAFFE_SOURCE": ""})
    return folder


@pytest.fixture
def fetch(tmp_path):
    """Runs a copy of fetch-caffe, for which upstream is the file upstream.tar and apt has the given mirror."""
    for name in "fetch-caffe", "common.sh":
        shutil.copy(SETUP / name, tmp_path)
    script = tmp_path / "fetch-caffe"
    support.edit(
        script, re.search(r"^upstream=.*", script.read_text(), re.M)[0], f"upstream=file://{tmp_path}/upstream.tar"
    )

    def run(mirror, status):
        env = {**support.program(tmp_path / "apt-get", f"echo '{mirror}'"), "CAFFE_SOURCE": ""}
        return support.run(script, tmp_path / "fetched", env=env, status=status).stderr

    return run


def pack(source, path, *more_files):
    with tarfile.open(path, "w") as tarball:
        tarball.add(source, "caffe-99bd997")
        for file in more_files:
            tarball.add(file, "caffe-99bd997/src/caffe/net.cpp")


@pytest.mark.checkout
@pytest.mark.parametrize("mirror", ["", "file://{}/"], ids=["Ubuntu", "the mirror has dropped it"])
def test_the_source_comes_from_upstream_if_no_mirror_has_it(mirror, source, fetch, tmp_path):
    pack(source, tmp_path / "upstream.tar")
    said = fetch(mirror.format(tmp_path), status=0)
    assert ("Debian mirror does not serve" in said) == bool(mirror) and "from Caffe's repository" in said
    support.run("diff", "--recursive", source, tmp_path / "fetched")


@pytest.mark.checkout
@pytest.mark.parametrize("upstream", ["has a changed file", "is out of reach"])
def test_any_other_source_is_refused(upstream, source, fetch, tmp_path):
    if upstream == "has a changed file":
        pack(source, tmp_path / "upstream.tar", __file__)
    said = fetch("", status=2)
    assert "expected checksum" in said and "Set CAFFE_SOURCE to" in said and not (tmp_path / "fetched").exists()


@pytest.mark.checkout
def test_the_schema_module_for_an_old_protoc_equals_protocs_own(source, tmp_path):
    support.run(
        sys.executable, SETUP / "write_schema_module.py", source / "src/caffe/proto/caffe.proto", tmp_path / "ours.py"
    )
    show = "import ours; print(*dir(ours)); print(ours.TEST, ours.LayerParameter(name='a', phase=ours.TEST))"
    names, message = support.run(sys.executable, "-c", show, cwd=tmp_path).stdout.split("\n", 1)
    assert {name for name in dir(pb) if name[0].isupper()} <= set(names.split())
    assert message == f"{pb.TEST} {pb.LayerParameter(name='a', phase=pb.TEST)}\n"


def test_no_stage_before_the_cpu_image_is_for_the_gpu():
    """Docker's legacy builder builds them all."""
    before, found, _ = (support.ROOT / "docker/Dockerfile").read_text().partition(" AS cpu\n")
    assert found and "cuda" not in before.lower()
