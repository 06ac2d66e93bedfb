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
from scipy.optimize import minimize

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

# The extension module that links each wheel's own OpenBLAS, and the suffix of its symbols.
_BLAS_USERS = {"numpy.linalg._umath_linalg": "64_", "scipy.linalg._flapack": ""}
_blas_setting = threading.RLock()


def inverse_root(matrix: Floats) -> Floats:
    """The triangle R for which R @ R.T inverts this positive definite matrix."""
    root: Floats = lapack.dtrtri(np.linalg.cholesky(matrix).T)[0]
    return root


def invert(matrix: Floats) -> tuple[Floats, float]:
    """The inverse and the log determinant of a positive definite matrix."""
    root = inverse_root(matrix)
    return root @ root.T, -2 * float(np.log(root.diagonal()).sum())


def most_probable(
    misfit: Callable[[Floats], tuple[float, Floats]], centre: Floats, width: Floats, *, steps: int
) -> Floats:
    """Minimises a negative log likelihood, given with its gradient, under independent normal priors."""

    def loss(standard: Floats) -> tuple[float, Floats]:
        value, gradient = misfit(centre + width * standard)
        return value + float(standard @ standard) / 2, gradient * width + standard

    start, bounds = np.zeros(len(centre)), [(-5.0, 5.0)] * len(centre)
    best = minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": steps, "ftol": 2e-4}
    )
    return centre + width * best.x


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
