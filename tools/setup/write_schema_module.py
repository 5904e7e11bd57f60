"""Usage: write_schema_module.py CAFFE_PROTO CAFFE_PB2

Writes pycaffe's `caffe_pb2.py` in the form that protoc 3.20 and later give it, using any protoc.
What one before 3.19 writes, such as Ubuntu 22.04's, does not load under protobuf 4 or later, which ONNX needs.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

MODULE = """\
# Generated from caffe.proto.
from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile({schema!r})
_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "caffe.proto.caffe_pb2", globals())
"""


def main(proto: Path, module: Path) -> None:
    with tempfile.NamedTemporaryFile() as compiled:
        source_root = proto.parents[2]  # so that the schema's name is caffe/proto/caffe.proto, as in Caffe's build
        subprocess.run(["protoc", f"-I{source_root}", f"--descriptor_set_out={compiled.name}", proto], check=True)
        (schema,) = FileDescriptorSet.FromString(compiled.read()).file
    module.write_text(MODULE.format(schema=schema.SerializeToString()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
