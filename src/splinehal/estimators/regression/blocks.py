"""Evaluates a function on blocks of rows, so that a long table is never encoded all at once."""

from collections.abc import Callable

import numpy as np

from splinehal.data.encoding import Table
from splinehal.data.extrapolation import find_out_of_range_values, warn_of_out_of_range_values
from splinehal.data.schema import EncodedTable, Schema
from splinehal.exceptions import InputError
from splinehal.utils.parallel import thread_map

# The target number of encoded values in a block, and the bounds on its rows. Fewer rows would not
# amortize the fixed cost of encoding a column of text or one with missing values.
_VALUES_PER_BLOCK = 2**18
_MIN_BLOCK_SIZE = 4096
_MAX_BLOCK_SIZE = 2**15


def evaluate_in_blocks(
    schema: Schema, table: Table, function: Callable[[EncodedTable], np.ndarray]
) -> np.ndarray:
    """Apply `function`, whose result has the rows on its first axis, and warn of extrapolation."""
    block_size = _VALUES_PER_BLOCK // max(len(schema.variables), 1)
    block_size = min(max(block_size, _MIN_BLOCK_SIZE), _MAX_BLOCK_SIZE)
    # The variable indices and the row indices of the values far outside the training range.
    out_of_range: list[tuple[np.ndarray, np.ndarray]] = []

    def evaluate_block(block: Table, start: int) -> np.ndarray:
        encoded = schema.encode(block)
        variables, rows = find_out_of_range_values(schema, encoded)
        if len(rows):
            out_of_range.append((variables, start + rows))
        return function(encoded)

    if len(table) <= block_size:
        results = np.ascontiguousarray(evaluate_block(table, 0))
    else:
        results = _map_blocks(schema, table, evaluate_block, block_size)
    if out_of_range:
        warn_of_out_of_range_values(schema, *np.hstack(out_of_range))
    return results


def _map_blocks(
    schema: Schema,
    table: Table,
    evaluate_block: Callable[[Table, int], np.ndarray],
    block_size: int,
) -> np.ndarray:
    row_indexer = table if isinstance(table, np.ndarray) else table.iloc

    def fill_block(start: int) -> None:
        rows = slice(start, start + block_size)
        results[rows] = evaluate_block(row_indexer[rows], start)

    try:
        first_results = evaluate_block(row_indexer[:block_size], 0)
        results = np.empty((len(table), *first_results.shape[1:]), first_results.dtype)
        results[:block_size] = first_results
        thread_map(fill_block, range(block_size, len(table), block_size))
    except InputError as error:
        block_error = error
    else:
        return results
    # A block's error lists only that block's invalid rows, by their positions in the block.
    schema.check_encodable(table)
    raise block_error
