"""An LMDB as `convert_imageset` writes it, with raw or encoded images."""

from __future__ import annotations

from pathlib import Path

import lmdb
import numpy as np

from caffe_siamese.data.dataset import Dataset, numbered
from caffe_siamese.data.files import decode
from caffe_siamese.data.messages import parse
from caffe_siamese.errors import InputError

# LMDB allows a process to open a file once, and a TRAIN and a TEST layer may both read it.
_opened: dict[tuple[int, int], lmdb.Environment] = {}


class Records:
    def __init__(self, source: str, environment: lmdb.Environment, keys: list[bytes]) -> None:
        self._source, self._environment, self._keys = source, environment, keys

    def name(self, index: int) -> str:
        return self._keys[index].decode(errors="replace")

    def read(self, index: int, color: bool) -> np.ndarray:
        where = f"{self._source}: key {self.name(index)}"
        with self._environment.begin() as transaction:
            datum = parse("Datum", bytes(transaction.get(self._keys[index]) or b""), where)
        if datum.encoded:
            return decode(datum.data, color, where)
        shape = datum.channels, datum.height, datum.width
        if datum.channels not in (1, 3) or min(shape) < 1 or len(datum.data) != np.prod(shape):
            raise InputError(f"{where}: found {len(datum.data)} bytes of shape {shape}, wanted a grey or BGR image")
        planes = np.frombuffer(datum.data, np.uint8).reshape(shape)
        return planes[0] if datum.channels == 1 else np.ascontiguousarray(planes.transpose(1, 2, 0))


def read_lmdb(folder: Path) -> Dataset:
    source, status = str(folder), (folder / "data.mdb").stat()
    file_id = status.st_dev, status.st_ino
    keys, labels = [], []
    try:
        if file_id not in _opened:
            _opened[file_id] = lmdb.open(source, readonly=True, lock=False, readahead=False)
        environment = _opened[file_id]
        # Reading past the end of a mapped file would kill the process.
        if status.st_size < (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]:
            raise InputError(f"{source}: data.mdb is cut short; copy or convert it again")
        with environment.begin() as transaction:
            for key, value in transaction.cursor():
                keys.append(bytes(key))
                labels.append(parse("Datum", bytes(value), source).label)
    except lmdb.Error as error:
        raise InputError(f"{source}: cannot be read as an LMDB: {error}") from None
    if not keys:
        raise InputError(f"{source}: the database is empty")
    return numbered(source, Records(source, environment, keys), np.array(labels))
