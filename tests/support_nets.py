"""Small net definitions, and ways to run them, for the tests of imported and converted nets."""

import numpy as np
from google.protobuf import text_format

import support
from caffe_siamese_tools.system.pycaffe import caffe, pb

OLD_INPUT = 'input: "image" input_dim: 10 input_dim: 3 input_dim: 12 input_dim: 10\n'


def layer(kind, name, bottoms="", tops=None, more=""):
    """One line of a net. Blobs are given with spaces between; the top is `name` unless `tops` says otherwise."""
    blobs = [f'bottom: "{blob}"' for blob in bottoms.split()]
    blobs += [f'top: "{blob}"' for blob in (name if tops is None else tops).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(blobs)} {more} }}\n'


def conv(name, bottom, more="", inner=""):
    return layer(
        "Convolution", name, bottom, more=f"{more} convolution_param {{ num_output: 4 kernel_size: 3 {inner} }}"
    )


def fc(name, bottom, more="", inner=""):
    return layer("InnerProduct", name, bottom, more=f"{more} inner_product_param {{ num_output: 5 {inner} }}")


def python(kind, name, bottoms="", tops=None, more="", module="theirs", options=""):
    more += f' python_param {{ module: "{module}" layer: "{kind}" param_str: "{options}" }}'
    return layer("Python", name, bottoms, tops, more)


def inputs(**shapes):
    given = " ".join(f"shape {{ dim: {list(shape)} }}" for shape in shapes.values())
    return layer("Input", "input", "", " ".join(shapes), f"input_param {{ {given} }}")


def run_net(prototxt, weights=None, **values):
    """Every blob of a stock net, given the values of its inputs, whose batch size is free."""
    net = caffe.Net(str(prototxt), caffe.TEST)
    if weights:
        net.copy_from(str(weights))
    for name, value in values.items():
        net.blobs[name].reshape(*value.shape)
        net.blobs[name].data[...] = value
    net.forward()
    return {name: blob.data.copy() for name, blob in net.blobs.items()}


def write(folder, text, name="net.prototxt"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def layers_of(path):
    """By name, through stock Caffe's strict schema."""
    return {one.name: one for one in text_format.Parse(path.read_text(), pb.NetParameter()).layer}


def random_weights(prototxt, path):
    """Save a caffemodel for a stock net, and return the net that holds it."""
    net, rng = caffe.Net(str(prototxt), caffe.TEST), np.random.default_rng(0)
    for name, blobs in net.params.items():
        for blob in blobs:
            blob.data[...] = rng.uniform(0.5 if net.layer_dict[name].type == "BatchNorm" else -1, 1, blob.data.shape)
    net.save(str(path))
    return net


def generate(faces, folder, text, *options, status=0):
    """Generate `folder`/run with `text` as the backbone. Returns the messages."""
    given = ["--backbone", write(folder, text), "--batch-size", 16, *options]
    return support.cli("generate", faces, "--out", folder / "run", *given, status=status).stderr


def _report_of_convert(source, out, options):
    done = support.cli("convert", source, "--out", out, "--force", *options, status=None)
    has_fault = any(line.startswith("FAULT") for line in done.stdout.splitlines())
    assert done.returncode == int(has_fault), done.stderr
    return done.stdout


def convert(folder, text, *options):
    """Returns the report and the new file, having checked that the input stays and a second conversion is idle."""
    source, out, again = write(folder, text), folder / "out.prototxt", folder / "again.prototxt"
    before = source.read_bytes()
    report = _report_of_convert(source, out, options)
    assert ": 0 changes" in _report_of_convert(out, again, options)
    assert (source.read_bytes(), again.read_bytes()) == (before, out.read_bytes())
    return report, out
