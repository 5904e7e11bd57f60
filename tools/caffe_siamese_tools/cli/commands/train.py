from __future__ import annotations

from argparse import Namespace

from caffe_siamese_tools.cli.commands.shared import settings_from
from caffe_siamese_tools.evaluation.scores import table_text
from caffe_siamese_tools.run.settings import Settings
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.messages import say
from caffe_siamese_tools.training.session import train


def run(options: Namespace) -> int | None:
    given, folder = settings_from(options, Settings).absolute(), options.out.absolute()
    status = train(given, folder, options.gpu, options.workers, options.arguments)
    if status is None:
        figures = files.read_record(folder / "metrics.json", "best_step")
        say(f"kept the model of step {figures['best_step']:,}; see {folder / 'report.html'}. On the validation data:")
        print(table_text(figures))
    return status
