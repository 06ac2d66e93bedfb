"""Array types, and the linear algebra that the models share."""

import ctypes
import functools
import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

# The extension module that links each wheel's own OpenBLAS, and the suffix of its symbols.
_BLAS_USERS = {"numpy.linalg._umath_linalg": "64_", "scipy.linalg._flapack": ""}
_blas_setting = threading.RLock()


def invert(matrix: Floats) -> tuple[Floats, float]:
    """The inverse and the log determinant of a positive definite matrix."""
    factor = np.linalg.cholesky(matrix)
    root = lapack.dtrtri(factor.T)[0]
    return root @ root.T, 2 * float(np.log(factor.diagonal()).sum())


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """On matrices this small, OpenBLAS's threads only spin, and take cores from the user's pipeline."""
    with _blas_setting:
        before = [(write, read()) for read, write in _blas_thread_counts()]
        for write, _ in before:
            write(1)
        try:
            yield
        finally:
            for write, count in before:
                write(count)


@functools.cache
def _blas_thread_counts() -> list[tuple[Callable[[], int], Callable[[int], None]]]:
    found: list[tuple[Callable[[], int], Callable[[int], None]]] = []
    for module, suffix in _BLAS_USERS.items():
        library = ctypes.CDLL(importlib.import_module(module).__file__)
        for name in (f"scipy_openblas_%s_num_threads{suffix}", "openblas_%s_num_threads"):
            if hasattr(library, name % "set"):
                found.append((getattr(library, name % "get"), getattr(library, name % "set")))
    return found
