"""The edits of a GPU build leave alone a source that they do not fit."""

import sys

import support


def test_a_fork_is_edited_wholly_or_not_at_all(tmp_path):
    layer = tmp_path / "fork/src/caffe/layers/batch_norm_layer.cu"
    layer.parent.mkdir(parents=True)
    layer.write_text(text := "void Norm::Forward_gpu(int x) {\n}\nvoid Norm::Backward_gpu(int x) {\n}\n")
    done = support.run(sys.executable, support.ROOT / "tools/setup/gpu/edits.py", tmp_path / "fork", tmp_path / "cuda")
    assert "has no cuDNN" in done.stderr and "scale_layer.cu is not BVLC's" in done.stderr
    assert layer.read_text() == text and not (tmp_path / "fork/include").exists()
