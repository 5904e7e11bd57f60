"""Making a run folder ready for the workers: a new run is written, and one that exists is checked."""

from __future__ import annotations

import os
from dataclasses import replace

from caffe_siamese.data.fingerprints import union
from caffe_siamese.errors import InputError, counted
from caffe_siamese_tools.nets.anatomy import NotARunNet
from caffe_siamese_tools.nets.prototxt import parse
from caffe_siamese_tools.run.data import RunData, open_run_data, unseen_by_start
from caffe_siamese_tools.run.edits import edit_since_finishing, follow_train_net
from caffe_siamese_tools.run.folder import Accepted, RunFolder
from caffe_siamese_tools.run.generation import new_run
from caffe_siamese_tools.run.options import TrainOptions
from caffe_siamese_tools.run.seen import inherited, read_seen, stored_seen
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.messages import say
from caffe_siamese_tools.system.pycaffe import pb
from caffe_siamese_tools.training.snapshots import stored_data_digests


def prepare_to_generate(folder: RunFolder, options: TrainOptions, gpu: int | None) -> None:
    if not folder.record.exists():
        _create(folder, options, gpu)
        return
    _check_options(folder, options)
    folder.point_solver(gpu)
    if not folder.metrics.exists():
        try:
            _take_up(folder, gpu)
        except NotARunNet:
            say(f"{folder.deploy_net.name} and {folder.card.name} cannot follow {folder.train_net.name} as it is now")
    say(f"{folder.path} already holds this run")


def prepare_to_train(folder: RunFolder, options: TrainOptions, gpu: int | None) -> RunData | None:
    """Returns the run's data, decoded; or None if there is nothing left to train."""
    if not folder.record.exists():
        return _create(folder, options, gpu)
    _check_options(folder, options)
    folder.check_results_are_ours()
    if not folder.metrics.exists():
        return _take_up(folder, gpu)
    _check_finished(folder)
    if folder.weights.exists():
        folder.point_solver(gpu)
        say(f"{folder.path} is already trained")
        return None
    if not folder.snapshot_steps():
        raise InputError(f"{folder.path}: its {folder.weights.name} and its snapshots are lost; choose another --out")
    data = _take_up(folder, gpu)
    folder.metrics.unlink()  # the model will come from the last snapshot, and so will new figures
    return data


def _create(folder: RunFolder, options: TrainOptions, gpu: int | None) -> RunData:
    run = new_run(options)
    run.store(folder, gpu)
    say(*run.notes)
    return run.data


def _check_options(folder: RunFolder, options: TrainOptions) -> None:
    if changes := folder.read_record().changes(options):
        raise InputError(f"{folder.path}: holds a run with other settings ({'; '.join(changes)}); choose another --out")


def _take_up(folder: RunFolder, gpu: int | None) -> RunData:
    """Carry the user's edits through the run, and record the images that it is about to see."""
    definition = follow_train_net(folder)
    data, seen = open_run_data(definition), stored_seen(folder)
    trained, validated = data.training.fingerprints, data.validation.fingerprints
    solver = parse(definition.solver, pb.SolverParameter(), folder.solver)
    if not solver.max_iter:
        trained = seen.trained
    elif any(folder.snapshot_steps()):
        if _data_has_changed(folder, data):
            raise InputError(f"{folder.path}: its data has changed since it was last trained; choose another --out")
        seen = read_seen(folder)
        trained, validated = union(seen.trained, trained), union(seen.validated, validated)
        if data.count_leaked() or data.digests() != _trained_on(folder):
            say("this run began before copies and strays were kept apart, so its validation figures may flatter it")
    elif leaked := data.count_leaked():
        raise InputError(
            f"{folder.train_net}: it would train on {counted(leaked, 'image')} that {folder.test_net.name} "
            "validates on; give both nets the same holdout, or name the validation data under exclude"
        )
    if not folder.accepted.exists():  # format 1 read some data otherwise
        say(*data.training.dataset.notes)
    for weights in getattr(solver, "weights", ()):
        if earlier_run := RunFolder.holding(weights):  # the user has added them to the solver
            earlier = inherited(earlier_run, data, definition.card.preprocessing)
            seen = replace(seen, pretrained=union(seen.pretrained, earlier))
    unseen_by_start(data.validation, seen.pretrained)  # refuses if nothing is left
    files.write(folder.seen_images, replace(seen, trained=trained, validated=validated).content())
    folder.update(Accepted(definition, data.digests()), gpu)
    return data


def _trained_on(folder: RunFolder) -> list[str] | None:
    accepted = folder.read_accepted()
    return accepted.data if accepted else stored_data_digests(folder)


def _data_has_changed(folder: RunFolder, data: RunData) -> bool:
    if _trained_on(folder) in (None, data.digests()):
        return False
    # Format 1 read copies, loose images and missing labels otherwise, so there a change cannot be told from that.
    was_read_otherwise = bool(data.training.dataset.notes or data.validation.dataset.notes)
    return folder.accepted.exists() or not was_read_otherwise


def _check_finished(folder: RunFolder) -> None:
    """Refuse to call a run trained if it now asks for something else. Its data may be gone, which is no change."""
    change, definition = edit_since_finishing(folder), folder.read_definition()
    sources = (net.feed_options().source for net in (definition.train, definition.test))
    if not change and all(map(os.path.exists, sources)) and _data_has_changed(folder, open_run_data(definition)):
        change = "its data has changed"
    if change:
        raise InputError(
            f"{folder.path}: is finished, but {change}; to train on from its model, choose another --out and add "
            f"--backbone {folder.deploy_net} --weights {folder.weights}"
        )
