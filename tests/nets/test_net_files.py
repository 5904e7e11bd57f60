"""Reading prototxts and caffemodels, good and bad."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import support
from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing import conversion
from caffe_siamese_tools.importing.imported import ImportedNet
from caffe_siamese_tools.nets.weights import fit, read_weights
from caffe_siamese_tools.system.pycaffe import caffe, pb
from support_nets import OLD_INPUT, conv, convert, fc, inputs, layer, layers_of, random_weights, write

NET = OLD_INPUT + conv("conv", "image") + fc("fc", "conv")
BAD = {
    "empty": ("", "no layers"),
    "truncated": (NET[:-9], ":3: the file ends inside 'layer {'"),
    "binary": (bytes(range(256)), "binary"),
    "UTF-16": (NET.encode("utf-16"), "another encoding"),
    "Latin-1 name": (NET.replace("fc", "é").encode("latin-1"), ":3: found another encoding"),
    "solver": ('net: "x"\nbase_lr: 0.1\ntype: "Adam"', "found a solver"),
    "prose": ("Not found.", "cannot be parsed"),
    "endless words": ("a " * 10**6, "other text"),
    "endless field": ("a {" + "b: 1 " * 400_000 + "}", "the field 'a'"),
    "huge": (" " * 3_000_000, "3,000,000 bytes"),
    "many layers": ("layer {}" * 20_000, "over 10,000 layers"),
    "deep": ("layer {" * 5000, "nested"),
    "deep lists": ("x: " + "[" * 5000, "the field 'x'"),
    "bad value": (NET.replace("num_output: 5", "num_output: -5"), ":3: cannot be parsed"),
    "both syntaxes": (NET + "layers { type: RELU }", "both"),
    "unknown old type": ("layers { type: NORMALIZE }", "type 'NORMALIZE' (line 1)"),
    "short input": ('input: "x" input_dim: 1 layers { type: RELU }', "four input_dim"),
    "not upgradable": ('layers { layer { type: "odd" } }', "cannot upgrade"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_file_gets_one_line(kind, tmp_path):
    text, cause = BAD[kind]
    (line,) = support.cli("convert", write(tmp_path, text), "--out", tmp_path / "out", status=2).stderr.splitlines()
    assert cause in line and "net.prototxt" in line and len(line) < 400


@pytest.mark.parametrize(
    "text",
    [
        ("\ufeff# 网络 {\n" + NET).replace("\n", "\r\n"),
        ("# 网络\n" + NET).encode("gbk"),
        NET.replace(" {", ": {").replace('"', "'"),
    ],
)
def test_ways_of_writing_make_no_difference(text, tmp_path):
    assert layers_of(convert(tmp_path, text)[1]) == layers_of(write(tmp_path, NET))


BLOBS = st.lists(st.sampled_from("abc"), max_size=4).map(" ".join)
TYPES = """Identity2Verify Normalize ContrastiveLoss Slice Concat Dropout Accuracy Softmax InnerProduct Input Python
Parameter Scale Odd"""
PHASES = st.sampled_from(["", "include { phase: TRAIN }", "include { phase: TEST }"])
LAYERS = st.builds(layer, st.sampled_from(TYPES.split()), st.sampled_from("xyz"), BLOBS, BLOBS, PHASES)


@settings(max_examples=150)
@given(layers=st.lists(LAYERS, min_size=1, max_size=6))
def test_any_wiring_is_refused_or_converts_for_good(layers, tmp_path):
    path = str(write(tmp_path, inputs(a=(2, 3, 4, 4)) + "".join(layers)))
    with contextlib.suppress(InputError):
        ImportedNet(path, None, [])
    try:
        once = conversion.convert(path)
    except InputError as error:
        assert "only a plain L2" in str(error) or "does not know the layer type 'Odd'" in str(error)
        return
    twice = conversion.convert(str(write(tmp_path, once.text)))
    assert (twice.text, twice.changes) == (once.text, [])


@pytest.mark.parametrize("values", ["data", "double_data"])
def test_old_weights_are_read_as_caffe_reads_them(values, tmp_path):
    path, rng = write(tmp_path, OLD_INPUT + fc("fc", "image")), np.random.default_rng(0)
    blobs = [
        {"num": 1, "channels": 1, "height": h, "width": w, values: rng.random(h * w).tolist(), "diff": [0] * h * w}
        for h, w in [(5, 360), (1, 5)]
    ]
    model = write(tmp_path, pb.NetParameter(layers=[{"name": "fc", "blobs": blobs}]).SerializeToString(), "w")
    net = caffe.Net(str(path), caffe.TEST, weights=str(model))
    for index, array in enumerate(fit(read_weights(model), net, model)["fc"]):
        assert np.array_equal(array, net.params["fc"][index].data)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-99], "cut short"),
        (lambda data: b"", "no weights"),
        (lambda data: NET.encode(), "caffemodel"),
        (lambda data: b"\x89HDF\r\n", "HDF5"),
    ],
)
def test_bad_weights_are_refused(damage, cause, tmp_path):
    random_weights(write(tmp_path, NET), tmp_path / "w")
    with pytest.raises(InputError, match=cause):
        read_weights(write(tmp_path, damage((tmp_path / "w").read_bytes()), "w"))
