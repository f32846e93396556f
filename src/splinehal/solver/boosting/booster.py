"""Newton boosting of a risk on one fold."""

from dataclasses import replace

import numpy as np

from splinehal.basis.design.base import Design
from splinehal.basis.terms import Spline, Terms
from splinehal.risks.base import Risk
from splinehal.risks.fold_weights import FoldWeights
from splinehal.solver.boosting.config import BoostingConfig
from splinehal.solver.boosting.trees import BinnedVariables, TreeGrower

# If the risk can separate, its quadratic model holds for about this change in eta.
_MAX_ETA_CHANGE = 1.0


class Booster:
    """Adds shrunken trees to `eta`, which has shape (1, n_outputs, n_rows) and covers all rows.

    The trees are fitted to the one fold of `fold_weights`, and are appended to `trees`.
    """

    def __init__(
        self,
        risk: Risk,
        design: Design,
        variables: BinnedVariables,
        config: BoostingConfig,
        fold_weights: FoldWeights,
        eta: np.ndarray,
    ) -> None:
        self._risk = risk
        self._design = design
        self._fold_weights = fold_weights
        self._rows = np.flatnonzero(fold_weights.masks[0])
        self._grower = TreeGrower(variables, self._rows)
        # Wide ramps suit a smooth function and narrow ones a rough one, so the steps alternate.
        self._configs = (config, replace(config, ramp_tolerance=0))
        self.n_steps = 0
        self.eta = eta
        self.trees: list[Spline] = []

    def take_step(self, learning_rate: float) -> None:
        """Fit `trees_per_step` trees for each output to a quadratic model of the risk."""
        config = self._configs[self.n_steps % 2]
        self.n_steps += 1
        weights = self._fold_weights
        risk = self._risk.approximate_quadratic(self.eta, weights)
        all_residuals = risk.compute_loss_and_residuals(self.eta, weights)[1][0]
        all_curvatures = risk.compute_curvature(self.eta, weights).get_diagonal()
        self.eta = self.eta.copy()
        for output_index, eta in enumerate(self.eta[0]):
            residuals = all_residuals[output_index, self._rows]
            curvatures = all_curvatures[output_index, self._rows]
            for _ in range(config.trees_per_step):
                tree = self._grower.fit_tree(residuals, curvatures, config)
                change = self._design.evaluate(tree)[0]
                step_size = learning_rate
                if risk.can_separate:
                    step_size /= max(step_size * np.abs(change).max() / _MAX_ETA_CHANGE, 1)
                change *= step_size
                eta += change
                residuals -= curvatures * change[self._rows]
                terms = tree.terms
                terms = Terms(terms.atoms, terms.factors, terms.output_indices + output_index)
                self.trees.append(Spline(terms, step_size * tree.coef))
