"""Training steps against PyTorch and against Caffe's own layers, and embedding against ONNX Runtime. One thread each.

    tools/run pip install -r benchmarks/requirements.txt
    tools/run python benchmarks/cpu_speed.py [steps|others|embed]

Our step is all that `train` does in one: drawing and distorting the batch, the net, the loss, Adam and the running
average. PyTorch has the same tower in float32 with its channels last, fused Adam, and one batch that is in memory.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, Callable, NamedTuple

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

import caffe_siamese_tools as siamese
import published_nets
from caffe_siamese.workers import ALONE
from caffe_siamese_tools.nets.chain import built_in
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.nets.tower import Tower
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.system.processes import python_running
from caffe_siamese_tools.system.pycaffe import caffe
from caffe_siamese_tools.training.solver import Solver
from common import side_by_side, verdict

Step = Callable[[], object]


class Case(NamedTuple):
    tower: Tower
    shape: tuple[int, int, int]
    batch: int


CASES = {
    "lenet": Case(built_in("lenet", (1, 28, 28), None), (1, 28, 28), 32),
    "convnet": Case(built_in("convnet", (3, 64, 64), None), (3, 64, 64), 64),
    "MobileFaceNet": Case(published_nets.mobilefacenet(), (3, 112, 112), 16),
    "ResNet-18": Case(published_nets.resnet18(), (3, 112, 112), 32),
}
# No kernel was tuned on these.
OTHERS = {
    "MobileNet": Case(published_nets.mobilenet_v1(), (3, 224, 224), 8),
    "MobileNetV2": Case(published_nets.mobilenet_v2(), (3, 224, 224), 8),
}


def write_run(case: Case, folder: Path, **options: Any) -> RunFolder:
    """A generated run of the tower, on smooth random JPEGs of its size."""
    channels, height, width = case.shape
    rng = np.random.default_rng(0)
    count = max(400, 4 * case.batch)
    for number in range(count):
        identity = folder / f"data/{number % (count // 10)}"
        identity.mkdir(parents=True, exist_ok=True)
        pixels = cv2.resize(rng.integers(256, size=(12, 12, channels), dtype=np.uint8), (width, height))
        cv2.imwrite(str(identity / f"{number}.jpg"), pixels)
    (folder / "net").write_text(to_text(case.tower.deploy(case.shape)))
    siamese.generate(
        folder / "data", folder / "run", backbone=folder / "net", batch_size=case.batch, iterations=10**6, **options
    )
    return RunFolder(folder / "run")


def our_step(run: RunFolder) -> Step:
    solver = Solver(run.read_definition(), run.path, ALONE, native=False)
    return solver.step


def native_step(run: RunFolder) -> Step:
    """What `caffe train` does."""
    return partial(caffe.get_solver(str(run.solver)).step, 1)


def torch_step(case: Case) -> Step:
    import torch

    from torch_tower import trainer

    torch.set_num_threads(1)
    images = torch.randn(case.batch, *case.shape).contiguous(memory_format=torch.channels_last)
    return partial(trainer(case.tower, case.shape, "cpu"), images, torch.arange(case.batch) // 4)


_PEAK = "; print(re.findall(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[0])"
_STEPS = "import cpu_speed as b; step = b.{}(b.RunFolder(sys.argv[1])); step(); step(); step()"
_EMBED = "import caffe_siamese_tools as s, glob; s.load(sys.argv[1]).embed(glob.glob(sys.argv[1] + '/../data/*/*'))"
_STAY_NATIVE = "from caffe_siamese_tools.model import embedder; embedder._WORTH_STAND_INS = float('inf'); "


def peak_megabytes(code: str, run: RunFolder) -> float:
    """Of a process that does nothing but `code`."""
    return int(subprocess.check_output([*python_running(f"import re; {code}{_PEAK}"), str(run.path)])) / 1024


def time_steps(name: str, case: Case, with_torch: bool) -> tuple[list[float], bool]:
    """Seconds a step for us, for Caffe's own layers and perhaps for PyTorch; and whether the memory is in bounds."""
    with tempfile.TemporaryDirectory() as folder:
        run = write_run(case, Path(folder))
        jobs = [our_step(run), native_step(run)]
        for _ in range(32):  # the running average looks at every one of the first steps, and then at every fourth
            jobs[0]()
        if with_torch:
            jobs.append(torch_step(case))
        four_steps = [partial(lambda job: [job() for _ in range(4)], job) for job in jobs]
        seconds = [total / 4 for total in side_by_side(four_steps, seconds=3, rounds=5)]
        ours, native = (peak_megabytes(_STEPS.format(job), run) for job in ("our_step", "native_step"))
    times = ", ".join(f"{who} {1000 * each:.1f} ms" for who, each in zip(("ours", "native", "PyTorch"), seconds))
    print(f"{name}, {case.batch} of {case.shape}: {times}; peak {ours:.0f} MB, native {native:.0f} MB")
    return seconds, verdict("  memory over the native net's", ours / native, under=1.25)


