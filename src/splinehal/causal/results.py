"""The result of an average effect, which the results of other estimands extend."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from splinehal.causal.labels import EstimandSpec
from splinehal.causal.plots.diagnostics import build_diagnostic_plots
from splinehal.causal.plots.effects import build_arm_plots
from splinehal.causal.summary import (
    build_contrast_blocks,
    build_diagnostic_blocks,
    build_means_block,
)
from splinehal.display.plots.plottable import ChartBuilders, Plottable
from splinehal.display.summary import Summary, Table
from splinehal.exceptions import format_count


@dataclass(frozen=True, repr=False, eq=False)
class Effect(Plottable):
    """Estimated treatment effects with their diagnostics, as returned by `ate`.

    The kinds of `plot` are "effect", "means", "overlap" and "balance".

    Attributes
    ----------
    table : DataFrame
        One row for each contrast: its labels, `estimate`, `std_error`, `conf_low` and `conf_high`.
    means : DataFrame
        The mean outcome under each treatment, with the same columns of estimates.
    influence : DataFrame of shape (n_rows, len(table))
        The influence curve of each row of `table`. For a ratio, it is that of the logarithm.
    propensity : DataFrame of shape (n_rows, n_levels)
        The cross-fitted probability of each treatment, before truncation.
    overlap : DataFrame
        One row for each treatment: `n_rows`, `effective_size`, `least_propensity`,
        `largest_weight`, and the fractions of the population that are `truncated` and
        `unsupported`.
    balance : DataFrame
        The standardized mean difference of each covariate between each treatment and the target
        population, `before` and `after` weighting.
    treatment : Series of shape (n_rows,)
        The treatment of each row that was used.
    observation_counts : Series of shape (n_rows,)
        The number of independent observations in each of those rows, which is zero for a duplicate.
    n_clusters : int or None
        The number of clusters among those rows, or None without `groups`.
    outcome : str
        The name of the outcome.
    question : EstimandSpec
        The requested `level`, `simultaneous`, `scale` and `estimand`.

    Examples
    --------
    >>> import pandas as pd
    >>> from splinehal.causal import ate
    >>> data = pd.DataFrame({"drug": [0, 1] * 20, "score": range(40)})
    >>> effect = ate(data, "score", "drug", [])
    >>> effect.overlap["n_rows"].tolist()
    [20, 20]
    """

    table: pd.DataFrame
    means: pd.DataFrame
    influence: pd.DataFrame
    propensity: pd.DataFrame
    overlap: pd.DataFrame
    balance: pd.DataFrame
    treatment: pd.Series
    observation_counts: pd.Series
    n_clusters: int | None
    outcome: str
    question: EstimandSpec

    def __repr__(self) -> str:
        title = f"{type(self).__name__} of {self.treatment.name!r} on {self.outcome!r}"
        return f"{title}, from {len(self.treatment):,} rows\n{self.table.to_string(index=False)}"

    def summary(self, outcome: str | None = None) -> Summary:
        """Summarize the estimates and their diagnostics.

        Parameters
        ----------
        outcome : str, default=None
            The name to display for the outcome. None is the name of its column.

        Returns
        -------
        Summary
            A printable summary, whose `tables` maps titles to frames.
        """
        response_name = self.question.format_outcome(repr(outcome or self.outcome))
        row_count_text = format_count(len(self.treatment), "row")
        if self.n_clusters is not None:
            row_count_text += f" in {format_count(self.n_clusters, 'cluster')}"
        heading = f"Effect of {self.treatment.name!r} on {response_name}: {row_count_text}."
        estimate_blocks = self._build_estimate_blocks(response_name)
        return Summary(
            (heading, *estimate_blocks, *build_diagnostic_blocks(self.overlap, self.balance))
        )

    def _build_estimate_blocks(self, response_name: str) -> Iterator[Table]:
        yield from build_contrast_blocks(self.table, self.question)
        yield build_means_block(self.means, response_name)

    def _get_chart_builders(self) -> ChartBuilders:
        diagnostic_plots = build_diagnostic_plots(
            self.propensity, self.treatment, self.observation_counts, self.overlap, self.balance
        )
        return {**self._build_estimate_plots(), **diagnostic_plots}

    def _build_estimate_plots(self) -> ChartBuilders:
        return build_arm_plots(self.table, self.means, self.outcome, self.question)
