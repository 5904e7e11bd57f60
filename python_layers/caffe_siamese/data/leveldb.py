"""Going through a LevelDB, with the system's library: the one that the user's Caffe wrote it with.

A Python package would bring a second LevelDB, whose symbols meet the first one's inside the `caffe` binary.
"""

from __future__ import annotations

import ctypes
import ctypes.util
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Iterator

from caffe_siamese.errors import InputError

_POINTER = ctypes.c_void_p


def read_records(folder: Path) -> Iterator[tuple[bytes, bytes]]:
    """Each key and value. Opening a LevelDB writes to it, so this opens a copy."""
    name = ctypes.util.find_library("leveldb")
    if not name:
        raise InputError(f"{folder}: reading a LevelDB needs the library libleveldb; install the system's package")
    library, error = ctypes.CDLL(name), ctypes.c_char_p()

    def call(function: str, *arguments: Any, result: Any = None) -> Any:
        entry = library[f"leveldb_{function}"]
        entry.restype = result
        value = entry(*arguments)
        if error.value:
            raise InputError(f"{folder}: cannot be read as a LevelDB: {error.value.decode(errors='replace')}")
        return _POINTER(value) if result is _POINTER else value

    def current(part: str) -> bytes:
        size = ctypes.c_size_t()
        start = call(f"iter_{part}", records, ctypes.byref(size), result=_POINTER)
        return ctypes.string_at(start, size.value)

    with ExitStack() as stack:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for file in filter(Path.is_file, folder.iterdir()):
            shutil.copyfile(file, copy / file.name)
        options, reading = call("options_create", result=_POINTER), call("readoptions_create", result=_POINTER)
        stack.callback(library.leveldb_options_destroy, options)
        stack.callback(library.leveldb_readoptions_destroy, reading)
        call("options_set_paranoid_checks", options, 1)  # or a damaged record would be passed over
        call("readoptions_set_verify_checksums", reading, 1)
        database = call("open", options, os.fsencode(copy), ctypes.byref(error), result=_POINTER)
        stack.callback(library.leveldb_close, database)
        records = call("create_iterator", database, reading, result=_POINTER)
        stack.callback(library.leveldb_iter_destroy, records)
        call("iter_seek_to_first", records)
        while call("iter_valid", records, result=ctypes.c_uint8):
            yield current("key"), current("value")
            call("iter_next", records)
        call("iter_get_error", records, ctypes.byref(error))
