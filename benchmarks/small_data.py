"""Whether what `train` says on 30 identities holds on 10 others: its threshold, and its interval.

    tools/run python benchmarks/small_data.py [--lfw FOLDER] [--omniglot FOLDER]

--lfw has a folder for each person, and --omniglot has alphabet/character/*.png.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import caffe_siamese_tools as siamese
from common import verdict
from real_images import few_of, raw_pixel_error


def over_draws(name: str, identities: list[Path], draws: range) -> list[bool]:
    results = []
    for draw in draws:
        with tempfile.TemporaryDirectory() as folder:
            split = few_of(identities, draw, Path(folder))
            model = siamese.train(split.train, Path(folder, "run"), seed=draw)
            said, found, raw = model.metrics or {}, model.evaluate(split.test), raw_pixel_error(split.test)
        (low, high), at = said["intervals"]["eer"], found["at_threshold"]
        print(
            f"{name} {draw}: said {said['eer']:.1%} ({low:.1%} to {high:.1%}), found {found['eer']:.1%}; "
            f"{at['far']:.1%} false accepts, {at['frr']:.1%} false rejects; raw pixels {raw:.1%}",
            flush=True,
        )
        results.append([max(at["far"], at["frr"]), found["eer"], low <= found["eer"] <= high, raw])
    worse, error, held, raw = np.array(results).T
    print(f"{name}: equal error rate {error.mean():.1%}, which is {error.mean() / raw.mean():.2f} of raw pixels'")
    return [
        verdict(f"{name}: the worse error over the equal error rate", float((worse / error).mean()), under=1.5),
        verdict(f"{name}: share of the intervals that hold", float(held.mean()), at_least=0.8),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--lfw", type=Path)
    parser.add_argument("--omniglot", type=Path)
    parser.add_argument("--first-draw", type=int, default=0, help="tune on other draws than the ten that are reported")
    options, met = parser.parse_args(), []
    draws = range(options.first_draw, options.first_draw + 10)
    if options.omniglot:
        met += over_draws("characters", list(options.omniglot.glob("*/*")), draws)
    if options.lfw:
        met += over_draws("faces", list(options.lfw.iterdir()), draws)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
