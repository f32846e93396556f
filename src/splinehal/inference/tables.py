"""Adds label columns to tables of intervals."""

import numpy as np
import pandas as pd

from splinehal.model.fitted_model import FittedModel


def build_output_labels(model: FittedModel) -> pd.DataFrame:
    """Build a frame with one row per output of `model`. A single output has no label column."""
    if model.n_outputs == 1:
        return pd.DataFrame(index=[0])
    return pd.DataFrame({"class" if model.is_softmax else "cause": model.outcome_labels})


def repeat_labels_by_output(labels: pd.DataFrame, output_labels: pd.DataFrame) -> pd.DataFrame:
    """Repeat each row of `labels` for each row of `output_labels`, and append the latter."""
    repeated = labels.iloc[np.repeat(np.arange(len(labels)), len(output_labels))].copy()
    for name, values in output_labels.items():
        tiled = np.tile(values.to_numpy(), len(labels))
        repeated.insert(repeated.shape[1], name, tiled, allow_duplicates=True)
    return repeated


def concat_label_columns(labels: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Prepend the columns of `labels` to `table`, and use the index of `labels`.

    An underscore is appended to the name of a label column that `table` also has.
    """
    labels = labels.rename(columns=lambda name: f"{name}_" if name in table else name)
    return pd.concat([labels.reset_index(drop=True), table], axis=1).set_axis(labels.index)
