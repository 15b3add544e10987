"""Ridge regression and logistic regression."""

import numpy as np
from numpy.typing import ArrayLike


def ridge(features: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """The weights that minimise |features @ weights - targets|**2 + penalty * |weights|**2.

    They are solved in float64 and rounded to float32, which hides the order of BLAS's sums.
    """
    features = features.astype(float, copy=False)
    is_tall = len(features) >= features.shape[1]
    products = features.T @ features if is_tall else features @ features.T
    products += penalty * np.eye(len(products))
    if is_tall:
        return np.linalg.solve(products, features.T @ targets).astype(np.float32)
    return (features.T @ np.linalg.solve(products, targets)).astype(np.float32)


def logistic_regression(
    columns: np.ndarray, hits: np.ndarray, prior: tuple[ArrayLike, ArrayLike] | None = None
) -> np.ndarray:
    """The likeliest weights, given a `prior` of their means and standard deviations.

    Without one, all are expected to be small but those of the first column and of the
    last, a constant, which are nearly free.
    """
    # Every detector imports this module, and SciPy would double the time that it takes to start.
    from scipy.optimize import minimize
    from scipy.special import expit

    means, spreads = map(np.asarray, prior or (0, [10, *[1] * (columns.shape[1] - 2), 10]))
    penalties = 1 / spreads**2

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds, pull = np.vecdot(columns, weights), penalties * (weights - means)
        value = np.logaddexp(0, odds).sum() - odds[hits].sum() + (weights - means) @ pull / 2
        return value, np.einsum("ni,n->i", columns, expit(odds) - hits) + pull

    return minimize(loss, np.zeros(len(penalties)), jac=True, method="BFGS").x
