import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from caffe_siamese.maths import product


def blas_threads():
    return {library["num_threads"] for library in product._blas().info()}


class Watched(np.ndarray):
    """Notes how many threads BLAS may use while it is multiplied."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        Watched.calls.append(blas_threads())
        return ufunc(*map(np.asarray, inputs), **options)


@pytest.mark.parametrize("rows", [128, 1001])
@pytest.mark.parametrize("threads", [1, 2])
def test_blas_never_wakes_its_threads_and_ours_keep_to_its_limit(rows, threads):
    a = np.random.default_rng(0).integers(9, size=(rows, 256)).astype(np.float32)
    Watched.calls = []
    with threadpool_limits(threads):
        before = threadpool_info()
        np.testing.assert_array_equal(product.product(a.view(Watched), a.T), a @ a.T)
        assert threadpool_info() == before
    assert Watched.calls in ([{1}], [{1}] * (threads if rows > 128 else 1))
