"""Detection of vectors whose pandas index contradicts matching them to a table by position."""

from typing import Any

import pandas as pd

from splinehal.exceptions import InputError, Parameter


def check_alignment(table: Any, table_name: str = "X", **vectors: Any) -> None:
    """Raise `InputError` if the index of one of `vectors` is a permutation of that of `table`."""
    if not isinstance(table, pd.DataFrame | pd.Series):
        return
    for name, vector in vectors.items():
        if not isinstance(vector, pd.DataFrame | pd.Series) or len(vector) != len(table):
            continue
        if vector.index.equals(table.index) or vector.index.nlevels != table.index.nlevels:
            continue
        if vector.index.isin(table.index).all() and table.index.isin(vector.index).all():
            raise InputError(
                (
                    Parameter(name),
                    " has the index of ",
                    Parameter(table_name),
                    " in another order, and rows are matched by position.",
                ),
                f"Pass {name}.loc[{table_name}.index] to match them by label, or "
                f"{name}.to_numpy() if the positions are right.",
            )
