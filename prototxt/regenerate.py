"""Rewrite the ready nets and solvers in this folder: tools/run python prototxt/regenerate.py"""

from __future__ import annotations

from pathlib import Path

from google.protobuf import text_format

from caffe_siamese_tools.cli.commands import FASHION_MNIST
from caffe_siamese_tools.nets.layouts import LAYOUTS
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.nets.solver import SolverFiles, placed
from caffe_siamese_tools.run.generation import new_run
from caffe_siamese_tools.run.options import TrainOptions
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.pycaffe import pb

HEADER = "# Made by prototxt/regenerate.py. From the repository root: tools/run caffe train --solver {}\n"


def generated(layout: str) -> dict[Path, str]:
    """What the generator makes of Fashion-MNIST by default, under paths relative to the repository root."""
    data, test = (f"{FASHION_MNIST}/{part}-images-idx3-ubyte.gz" for part in ("train", "t10k"))
    run, folder = new_run(TrainOptions(data=data, test=test, layout=layout)).definition, Path("prototxt", layout)
    # Caffe makes no folder for snapshots, so they go beside the nets.
    paths = SolverFiles(folder / "train.prototxt", folder / "test.prototxt", folder / "snapshot", None)
    solver = to_text(text_format.Parse(placed(run.solver, paths, None), pb.SolverParameter()))
    texts = {"train": run.train.text, "test": run.test.text, "deploy": run.deploy.text, "solver": solver}
    header = HEADER.format(folder / "solver.prototxt")
    return {folder / f"{name}.prototxt": header + text for name, text in texts.items()}


def main() -> None:
    root = Path(__file__).resolve().parents[1]
    for layout in LAYOUTS:
        for path, text in generated(layout).items():
            (root / path).parent.mkdir(exist_ok=True)
            files.write(root / path, text.encode())
            print(path)


if __name__ == "__main__":
    main()
