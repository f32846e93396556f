"""True regression functions on the unit cube, named as in the literature."""

import numpy as np


def friedman(x: np.ndarray) -> np.ndarray:
    """Friedman's first function. Columns after the fifth are noise."""
    interaction = 10 * np.sin(np.pi * x[:, 0] * x[:, 1])
    return interaction + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


def gu_wahba(x: np.ndarray) -> np.ndarray:
    """Gu and Wahba's additive example. The fourth column is noise."""
    x2 = x[:, 2]
    bimodal_term = 2e5 * x2**11 * (1 - x2) ** 6 + 1e4 * x2**3 * (1 - x2) ** 10
    return 2 * np.sin(np.pi * x[:, 0]) + np.exp(2 * x[:, 1]) + bimodal_term


def ridge(x: np.ndarray) -> np.ndarray:
    return 2 * np.tanh(2 * (x[:, 0] + x[:, 1] - x[:, 2] - 0.5)) + x[:, 0] ** 2


def oscillating(x: np.ndarray) -> np.ndarray:
    return 2 * np.sin(2 * np.pi * x[:, 0]) * np.cos(2 * np.pi * x[:, 1]) + np.sin(9 * x[:, 2])
