"""Usage: edits.py CAFFE_SOURCE_FOLDER CUDA_HOME

Makes Caffe quick on today's GPUs. Most edits put one call in front of a layer's GPU code, and what it calls is in
the headers beside this file. Files, CPU code and right results stay as they are. See docs/gpu.md.
"""

from __future__ import annotations

import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple


class Edit(NamedTuple):
    file: str  # under src/caffe/
    pattern: str
    replacement: str


def include(layer: str, header: str) -> Edit:
    return Edit(f"layers/{layer}_layer.cu", r"\A", f'#include "caffe/quick/{header}"\n')


def first_in(layer: str, method: str, code: str) -> Edit:
    return Edit(f"layers/{layer}_layer.cu", rf"::{method}\([^{{]*{{\n", rf"\g<0>  {code}\n")


KERNEL_EDITS = [
    # BatchNorm makes about thirty passes over its maps, and waits for the host to count the batches.
    include("batch_norm", "normalization.cuh"),
    first_in(
        "batch_norm",
        "Forward_gpu",
        "return quick::batch_norm_forward(*bottom[0], top[0], this->blobs_, use_global_stats_,"
        " moving_average_fraction_, eps_, &mean_, &variance_, &x_norm_);",
    ),
    first_in(
        "batch_norm",
        "Backward_gpu",
        "return quick::batch_norm_backward(*top[0], bottom[0], use_global_stats_, variance_, x_norm_, &mean_);",
    ),
    # Scale sums the gradient of its bias with one launch for each image.
    include("scale", "normalization.cuh"),
    first_in(
        "scale",
        "Backward_gpu",
        "if (bottom.size() == 1) return quick::scale_backward({outer_dim_, scale_dim_, inner_dim_}, *top[0],"
        " bottom[0] == top[0] ? temp_ : *bottom[0], propagate_down[0] ? bottom[0] : NULL, this->blobs_,"
        " this->param_propagate_down_);",
    ),
    # InnerProduct's short cut for a single row ignores `transpose`, and so gives a wrong result.
    Edit("layers/inner_product_layer.cu", r"if \(M_ == 1\)", "if (M_ == 1 && !transpose_)"),
]

CONVOLUTION = (
    "quick::Convolution<Dtype>{this->blobs_, this->pad_.cpu_data(), this->stride_.cpu_data(),"
    " this->dilation_.cpu_data(), this->group_, this->phase_}"
)
# Nets say `engine: CAFFE` on a grouped convolution only because Caffe's own cuDNN layer takes three handles for each
# group. Ours takes none, so there the line is not heeded.
USES_CUDNN = (
    f"this->num_spatial_axes_ == 2 && this->channel_axis_ == 1 && {CONVOLUTION}.fits(*bottom[0])"
    " && (this->group_ > 1 || this->layer_param_.convolution_param().engine() != ConvolutionParameter_Engine_CAFFE)"
)


def cudnn_edits(library: Path) -> list[Edit]:
    return [
        # Caffe convolves one image and one group at a time. Its own cuDNN layers use calls that cuDNN 8 removed,
        # and abort in CPU mode where there is no GPU.
        include("conv", "convolution.cuh"),
        first_in("conv", "Forward_gpu", f"if ({USES_CUDNN}) return {CONVOLUTION}.forward(bottom, top);"),
        first_in(
            "conv",
            "Backward_gpu",
            f"if ({USES_CUDNN}) return {CONVOLUTION}.backward(top, propagate_down, bottom,"
            " this->param_propagate_down_);",
        ),
        Edit("CMakeLists.txt", r"\Z", f'\ntarget_link_libraries(caffe PRIVATE "{library}")\n'),
        # Caffe does not know that it has cuDNN, and would abort on a layer that says `engine: CUDNN`.
        Edit("layer_factory.cpp", r"engine == (\w+_Engine_)DEFAULT", r"engine != \1CAFFE"),
    ]


def main(source: Path, toolkit: Path) -> None:
    library, edits = toolkit / "lib64/libcudnn.so", list(KERNEL_EDITS)
    if library.exists() and (toolkit / "include/cudnn_version.h").exists():  # a header of cuDNN 8 and later
        edits += cudnn_edits(library)
    else:
        print(f"caffe-siamese: {toolkit} has no cuDNN 9, so convolutions will be slow", file=sys.stderr)

    texts: dict[Path, str] = {}
    for edit in edits:
        path = source / "src/caffe" / edit.file
        text = texts.get(path) or (path.read_text(encoding="utf-8") if path.exists() else "")
        texts[path], count = re.subn(edit.pattern, edit.replacement, text)
        if not (text and count):
            print(f"caffe-siamese: {edit.file} is not BVLC's, so this Caffe is built without cuDNN", file=sys.stderr)
            return
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    shutil.copytree(Path(__file__).parent, source / "include/caffe/quick")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
