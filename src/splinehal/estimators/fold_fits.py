"""The cross-validation fits of a stack, which a pilot fit keeps for cross-fitting."""

from dataclasses import dataclass

from splinehal.basis.terms import Spline, compute_weighted_sum
from splinehal.selection.super_learner import SelectionResult


@dataclass(frozen=True)
class FoldFits:
    """The splines of each stack member by fold. The linear predictor adds `eta_origin` to them."""

    member_splines: list[list[Spline]]
    member_weights: list[float]
    eta_origin: float

    @classmethod
    def from_selection(cls, selection: SelectionResult, eta_origin: float) -> "FoldFits":
        member_splines = []
        for member in selection.members:
            cv_result = member.candidate.cv_result
            # A candidate with nothing to tune has no fold fits, so every fold uses its full fit.
            member_splines.append(cv_result.splines if cv_result else [member.fit.spline])
        return cls(member_splines, [member.weight for member in selection.members], eta_origin)

    def build_spline(self, fold_index: int) -> Spline:
        """Build the stacked spline that was fitted without the test rows of `fold_index`."""
        splines = [splines[fold_index % len(splines)] for splines in self.member_splines]
        return compute_weighted_sum(splines, self.member_weights)
