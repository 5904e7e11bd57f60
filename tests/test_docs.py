"""The commands of the README and the docs run, on small files of the names they use. Their links lead somewhere."""

import re
import shlex
import shutil
from importlib.util import find_spec

import cv2
import pytest

import caffe_siamese_tools as siamese
from support import COMMAND, MPIEXEC, ROOT, command, run, write_identities, write_image
from support_nets import fc, inputs, layer, random_weights, write
from support_photos import published_file, write_portraits, write_signatures

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {"caffe-siamese": COMMAND, "caffe": ["caffe"], "mpiexec": MPIEXEC}
EXTRAS = {"export": "onnx", "mpiexec": "mpi4py", "--workers": "mpi4py"}
FIGURES = r'equal error rate +\d+\.\d\d%|"eer": [\d.]+'
RESULTS = {  # what each command prints once it has done its work
    "caffe": r"Optimization Done",
    "calibrate": r"threshold [\d.]+: .* false accepts, .* false rejects",
    "compare": r"distance [\d.]+, threshold [\d.]+: (same|different)",
    "convert": r"[1-9]\d* changes, 0 faults",
    "doctor": r"ok +pycaffe.*\nok +caffe binary",
    "embed": r"64 values per image, for 72 images",
    "evaluate": FIGURES,
    "export": r"onnxruntime agrees with Caffe",
    "identify": r"a.jpg: \w+, distance [\d.]+, threshold",
    "generate": r"caffe train --solver /\S+/solver.prototxt",
    "train": FIGURES,
}


def commands(page):
    """Those that start with one of PROGRAMS. The ones that start with tools/ are what runs this suite."""
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    lines = (shlex.split(line, comments=True) for line in "".join(blocks).replace("\\\n", "").splitlines())
    return [words for words in lines if words and words[0] in PROGRAMS]


@pytest.fixture
def desk(faces, strangers, trained, tmp_path):
    """A folder with everything that the pages speak of."""
    shutil.copytree(trained, tmp_path / "RUN")
    shutil.copytree(faces, tmp_path / "faces")
    shutil.copytree(strangers, tmp_path / "DATA")
    picture = cv2.imread(str(faces / "person0/00.png"))
    for name in ("a", "b", "lfw/Al/Al_0001", "lfw/Al/Al_0002", "lfw/Bo/Bo_0001"):
        write_image(tmp_path / f"{name}.jpg", picture := picture[::-1] + 9)
    write(tmp_path, "10 1\n" + "Al 1 2\nAl 1 Bo 1\n" * 10, "pairs.txt")
    for net, weights in [("deploy", "face"), ("ResNet-50-deploy", "ResNet-50-model")]:
        path = write(tmp_path, inputs(data=(1, 3, 8, 8)) + fc("feature", "data"), f"{net}.prototxt")
        random_weights(path, tmp_path / f"{weights}.caffemodel")
    shutil.copy(tmp_path / "face.caffemodel", tmp_path / "fork.caffemodel")
    fork = inputs(data=(2, 3, 8, 8), label=(2,)) + fc("feature", "data")
    fork += layer("Identity2Verify", "pairs", "feature label", "a b sim") + layer("ContrastiveLoss", "loss", "a b sim")
    write(tmp_path, fork, "train.prototxt")
    write(tmp_path, 'net: "train_stock.prototxt" max_iter: 2 lr_policy: "fixed" solver_mode: CPU', "solver.prototxt")
    return tmp_path


def with_real_images(runnable, desk, request):
    """Put photos and scans on the desk. The commands take the face detector from a file, and small batches."""
    published_file("resnet18")
    request.getfixturevalue("onnxruntime")
    write_portraits(desk / "photos", 4, 10)
    write_signatures(desk / "signatures", 4, 10, 4)
    write_identities(desk / "products", 4, 10, (60, 90, 3))
    for seed in range(2):
        write_signatures(desk / f"alphabets/{seed}", 6, 10, 0, seed)
    shutil.rmtree(desk / "DATA")
    write_portraits(desk / "DATA", 4, 3, seed=1)
    for name in "ab":
        shutil.copy(desk / "photos/person0/0.jpg", desk / f"{name}.jpg")
    siamese.load(desk / "RUN").export(desk / "face.onnx")
    detector = ["--face-detector", request.getfixturevalue("detector")]
    small = ["--batch-size", 6, "--workers", 1]
    return [words + detector * ("face" in words) + small * ("train" in words) for words in runnable]


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_commands_run(page, desk, request):
    runnable = [words for words in commands(page) if all(find_spec(EXTRAS.get(word, "re")) for word in words)]
    if not runnable:
        pytest.skip("they all need an extra that is not installed")
    if page.name in ("photos.md", "README.md"):
        runnable = with_real_images(runnable, desk, request)
    for program, *words in runnable:
        trains = "--out" in words and {"train", "generate"} & set(words)
        is_untrained = "--iterations" in words and words[words.index("--iterations") + 1] == "0"
        done = run(*PROGRAMS[program], *words, *(["--iterations", 3] if trains and not is_untrained else []), cwd=desk)
        name = next(word for word in [program, *words] if word in RESULTS)
        assert re.search(RESULTS[name], done.stdout + done.stderr), words
        for option in {"--out", "--report"}.intersection(words):
            assert (desk / words[words.index(option) + 1]).stat().st_size


def test_the_python_example_runs(desk, monkeypatch):
    monkeypatch.chdir(desk)
    names = {}
    exec((ROOT / "docs/python.md").read_text(encoding="utf-8").split("```python")[1].split("```")[0], names)
    assert names["rows"].shape == (3, 64) and (names["rows"][1] == names["rows"][2]).all()
    assert names["figures"]["same_pairs"] == 396 and names["model"].card.threshold.far == 1e-2


def test_help_names_every_documented_command():
    used = {words[1] for page in PAGES for words in commands(page) if words[0] == "caffe-siamese"}
    assert used <= set(re.findall(r"^    (\w+)", command("--help").stdout, re.MULTILINE))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if section:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
