"""From what the user names as a gallery to its embedded images."""

from __future__ import annotations

import posixpath

import numpy as np

from caffe_siamese.data.dataset import LabelledSet, PairSet
from caffe_siamese.data.forgeries import refuse_unmarked_forgeries
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.errors import InputError
from caffe_siamese_tools.model.embedder import Embedder
from caffe_siamese_tools.model.embeddings_file import Embeddings, embeddings_of, is_embeddings_file, read_embeddings


def open_gallery(source: str, options: ReadOptions, embedder: Embedder, workers: int) -> Embeddings:
    """Data, or the file that `embed` wrote. Forgeries are never enrolled. With no labels, each file names a person."""
    if is_embeddings_file(source):
        found = read_embeddings(source, embedder)
        if options.forgery_suffix:
            found.labels[np.char.endswith(np.char.lower(found.labels), options.forgery_suffix.lower())] = ""
    else:
        images = open_dataset(source, options, "test")
        if isinstance(images, PairSet):
            raise InputError(f"{source}: found a list of pairs, wanted a gallery of labelled images")
        if isinstance(images, LabelledSet):
            refuse_unmarked_forgeries(images, options.forgery_suffix)
            images = images.without_forgeries()
        found = embeddings_of(images, embedder, workers)
    if (found.labels == "").all():
        return found._replace(labels=np.array([posixpath.splitext(path)[0] for path in found.paths.tolist()]))
    return found
