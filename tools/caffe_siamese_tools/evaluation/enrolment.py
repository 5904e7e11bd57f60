"""From what the user names as a gallery to its embedded images."""

from __future__ import annotations

import posixpath
from dataclasses import replace

import numpy as np

from caffe_siamese.data.dataset import LabelledSet, PairSet, numbered
from caffe_siamese.data.files import Files
from caffe_siamese.data.forgeries import find_writers, mark_forgeries, refuse_false_identities
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.labels import drop_missing_identities, refuse_catch_all
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.errors import InputError
from caffe_siamese_tools.model.embedder import Embedder
from caffe_siamese_tools.model.embeddings_file import Embeddings, embeddings_of, is_embeddings_file, read_embeddings


def open_gallery(source: str, options: ReadOptions, embedder: Embedder, workers: int) -> Embeddings:
    """Data, or the file that `embed` wrote. Forgeries are never enrolled. With no labels, each file names a person."""
    if is_embeddings_file(source):
        found = _read_as_data(read_embeddings(source, embedder), source, options)
    else:
        images = open_dataset(source, options, "test")
        if isinstance(images, PairSet):
            raise InputError(f"{source}: found a list of pairs, wanted a gallery of labelled images")
        if isinstance(images, LabelledSet):
            refuse_false_identities(images, options)
            images = images.without_forgeries()
        found = embeddings_of(images, embedder, workers)
    if (found.labels == "").all():
        return found._replace(labels=np.array([posixpath.splitext(path)[0] for path in found.paths.tolist()]))
    return found


def _read_as_data(found: Embeddings, source: str, options: ReadOptions) -> Embeddings:
    """The labels of a file mean what they would in the data that it was made of."""
    if not (options.no_identity or options.forgery_suffix) and len(np.unique(found.labels)) == len(found.labels):
        return found  # nothing to mend, and a large gallery is spared the work
    dataset = drop_missing_identities(numbered(source, Files("", []), found.labels), options)
    if options.forgery_suffix:
        dataset = mark_forgeries(dataset, options.forgery_suffix)
    refuse_catch_all(dataset, options)
    return found._replace(labels=np.array([*dataset.identities, ""])[dataset.labels])


def forged_writers(probes: LabelledSet, options: ReadOptions, enrolled: Embeddings) -> list[str | None]:
    """For each probe that is a forgery, the enrolled identity that it imitates, or "" if none is. Else None."""
    if not options.forgery_suffix:
        return [None] * len(probes)
    # `probes` no longer has the labels of forgeries whose writer is only in the gallery.
    unmarked = open_dataset(probes.source, replace(options, forgery_suffix=None), "test")
    assert isinstance(unmarked, LabelledSet)  # as `probes` is, which came from the same source
    writers = find_writers(unmarked.identities, options.forgery_suffix, np.unique(enrolled.labels).tolist())
    names = map(unmarked.identity, np.searchsorted(unmarked.items, probes.items))
    return [(writers[name] or "") if name in writers else None for name in names]
