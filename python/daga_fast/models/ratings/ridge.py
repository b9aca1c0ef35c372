"""Ridge regression on a sparse design, in blocks that each have their own penalty."""

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.linalg import LinearOperator, cg


def by_owner(owners: np.ndarray, count: int, values: np.ndarray | None = None) -> csr_array:
    """Each of `count` owners gets its own weight for each column of `values`; without values, its
    own intercept. A row whose owner is out of range is empty."""
    known = (owners >= 0) & (owners < count)
    values = np.ones((len(owners), 1), np.float32) if values is None else values
    width = values.shape[1]
    columns = owners[known, None].astype(np.int32) * width + np.arange(width, dtype=np.int32)
    offsets = np.append(0, np.cumsum(known) * width).astype(np.int32)
    return csr_array(
        (values[known].ravel(), columns.ravel(), offsets), (len(owners), count * width)
    )


def design(*blocks: tuple[csr_array, float]) -> csr_array:
    """Blocks with their penalties, scaled so that `solve` can give every weight the penalty 1."""
    return hstack(
        [block * np.float32(penalty**-0.5) for block, penalty in blocks], "csr", np.float32
    )


def solve(x: csr_array, targets: np.ndarray, importance: np.ndarray | float = 1.0) -> np.ndarray:
    """Weights [columns, outputs]. A NaN target leaves that row out for that output, and each
    row counts by its `importance`."""
    weights, squares = np.zeros((x.shape[1], targets.shape[1]), np.float32), x.power(2).T
    shape, transposed = (x.shape[1],) * 2, x.T
    for output, target in enumerate(targets.T):
        given = (~np.isnan(target) * importance).astype(np.float32)
        diagonal = squares @ given + 1
        normal = LinearOperator(
            shape, lambda w, g=given: transposed @ (g * (x @ w)) + w, dtype=np.float32
        )
        jacobi = LinearOperator(shape, lambda w, d=diagonal: w / d, dtype=np.float32)
        right = transposed @ (given * np.nan_to_num(target).astype(np.float32))
        weights[:, output] = cg(normal, right, M=jacobi, rtol=1e-4, maxiter=100)[0]
    return weights
