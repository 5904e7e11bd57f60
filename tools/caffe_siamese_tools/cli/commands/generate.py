from __future__ import annotations

import shlex
from argparse import Namespace

from caffe_siamese.data.cache import ImageCache
from caffe_siamese_tools.cli.commands.shared import settings_from
from caffe_siamese_tools.run import folder as run_folder
from caffe_siamese_tools.run.recipe import plan
from caffe_siamese_tools.run.settings import Settings
from caffe_siamese_tools.system.messages import say
from caffe_siamese_tools.system.pycaffe import check_gpu


def run(options: Namespace) -> None:
    given, folder = settings_from(options, Settings).absolute(), options.out.absolute()
    if options.gpu is not None:
        check_gpu(options.gpu, needed_now=False)
    with run_folder.locked(folder):
        recipe, notes = run_folder.stored_recipe(folder, given), [f"{folder} already holds this run"]
        if not recipe:
            planned = plan(given)
            recipe, notes = planned.recipe, planned.notes
            for dataset in planned.datasets:
                ImageCache(dataset, recipe.card.preprocessing, megabytes=0)  # reports any bad image
        run_folder.store(recipe, folder, options.gpu)
    for note in notes:
        say(note)
    print(f"caffe train --solver {shlex.quote(str(folder / 'solver.prototxt'))}")
