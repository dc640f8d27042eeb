"""The linear SVM of both papers: one against one, C = 0.1, on unscaled features.

libsvm is the solver, as in `SVC(kernel="linear")`, but it takes its dot products one at a time, so
it is handed Gram matrices. They are float64: in float32 it takes other steps, and stops elsewhere.
"""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from pcssl.data.clouds import Indices
from pcssl.evaluation.hyperplanes import LinearSvm, Matrix
from pcssl.evaluation.options import SvmOptions

# Small classes are joined into groups of this many samples, which makes the products efficient.
GROUP_ROWS = 1024
# Two groups with more samples are solved on a working set, which starts at a quarter of this.
WHOLE_ROWS = 8192
# All threads' Gram matrices together: 16,384 samples. As much again may be kept for reuse.
GRAM_BYTES = 2 << 30
_TOLERANCE = 1e-3  # libsvm's own


class _Solution(NamedTuple):
    """Coefficient `values[i]` belongs to sample `rows[i]` and the classes `pairs[places[i]]`."""

    pairs: Indices
    intercepts: NDArray[np.float64]
    places: Indices
    rows: Indices
    values: NDArray[np.float64]


def svm_predict(
    train: Matrix, labels: Indices, queries: Matrix, penalty: float = SvmOptions().C
) -> Indices:
    """Fit on (S, F) features and return the class of each of the (Q, F) queries."""
    return fit_svm(train, labels, penalty).predict(queries)


def fit_svm(train: Matrix, labels: Indices, penalty: float = SvmOptions().C) -> LinearSvm:
    """The pairs of classes are independent, so every two groups of classes are a job apart."""
    groups = _groups(labels)

    def own_gram(group: int) -> Matrix:
        return _gram(train[groups[group]])

    if sum(8 * len(rows) ** 2 for rows in groups) <= GRAM_BYTES:
        own_gram = cache(own_gram)

    def solve(job: tuple[int, ...]) -> _Solution:
        rows = np.concatenate([groups[group] for group in job])
        if len(rows) > WHOLE_ROWS:
            return _solve_on_working_set(train, labels, rows, penalty)
        if len(job) == 1:
            return _solve(own_gram(*job), labels, rows, penalty)
        first, second = (train[groups[group]].astype(np.float64) for group in job)
        across = first @ second.T
        gram = np.block([[own_gram(job[0]), across], [across.T, own_gram(job[1])]])
        return _solve(gram, labels, rows, penalty)

    jobs = list(combinations(range(len(groups)), min(2, len(groups))))
    largest = sum(sorted(map(len, groups))[-2:])
    with warnings.catch_warnings():
        # scikit-learn takes classes of one or two samples for a regression's targets.
        warnings.filterwarnings("ignore", "The number of unique classes", UserWarning)
        return _join(train, _in_threads(solve, jobs, most=GRAM_BYTES // (8 * largest**2)))


def _groups(labels: Indices) -> list[Indices]:
    """The rows of neighbouring classes. A class's keep their order, which libsvm's steps follow."""
    order = np.argsort(labels, kind="stable")
    starts, end = [0], 0
    for size in np.unique(labels, return_counts=True)[1]:
        if end > starts[-1] and end + size - starts[-1] > GROUP_ROWS:
            starts.append(end)
        end += size
    return np.split(order, starts[1:])


def _in_threads(
    solve: Callable[[tuple[int, ...]], _Solution], jobs: list[tuple[int, ...]], most: int
) -> list[_Solution]:
    threads = min(torch.get_num_threads(), len(jobs), most)
    if threads < 2:
        return list(map(solve, jobs))
    with (
        threadpool_limits(torch.get_num_threads() // threads, "blas"),
        ThreadPoolExecutor(threads) as pool,
    ):
        return list(pool.map(solve, jobs))


def _gram(samples: Matrix) -> Matrix:
    samples = samples.astype(np.float64)
    return samples @ samples.T


def _solve(
    matrix: Matrix, labels: Indices, rows: Indices, penalty: float, kernel: str = "precomputed"
) -> _Solution:
    """`matrix` is the Gram matrix of `rows`, or their features for the linear kernel."""
    svm = SVC(kernel=kernel, C=penalty, tol=_TOLERANCE).fit(matrix, labels[rows])
    count = len(svm.classes_)
    sign = -1 if count == 2 else 1  # scikit-learn turns a lone pair round
    # A support vector has a coefficient against each other class, with its own left out.
    others, vectors = np.nonzero(svm.dual_coef_)
    own = np.repeat(np.arange(count), svm.n_support_)[vectors]
    first, second = np.triu_indices(count, 1)
    place = np.zeros((count, count), np.int64)
    place[first, second] = place[second, first] = np.arange(len(first))
    return _Solution(
        pairs=svm.classes_[np.stack([first, second], axis=1)],
        intercepts=sign * svm.intercept_,
        places=place[own, others + (others >= own)],
        rows=rows[svm.support_[vectors]],
        values=sign * svm.dual_coef_[others, vectors],
    )


def _solve_on_working_set(
    train: Matrix, labels: Indices, rows: Indices, penalty: float
) -> _Solution:
    """Samples outside the margin do not shape the optimum, so add only those found inside it."""
    samples, own, step = train[rows], labels[rows], WHOLE_ROWS // 4
    chosen = np.zeros(len(rows), bool)
    chosen[:: len(rows) // step] = chosen[np.unique(own, return_index=True)[1]] = True
    while 8 * chosen.sum() ** 2 <= GRAM_BYTES:
        solution = _solve(_gram(samples[chosen]), labels, rows[chosen], penalty)
        shortfall = np.where(chosen, 0, _join(train, [solution]).shortfall(samples, own))
        if shortfall.max() <= _TOLERANCE:
            return solution
        worst = np.argsort(shortfall)[-max(step, chosen.sum() // 2) :]
        chosen[worst[shortfall[worst] > 0]] = True
    return _solve(samples, labels, rows, penalty, "linear")


def _join(train: Matrix, solutions: list[_Solution]) -> LinearSvm:
    """A pair within a group is solved in each of the group's jobs, and taken from the first."""
    pairs, intercepts, places, rows, values = map(np.concatenate, zip(*solutions, strict=True))
    offsets = np.cumsum([0, *(len(each.pairs) for each in solutions[:-1])])
    places += np.repeat(offsets, [len(each.places) for each in solutions])
    support, columns = np.unique(rows, return_inverse=True)
    dual = csr_array((values, (places, columns)), (len(pairs), len(support)))
    taken = np.unique(pairs, axis=0, return_index=True)[1]
    vectors = train[support].astype(np.float64)
    return LinearSvm(np.unique(pairs), vectors, dual[taken], intercepts[taken])
