"""The linear SVM of both papers: one against one, C = 0.1, on unscaled features."""

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC

from pcssl.data.clouds import Indices
from pcssl.evaluation.options import SvmOptions

# 16,384 training clouds in float64.
GRAM_BYTES = 2 << 30


def svm_predict(
    train: NDArray[np.float32],
    labels: Indices,
    queries: NDArray[np.float32],
    gram_bytes: int = GRAM_BYTES,
    penalty: float = SvmOptions().C,
) -> Indices:
    """Fit on (S, F) features and return the class of each of the (Q, F) queries.

    libsvm takes its dot products one at a time, so handing it the whole Gram matrix is several
    times faster. That is done whenever the matrix fits in `gram_bytes`.
    """
    known, unknown = train.astype(np.float64), queries.astype(np.float64)
    rows_that_fit = gram_bytes // (known.itemsize * len(known))
    if rows_that_fit < len(known):
        return np.asarray(SVC(kernel="linear", C=penalty).fit(known, labels).predict(unknown))
    svm = SVC(kernel="precomputed", C=penalty).fit(known @ known.T, labels)
    blocks = np.split(unknown, range(rows_that_fit, len(unknown), rows_that_fit))
    return np.concatenate([svm.predict(block @ known.T) for block in blocks])
