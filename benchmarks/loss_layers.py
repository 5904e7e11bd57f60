"""Each loss over a labelled batch against pytorch-metric-learning's: values, gradients, time and memory.

    tools/run pip install -r benchmarks/requirements.txt
    tools/run python benchmarks/loss_layers.py [--only NAME...]

Both sides normalise the rows, and use every core. For one thread, start it with `taskset -c 0`.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import resource
import sys
from typing import Any, Callable, NamedTuple

import numpy as np

from caffe_siamese.system import count_cores
from common import side_by_side, verdict
from layers import PYTHON, net_of, stepper

SHAPES = [(128, 64), (256, 128), (512, 512), (1024, 512)]
PER_IDENTITY = 4  # as in a generated net
CENTRES = 10_000


class Contender(NamedTuple):
    layer: str
    options: dict[str, Any]
    peer: Callable[[Any, Any, int], tuple[Any, Any]]  # from its modules and the rows' width, to a loss and a miner
    factor: float = 1.0  # their loss over ours

    @property
    def has_centres(self) -> bool:
        return "identities" in self.options


def _triplet(mining: str, miner: Callable[[Any], Any]) -> Contender:
    return Contender(
        "TripletLoss", {"mining": mining}, lambda losses, miners, _: (losses.TripletMarginLoss(0.2), miner(miners))
    )


CONTENDERS = {
    "contrastive": Contender(
        "AllPairsContrastiveLoss", {"linear": True}, lambda losses, *_: (losses.ContrastiveLoss(), None), factor=2
    ),
    "triplet": _triplet("all", lambda miners: None),
    "semi-hard": _triplet("semi-hard", lambda miners: miners.TripletMarginMiner(0.2, "semihard")),
    "batch-hard": _triplet("batch-hard", lambda miners: miners.BatchHardMiner()),
    "supcon": Contender("SupConLoss", {}, lambda losses, *_: (losses.SupConLoss(0.1), None)),
    "arcface": Contender(
        "ArcFaceLoss",
        {"identities": CENTRES},
        lambda losses, _, width: (losses.ArcFaceLoss(CENTRES, width, margin=math.degrees(0.5), scale=64), None),
    ),
    "cosface": Contender(
        "ArcFaceLoss",
        {"identities": CENTRES, "angular_margin": 0, "cosine_margin": 0.35},
        lambda losses, _, width: (losses.CosFaceLoss(CENTRES, width, margin=0.35, scale=64), None),
    ),
}


def batch(count: int, width: int, identities: int = 0, spread: float = 2) -> tuple[np.ndarray, np.ndarray]:
    """Rows `spread` around their identity's centre. About half the different pairs lie inside a margin of 1."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(count) % (identities or count // PER_IDENTITY)
    rows = (1 + spread**2) ** 0.5 + rng.normal(size=(count, width))[labels] + rng.normal(0, spread, (count, width))
    return rows.astype(np.float32), labels


def our_net(contender: Contender, rows: np.ndarray, labels: np.ndarray) -> Any:
    unit = f'layer {{ name: "unit" {PYTHON.format("L2Normalize")} bottom: "rows" top: "unit" }}'
    before, features = ("", "rows") if contender.has_centres else (unit, "unit")  # ArcFaceLoss normalises by itself
    loss = f"""layer {{ name: "loss" type: "Python" bottom: "{features}" bottom: "labels" top: "loss" loss_weight: 1
        python_param {{ module: "caffe_siamese" layer: "{contender.layer}" param_str: "{contender.options}" }} }}"""
    return net_of(before + loss, rows=rows, labels=labels)


def their_step(contender: Contender, net: Any) -> Callable[[], list[Any]]:
    """On the inputs and centres of our `net`. The step returns the loss and the gradients."""
    import torch
    from pytorch_metric_learning import losses, miners

    torch.set_num_threads(count_cores())
    rows, labels = torch.tensor(net.blobs["rows"].data, requires_grad=True), torch.tensor(net.blobs["labels"].data)
    labels, (loss, miner) = labels.long(), contender.peer(losses, miners, rows.shape[1])
    for centres in loss.parameters():
        centres.data = torch.tensor(net.params["loss"][0].data.T.copy())

    def step() -> list[Any]:
        rows.grad = None
        loss.zero_grad()
        value = loss(rows, labels, miner(rows, labels) if miner else None)
        value.backward()
        return [value.detach(), rows.grad, *(centres.grad.T for centres in loss.parameters())]

    return step


def compare(contender: Contender, rows: np.ndarray, labels: np.ndarray) -> tuple[float, float, float]:
    """Their seconds, ours, and the largest relative difference in the loss or a gradient."""
    net = our_net(contender, rows, labels)
    theirs, ours = their_step(contender, net), stepper(net)
    ours()
    found = [net.blobs["loss"].data, net.blobs["rows"].diff, *(blob.diff for blob in net.params.get("loss", ()))]
    difference = max(
        float(np.linalg.norm(contender.factor * own - wanted.numpy()) / np.linalg.norm(wanted.numpy()))
        for own, wanted in zip(found, theirs())
    )
    peer, own = side_by_side([theirs, ours], rounds=5)
    return peer, own, difference


def peak_megabytes(name: str, count: int, width: int, options: dict[str, Any]) -> float:
    """Of a whole process that takes three steps. Call it in a new one."""
    contender = CONTENDERS[name]
    step = stepper(our_net(contender._replace(options={**contender.options, **options}), *batch(count, width)))
    for _ in range(3):
        step()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def check_memory() -> list[bool]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        met = []
        for name in ("contrastive", "triplet", "supcon"):
            small, large = (pool.apply(peak_megabytes, (name, count, 512, {})) for count in (16, 4096))
            met.append(verdict(f"{name}, MB more at 4096 x 512 than at 16", large - small, under=300))
        whole = pool.apply(peak_megabytes, ("arcface", 256, 128, {"identities": 100_000}))
    return [*met, verdict("arcface, MB in all for 100,000 identities at 256 x 128", whole, under=1000)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=CONTENDERS, nargs="+", default=CONTENDERS)
    names, met, speed_ups, differences = parser.parse_args().only, check_memory(), [], []
    rows: dict[str, Any] = {name: (name, SHAPES, {}) for name in names}
    rows.update({f"{name}, 10 identities": (name, SHAPES, {"identities": 10}) for name in names if name == "triplet"})
    if "contrastive" in names:
        shapes = [*SHAPES, (4096, 512)]
        rows["contrastive"] = "contrastive", shapes, {}
        # Rows that nearly coincide take our slower, exact path: here a tenth of all pairs.
        rows["contrastive, rows that nearly coincide"] = "contrastive", shapes, {"identities": 10, "spread": 1e-3}
    print(f"\nOur time and the speed-up at {', '.join(f'{count} x {width}' for count, width in SHAPES)}, and beyond")
    for title, (name, shapes, data) in rows.items():
        row = [compare(CONTENDERS[name], *batch(*shape, **data)) for shape in shapes]
        print(
            f"| {title} | {' | '.join(f'{own * 1e3:.3g} ms, {peer / own:.1f}x' for peer, own, _ in row)} |", flush=True
        )
        speed_ups += [peer / own for peer, own, _ in row]
        if "spread" not in data:  # there the peer's distances have lost their digits
            differences += [difference for *_, difference in row]
    met += [
        verdict("Worst speed-up", min(speed_ups), at_least=2),
        verdict("Largest relative difference", max(differences), under=1e-3),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
