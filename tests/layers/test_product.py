import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from caffe_siamese.maths import product


def blas_threads():
    return {library["num_threads"] for library in product._blas().info()}


class Watched(np.ndarray):
    """Notes how many threads BLAS may use while it is multiplied."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        self.threads = blas_threads()
        return ufunc(*map(np.asarray, inputs), **options)


@pytest.mark.parametrize(("rows", "limited"), [(128, True), (2048, False)])
def test_only_a_large_product_may_wake_threads(rows, limited):
    a = np.ones((rows, 256), np.float32).view(Watched)
    with threadpool_limits(2):
        allowed, before = blas_threads(), threadpool_info()
        assert (product.product(a, a.T) == 256).all()
        assert a.threads == ({1} if limited else allowed)
        assert threadpool_info() == before
