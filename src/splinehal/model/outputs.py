"""The map from the linear predictor `eta` to the outputs that a model reports."""

from enum import Enum, auto

import numpy as np

from splinehal.risks.links import transform_outputs


class OutputKind(Enum):
    """How the rows of `eta`, which has shape `(n_outputs, n_rows)`, relate to each other."""

    # `eta` has one row.
    SINGLE = auto()
    # One row per class. Only the differences between the rows are identified.
    SOFTMAX = auto()
    # Each row is a function of its own, such as the log hazard of one cause.
    INDEPENDENT = auto()

    def transform_eta(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs on the link scale, and their Jacobian with respect to `eta`.

        The outputs have the shape of `eta`, and the Jacobian broadcasts to
        `(n_outputs, n_outputs, n_rows)`. A softmax output is the log odds of one class against
        the others.
        """
        if self is OutputKind.SOFTMAX:
            return transform_outputs(eta)
        return eta, np.eye(len(eta))[:, :, None]
