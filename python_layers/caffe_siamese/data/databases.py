"""Caffe's LMDB and LevelDB databases. A record is a labelled image, or a pair stacked as channels."""

from __future__ import annotations

import mmap
import tempfile
from pathlib import Path
from typing import Any, Callable, Iterable

import numpy as np

from caffe_siamese.data import leveldb
from caffe_siamese.data.dataset import Dataset, Image, PairSet, numbered
from caffe_siamese.data.files import file_version
from caffe_siamese.data.messages import parse
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.errors import InputError

_PAIR_CHANNELS = (2, 6)  # of two grey or two colour images

# LMDB allows a process to open a file once, and a TRAIN and a TEST layer may both read it.
_open_lmdbs: dict[tuple[int, int], Any] = {}


class Records:
    """`get` gives the bytes of record n. Where records are pairs, items 2n and 2n + 1 are its two images."""

    def __init__(self, source: str, version: str, keys: list[str], get: Callable[[int], bytes], paired: bool) -> None:
        self._source, self._version, self._keys, self._get = source, version, keys, get
        self._images_per_record = 2 if paired else 1

    def name(self, item: int) -> str:
        record, side = divmod(item, self._images_per_record)
        return self._keys[record] if self._images_per_record == 1 else f"{self._keys[record]}/{'ab'[side]}"

    def where(self, item: int) -> str:
        return f"{self._source}: key {self.name(item)}"

    def version(self) -> str:
        return self._source + self._version

    def fetch(self, item: int) -> Image:
        record, side = divmod(item, self._images_per_record)
        datum = parse("Datum", self._get(record), self.where(item))
        if datum.encoded:
            return datum.data
        shape = datum.channels, datum.height, datum.width
        channels = datum.channels / self._images_per_record
        if channels not in (1, 3) or min(shape) < 1 or len(datum.data) != np.prod(shape):
            raise InputError(f"{self.where(item)}: found {len(datum.data)} bytes of shape {shape}, wanted grey or BGR")
        planes = np.frombuffer(datum.data, np.uint8).reshape(self._images_per_record, -1, *shape[1:])[side]
        return planes[0] if channels == 1 else np.ascontiguousarray(planes.transpose(1, 2, 0))


def _dataset(
    source: str,
    version: str,
    records: Iterable[tuple[bytes, bytes]],
    get: Callable[[bytes], bytes],
    options: ReadOptions,
) -> Dataset:
    keys, labels, paired = [], [], False
    for key, value in records:
        datum = parse("Datum", value, source)
        keys.append(key)
        labels.append(datum.label)
        paired = paired or datum.channels in _PAIR_CHANNELS
    if not keys:
        raise InputError(f"{source}: the database is empty")
    names = [key.decode(errors="replace") for key in keys]
    store = Records(source, version, names, lambda record: get(keys[record]), paired)
    if not paired:
        return numbered(source, store, np.array(labels))
    if not set(labels) <= {0, 1}:
        raise InputError(f"{source}: found pairs with the label {max(labels, key=abs)}, wanted 0 or 1")
    items = np.arange(2 * len(keys))
    same = np.equal(labels, 0 if options.same_flag == 0 else 1)
    guessed = 1 if options.same_flag is None else None
    return PairSet(source, store, items, (), np.column_stack([items.reshape(-1, 2), same]), guessed)


def is_lmdb(path: Path) -> bool:
    return path.name == "data.mdb" or (path / "data.mdb").is_file()


def read_lmdb(path: str, options: ReadOptions) -> Dataset:
    import lmdb

    file = Path(path) if Path(path).is_file() else Path(path, "data.mdb")
    source, status = str(file.parent), file.stat()
    try:
        environment = _open_lmdbs.get((status.st_dev, status.st_ino))
        if environment is None:
            environment = lmdb.open(source, readonly=True, lock=False, readahead=False)
            _open_lmdbs[status.st_dev, status.st_ino] = environment
        # Reading past the end of a mapped file would kill the process.
        if status.st_size < (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]:
            raise InputError(f"{source}: data.mdb is cut short; copy or convert it again")

        def get(key: bytes) -> bytes:
            with environment.begin() as transaction:
                return bytes(transaction.get(key) or b"")

        with environment.begin() as transaction:
            records = ((bytes(key), bytes(value)) for key, value in transaction.cursor())
            return _dataset(source, file_version(file), records, get, options)
    except lmdb.Error as error:
        raise InputError(f"{source}: cannot be read as an LMDB: {error}") from None


def is_leveldb(path: Path) -> bool:
    return (path / "CURRENT").is_file() and any(path.glob("MANIFEST-*"))


def read_leveldb(source: str, options: ReadOptions) -> Dataset:
    """The records are copied into a nameless temporary file, which threads and forked processes can all read."""
    places = {}
    with tempfile.TemporaryFile() as file:
        for key, value in leveldb.read_records(Path(source)):
            places[key] = slice(file.tell(), file.tell() + len(value))
            file.write(value)
        file.write(b"\0")  # an empty file cannot be mapped
        file.flush()
        values = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    version = "".join(file_version(path) for path in sorted(Path(source).iterdir()))
    records = ((key, values[place]) for key, place in places.items())
    return _dataset(source, version, records, lambda key: values[places[key]], options)