def steps() -> list[bool]:
    met, gains = [], []
    for name, case in CASES.items():
        (ours, _, theirs), fits = time_steps(name, case, with_torch=True)
        gains.append(theirs / ours)
        met += [fits, verdict("  times as fast as PyTorch", gains[-1], at_least=2 if name == "MobileFaceNet" else 1)]
    return [*met, verdict("geometric mean", statistics.geometric_mean(gains), at_least=1.5)]


def others() -> list[bool]:
    met = []
    for name, case in OTHERS.items():
        (ours, native), fits = time_steps(name, case, with_torch=False)
        met += [fits, verdict("  times as fast as `caffe train`", native / ours, at_least=2.5)]
    return met


def embed() -> list[bool]:
    """Both decode the same files. ONNX Runtime gets the batch size that suits it best."""
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        run = write_run(CASES["MobileFaceNet"], Path(folder))
        solver = run.solver.read_text().replace("max_iter: 1000000", "max_iter: 10")
        run.solver.write_text(solver)
        model = siamese.train(
            Path(folder, "data"), run.path, backbone=Path(folder, "net"), batch_size=16, iterations=10**6
        )
        model.export(Path(folder, "model.onnx"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options, providers=["CPUExecutionProvider"])
        paths, pixels = sorted(map(str, Path(folder).glob("data/*/*")))[:192], model.card.preprocessing

        def theirs(batch: int) -> np.ndarray:
            rows = []
            for start in range(0, len(paths), batch):
                images: Any = [cv2.imread(path) for path in paths[start : start + batch]]
                rows += session.run(None, {"data": cv2.dnn.blobFromImages(images, pixels.scale, mean=pixels.mean)})
            return np.concatenate(rows)

        difference = np.abs(model.embed(paths) - theirs(1)).max()
        jobs = [partial(model.embed, paths), *(partial(theirs, batch) for batch in (1, 4, 16))]
        ours, *others = (1000 * seconds / len(paths) for seconds in side_by_side(jobs, rounds=3))
        peak, native = (peak_megabytes(code, run) for code in (_EMBED, _STAY_NATIVE + _EMBED))
    print(f"MobileFaceNet, an image: ours {ours:.2f} ms, ONNX Runtime {min(others):.2f} ms")
    print(f"their embeddings differ by {difference:.1g}; peak {peak:.0f} MB, native {native:.0f} MB")
    return [
        verdict("  times as fast as ONNX Runtime", min(others) / ours, at_least=1.5),
        verdict("  memory over the native net's", peak / native, under=1.25),
    ]


def main() -> int:
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        parts = [part for part in (steps, others, embed) if part.__name__ in sys.argv or len(sys.argv) == 1]
        met = [each for part in parts for each in part()]
        return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
