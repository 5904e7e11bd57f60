from __future__ import annotations

import json
from argparse import Namespace

from caffe_siamese_tools.model.embedder import load_run


def run(options: Namespace) -> None:
    result = load_run(options.run, options.gpu).compare(options.a, options.b)
    verdict = "same" if result.same else "different"
    line = f"distance {result.distance:.4f}, threshold {result.threshold:.4f}: {verdict}"
    print(json.dumps({**result._asdict(), "verdict": verdict}) if options.json else line)
