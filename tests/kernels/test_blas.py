from threadpoolctl import threadpool_limits

import lgmix.data.basis  # noqa: F401 (loads the libraries)
from lgmix.kernels.blas import _libraries, serial_blas


def counts():
    return {library.get_num_threads() for library in _libraries()}


def test_the_limit_lasts_until_the_last_user_leaves():
    with threadpool_limits(2, "blas"):
        before, first, second = counts(), serial_blas(), serial_blas()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert counts() <= {1}
        second.__exit__(None, None, None)
        assert counts() == before
