import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from caffe_siamese.data import photo_changes
from caffe_siamese_tools.system.pycaffe import caffe
from support_data import batches, pair_data
from support_images import photo


@given(st.integers(0, 1000), st.sampled_from([1, 3]), st.floats(0.1, 2))
def test_equals_the_three_changes_one_after_another(seed, channels, strength):
    original = np.stack([photo((20, 30), seed + row)[..., :channels] for row in range(3)])
    draws, pixels = np.random.default_rng(seed).random((3, photo_changes.DRAWS)), original.copy()
    photo_changes.change(pixels, strength, draws)
    for image, found, draw in zip(original.astype(float), pixels, draws):
        brightness, contrast, saturation = 1 + 0.4 * strength * (2 * draw[:3] - 1)
        mean, grey = image.mean(), image.mean(axis=2, keepdims=True)
        wanted = brightness * (mean + contrast * (grey + saturation * (image - grey) - mean))
        differs = (np.abs(wanted.clip(0, 255) - found) > 1).any(axis=2)
        if draw[7] >= strength / 2:
            assert not differs.any()
            continue
        rows, columns = np.nonzero(differs)
        patch = found[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        assert np.ptp(patch) <= 1 and patch.shape[0] <= 11 and patch.shape[1] <= 17


def test_they_leave_the_draw_the_cache_and_the_test_phase_alone(faces):
    plain, changed = (pair_data(faces, batch_size=8, photo_changes=strength) for strength in (0, 1))
    first, again, without = batches(changed, 3), batches(changed, 3), batches(plain, 3)
    assert (first["data"] == again["data"]).all() and (first["label"] == without["label"]).all()
    assert (first["data"] != without["data"]).any(axis=(2, 3, 4)).all()
    assert (batches(changed, phase=caffe.TEST)["data"] == batches(plain, phase=caffe.TEST)["data"]).all()
