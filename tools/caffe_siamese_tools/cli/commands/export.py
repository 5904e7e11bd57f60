from __future__ import annotations

from argparse import Namespace

from caffe_siamese.errors import InputError
from caffe_siamese_tools.cli.commands.shared import open_model
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.messages import say


def run(options: Namespace) -> None:
    files.check_writable(options.out, options.force)
    try:
        from caffe_siamese_tools.model.onnx_export import export
    except ModuleNotFoundError as error:
        raise InputError(f"export needs {error.name}: install this project with its 'export' extra") from None
    content, difference = export(open_model(options))
    files.write(options.out, content)
    say(f"{options.out}: onnxruntime agrees with Caffe to {difference:.1g}")
