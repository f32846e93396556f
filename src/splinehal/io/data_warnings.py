"""Detects values that can be parsed, but are probably not what was intended."""

from collections.abc import Iterator

import pandas as pd

from splinehal.exceptions import DataWarning, Parameter, format_list
from splinehal.io.strings import is_missing, match_pattern

# In a shorter table, a label that occurs only in the last row is not unusual.
_MIN_ROWS_FOR_SUMMARY_CHECK = 13
_SUMMARY_LABEL_PATTERN = "(?:grand )?(?:totals?|sum|average|mean):?"
_POINT_GROUPED_PATTERN = r"-?[1-9]\d{0,2}\.\d{3}"
_UNGROUPED_PATTERN = r"-?\d{1,3}"


def detect_summary_row(frame: pd.DataFrame) -> Iterator[DataWarning]:
    """Yield a warning for each label such as "Total" that occurs only in the last row."""
    if len(frame) < _MIN_ROWS_FOR_SUMMARY_CHECK:
        return
    last_row = frame.iloc[-1]
    for name in frame.columns[match_pattern(last_row, _SUMMARY_LABEL_PATTERN)]:
        if (frame[name] == last_row[name]).sum() == 1:
            yield DataWarning(
                f"The last row has {last_row[name]!r} in {name!r}.",
                "If it is a summary, delete it.",
            )


def detect_ambiguous_points(frame: pd.DataFrame) -> Iterator[DataWarning]:
    """Yield a warning for each column in which every point could be a thousands separator."""
    for name, raw_values in frame.items():
        is_grouped = match_pattern(raw_values, _POINT_GROUPED_PATTERN)
        if not is_grouped.any():
            continue
        is_ungrouped = match_pattern(raw_values, _UNGROUPED_PATTERN)
        if (is_grouped | is_ungrouped | is_missing(raw_values)).all():
            example = raw_values[is_grouped].iloc[0]
            yield DataWarning(
                f"Column {name!r} has {example!r}, which is read with a decimal point.",
                (
                    "If the point marks thousands, set ",
                    Parameter("thousands", "."),
                    " ",
                    Parameter("decimal", ","),
                    ".",
                ),
            )


def detect_similar_levels(values: pd.Series) -> Iterator[DataWarning]:
    """Yield a warning if levels of a parsed column differ only in case or whitespace."""
    if pd.api.types.infer_dtype(values) != "string":
        return
    levels = pd.Series(values.dropna().unique(), dtype=object).map(str)
    if levels.empty:
        return
    folded_levels = levels.str.casefold().str.split().str.join(" ")
    is_duplicate = folded_levels.duplicated()
    if is_duplicate.any():
        variants = levels[folded_levels == folded_levels[is_duplicate].iloc[0]]
        yield DataWarning(
            f"Column {str(values.name)!r} has {format_list(variants)}, which count as different "
            "levels.",
            "If they are the same level, use one spelling.",
        )
