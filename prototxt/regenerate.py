"""Rewrite the ready nets and solvers in this folder: tools/run python prototxt/regenerate.py"""

from __future__ import annotations

from pathlib import Path

from google.protobuf import text_format

from caffe_siamese_tools.cli.parser import FASHION_MNIST
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.nets.solver import placed
from caffe_siamese_tools.run.recipe import plan
from caffe_siamese_tools.run.settings import LAYOUTS, Settings
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.pycaffe import pb

HEADER = "# Made by prototxt/regenerate.py. From the repository root: tools/run caffe train --solver {}\n"


def generated(layout: str) -> dict[Path, str]:
    """What the generator makes of Fashion-MNIST by default, under paths relative to the repository root."""
    data, test = (f"{FASHION_MNIST}/{part}-images-idx3-ubyte.gz" for part in ("train", "t10k"))
    recipe, folder = plan(Settings(data=data, test=test, layout=layout)).recipe, Path("prototxt", layout)
    solver = text_format.Parse(placed(recipe.solver, folder, None, False), pb.SolverParameter())
    solver.snapshot_prefix = str(folder / "snapshot")  # Caffe makes no folder for them
    texts = {"train": recipe.train, "test": recipe.test, "deploy": recipe.deploy, "solver": to_text(solver)}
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
