from __future__ import annotations

import os
from argparse import Namespace

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.conversion import convert
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.messages import printable


def run(options: Namespace) -> None:
    if options.out.exists() and os.path.samefile(options.net, options.out):
        raise InputError(f"{options.out}: is the input, which is never changed; choose another --out")
    files.check_writable(options.out, options.force)
    result = convert(options.net, options.loss)
    files.write(options.out, result.text)
    for kind, lines in [("changed", result.changes), ("note", result.notes), ("FAULT", result.faults)]:
        for line in lines:
            print(printable(f"{kind}: {line}"))
    print(printable(f"{options.out}: {len(result.changes)} changes, {len(result.faults)} faults left to mend"))
