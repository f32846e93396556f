"""Conversion of Arrow, polars, masked and sparse containers to NumPy and pandas types.

Every kind of null is converted to a value that `pandas.isna` recognizes.
"""

import math
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from splinehal.data.messages import make_subject
from splinehal.exceptions import TooLargeError

# The maximum number of elements of a sparse input after conversion to a dense array.
MAX_DENSE_CELLS = 100_000_000
# Above this magnitude, different integers can have the same float64 value.
MAX_EXACT_INTEGER = 2**53


def convert_to_frame(table: Any, name: str) -> pd.DataFrame:
    """Convert any data frame, without modifying it. `name` is the argument to name in errors."""
    if isinstance(table, pd.DataFrame):
        return _normalize_frame(table, name)
    if isinstance(table, pa.Table | pa.RecordBatch):
        names = table.column_names
        columns = map(_convert_arrow_array, table.columns)
    else:
        frame = nw.from_native(table, eager_only=True)
        names = frame.columns
        columns = map(_convert_narwhals_series, frame.iter_columns())
    result = pd.DataFrame(dict(enumerate(columns)), copy=False)
    result.columns = names
    return result


def convert_to_array(values: Any, name: str) -> np.ndarray:
    """Like `numpy.asarray`, but preserves nulls and masks, and converts decimals to floats."""
    if sparse.issparse(values):
        _check_dense_size(values.shape, name)
        return values.toarray()
    if np.ma.isMaskedArray(values):
        return _fill_masked_array(values)
    if is_data_frame(values):
        return convert_to_frame(values, name).to_numpy()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = _convert_arrow_array(values)
    elif isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = _normalize_series(pd.Series(values, copy=False))
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        # NumPy converts a NaN among strings to the string "nan".
        objects = np.asarray(values, object)
        return objects if pd.isna(objects).any() else array
    if array.dtype == object and array.ndim == 1:
        return _convert_decimals(pd.Series(array, dtype=object)).to_numpy()
    return array


def is_data_frame(table: Any) -> bool:
    return nw.dependencies.is_into_dataframe(table) or isinstance(table, pa.RecordBatch)


def _check_dense_size(shape: tuple[int, ...], name: str) -> None:
    cell_count = math.prod(shape)
    if cell_count > MAX_DENSE_CELLS:
        raise TooLargeError(
            (
                make_subject(name),
                f" is sparse with the shape {shape}. Its dense form has {cell_count:,} cells, "
                f"and the limit is {MAX_DENSE_CELLS:,}.",
            ),
            "Pass categories as columns of a data frame instead of one-hot encoding them, or pass "
            "fewer columns or rows at a time.",
        )


def _fill_masked_array(values: np.ma.MaskedArray) -> np.ndarray:
    data = np.asarray(values.data)
    kind = values.dtype.kind
    if not np.ma.is_masked(values):
        return data
    if kind in "mM":
        return np.where(values.mask, np.array("NaT", values.dtype), data)
    return np.where(values.mask, np.nan, data if kind in "fiu" else data.astype(object))


def _normalize_frame(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    dtypes = frame.dtypes.tolist()
    sparse_count = sum(isinstance(dtype, pd.SparseDtype) for dtype in dtypes)
    _check_dense_size((len(frame), sparse_count), name)
    indices = [index for index, dtype in enumerate(dtypes) if _needs_conversion(dtype)]
    if not indices:
        return frame
    frame = frame.copy(deep=False)
    for index in indices:
        frame.isetitem(index, _normalize_series(frame.iloc[:, index]))
    return frame


def _needs_conversion(dtype: Any) -> bool:
    extension_types = pd.ArrowDtype, pd.SparseDtype, pd.Float32Dtype, pd.Float64Dtype
    return isinstance(dtype, extension_types) or dtype == np.dtype(object)


def _normalize_series(values: pd.Series) -> pd.Series:
    if isinstance(values.dtype, pd.ArrowDtype):
        return _convert_arrow_array(pa.array(values.array)).set_axis(values.index)
    if isinstance(values.dtype, pd.SparseDtype):
        return values.sparse.to_dense()
    if isinstance(values.dtype, pd.Float32Dtype | pd.Float64Dtype):
        # These types can hold a NaN that is distinct from NA, and that `isna` does not report.
        return pd.Series(values.to_numpy(values.dtype.numpy_dtype, na_value=np.nan), values.index)
    return _convert_decimals(values)


def _convert_arrow_array(values: pa.Array | pa.ChunkedArray) -> pd.Series:
    if not pa.types.is_dictionary(values.type):
        return _convert_decimals(values.to_pandas(date_as_object=False))
    # Unlike pandas categories, an Arrow dictionary may contain nulls, NaN and duplicates.
    chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
    entries = pa.chunked_array([chunk.dictionary for chunk in chunks], values.type.value_type)
    # The order of an unordered dictionary often follows the rows, and must not affect the fit.
    entry_codes, categories = pd.factorize(
        _convert_arrow_array(entries), sort=not values.type.ordered
    )
    codes = [np.zeros(0, int)]
    start = 0
    for chunk in chunks:
        chunk_codes = np.append(entry_codes[start : start + len(chunk.dictionary)], -1)
        codes.append(chunk_codes[chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()])
        start += len(chunk.dictionary)
    return pd.Series(pd.Categorical.from_codes(np.concatenate(codes), categories))


def _convert_narwhals_series(column: nw.Series[Any]) -> pd.Series:
    if column.dtype == nw.Datetime:  # to_numpy would drop the time zone.
        return _convert_arrow_array(column.to_arrow())
    values = column.to_numpy()
    if isinstance(column.dtype, nw.Enum):
        return pd.Series(pd.Categorical(values, categories=column.dtype.categories))
    dtype = "category" if column.dtype == nw.Categorical else None
    return _convert_decimals(pd.Series(values, dtype=dtype))


def _convert_decimals(values: pd.Series) -> pd.Series:
    """Convert decimals, alone or mixed with other numbers, to floats unless that merges keys."""
    if values.dtype != object:
        return values
    if pd.api.types.infer_dtype(values) not in ("decimal", "mixed", "mixed-integer"):
        return values
    is_present = values.notna()
    types = set(map(type, values[is_present]))
    if bool in types or not all(issubclass(cls, Real | Decimal) for cls in types):
        return values
    numbers = values.where(is_present, np.nan).astype(float)
    is_large = numbers.abs().max() >= MAX_EXACT_INTEGER
    return values if is_large and numbers.nunique() < values.nunique() else numbers
