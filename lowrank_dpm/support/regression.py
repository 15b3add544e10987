"""Ridge regression."""

import numpy as np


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
