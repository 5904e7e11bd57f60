from __future__ import annotations

from argparse import Namespace

from caffe_siamese_tools.cli.doctor import examine


def run(options: Namespace) -> int:
    healthy = True
    for finding in examine(options.caffe):
        print("ok    " if finding.ok else "FAILED", finding.text, flush=True)
        healthy &= finding.ok
    return 0 if healthy else 1
