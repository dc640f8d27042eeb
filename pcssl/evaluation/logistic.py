"""Multinomial logistic regression, with the objective of scikit-learn's `LogisticRegression`.

Pooled features are strongly correlated, which costs L-BFGS hundreds of steps. Here it searches in
coordinates that undo most of that, and the products run on the back end's own kernel.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import one_hot, pad

from pcssl.data.clouds import Indices
from pcssl.evaluation.options import LinearOptions
from pcssl.ops.linear import linear

_MOST_STEPS = 2000
_TOLERANCE = 1e-4  # of the largest slope, as in scikit-learn
# A sample's typical p(1 - p) at the optimum. It sets how fast the search ends, not where.
_CURVATURE = 0.003


class Logistic(NamedTuple):
    """The classes' probabilities are the softmax of `x @ weights.T + intercepts`."""

    classes: Indices
    weights: NDArray[np.float32]
    intercepts: NDArray[np.float32]

    def predict(self, queries: NDArray[np.float32]) -> Indices:
        return np.asarray(self.classes[(queries @ self.weights.T + self.intercepts).argmax(axis=1)])


def fit_logistic(
    train: NDArray[np.float32], labels: Indices, penalty: float = LinearOptions().C
) -> Logistic:
    """Minimise `penalty` times the summed cross-entropy plus half the squared weights.

    The (S, F) features should be standardised.
    """
    if len(train) >= train.shape[1]:
        return _fit_preconditioned(train, labels, penalty)
    # The best weights lie in the span of the samples, which is the smaller space.
    basis = torch.linalg.qr(torch.tensor(train, dtype=torch.float32).T).Q.numpy()
    fitted = _fit_preconditioned(train @ basis, labels, penalty)
    return fitted._replace(weights=fitted.weights @ basis.T)


def _fit_preconditioned(train: NDArray[np.float32], labels: Indices, penalty: float) -> Logistic:
    classes, numbers = np.unique(labels, return_inverse=True)
    x = pad(torch.tensor(train, dtype=torch.float32), (0, 1), value=1)
    truth = one_hot(torch.tensor(numbers)).double()
    # Two classes have one weight vector in scikit-learn, which is the difference of these two.
    ridge = (2 if len(classes) == 2 else 1) / (penalty * len(x))
    to_weights = _preconditioner(x, ridge)
    steepest = np.inf

    def weights_at(place: NDArray[np.float64]) -> Tensor:
        return linear(torch.from_numpy(place).float().view(len(classes), -1), to_weights)

    def objective(place: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        nonlocal steepest
        weights = weights_at(place)
        logarithms = linear(x, weights).double().log_softmax(dim=1)
        weights[:, -1] = 0  # the intercepts are free
        loss = -(logarithms * truth).sum() / len(x) + ridge / 2 * weights.double().square().sum()
        gradient = linear((logarithms.exp() - truth).float().T, x.T) / len(x) + ridge * weights
        steepest = float(gradient.abs().max())
        return float(loss), linear(gradient, to_weights.T).double().flatten().numpy()

    def stop_when_flat(_: NDArray[np.float64]) -> None:
        if steepest <= _TOLERANCE:
            raise StopIteration

    with threadpool_limits(1, "blas"):  # its idle threads would spin on the kernels' cores
        search = minimize(
            objective,
            np.zeros(len(classes) * x.shape[1]),
            method="L-BFGS-B",
            jac=True,
            callback=stop_when_flat,
            options={"maxiter": _MOST_STEPS, "gtol": 0},
        )
    found = weights_at(search.x).numpy()
    return Logistic(classes, found[:, :-1], found[:, -1])


def _preconditioner(x: Tensor, ridge: float) -> Tensor:
    """P, where P P^T is the inverse of a guess at one class's Hessian."""
    hessian = linear(x.T, x.T) * (_CURVATURE / len(x))
    # The floor keeps the factorisation clear of float32's rounding.
    hessian.diagonal().add_(max(ridge, 1e-6 * float(hessian.trace())))
    factor = torch.linalg.cholesky(hessian, upper=True)
    inverse: Tensor = torch.linalg.solve_triangular(factor, torch.eye(len(factor)), upper=True)
    return inverse
