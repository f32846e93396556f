"""Normalization and pattern matching for columns of strings, vectorized with Arrow."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from splinehal.data.missing_markers import MISSING_VALUE_WORDS

_MISSING_MARKERS = pa.array(["", *sorted(MISSING_VALUE_WORDS)], pa.large_string())

# The patterns use RE2 syntax.
SYMBOLS_PATTERN = r"[^\pL\pN_]*"
NUMBER_PATTERN = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity)"
# Digits with any separators, currency symbol or percent sign.
FORMATTED_NUMBER_PATTERN = (
    rf"{SYMBOLS_PATTERN}\p{{Nd}}[\p{{Nd}}.,'’\s\pZ]*(?:e[-+]?\d+)?{SYMBOLS_PATTERN}"
)
_DATE_LIKE_PATTERN = (
    r"(?:\d{1,4}(?:-\d\d?-|/\d\d?/|\.\d\d?\.)\d{1,4}|\d\d?\.?[- /]?\pL{3,9}\.?[- /]?\d{2,4}"
    r"|(?:\pL{3,9},? )?\pL{3,9}\.? \d\d?,? \d{4})(?:[t ,:].*)?"
)


def normalize_text(text: str) -> str:
    """Strip surrounding whitespace and apply Unicode NFC normalization."""
    return unicodedata.normalize("NFC", text.strip())


def normalize_text_array(strings: pa.Array) -> pa.Array:
    """Apply `normalize_text` to each element. Only non-ASCII strings are processed in Python."""
    strings = pc.ascii_trim_whitespace(strings)
    is_non_ascii = pc.invert(pc.string_is_ascii(strings))
    if not is_non_ascii.true_count:
        return strings
    encoded = strings.filter(is_non_ascii).dictionary_encode()
    normalized = pa.array(map(normalize_text, encoded.dictionary.to_pylist()), strings.type)
    return pc.replace_with_mask(strings, is_non_ascii, normalized.take(encoded.indices))


def convert_to_arrow(strings: pd.Series) -> pa.Array:
    return pa.array(strings, pa.large_string())


def match_pattern(strings: pd.Series, pattern: str) -> np.ndarray:
    """Return a mask of the `strings` that fully match the RE2 `pattern`, ignoring case."""
    return np.asarray(pc.match_substring_regex(convert_to_arrow(strings), f"(?i)^(?:{pattern})$"))


def is_missing(strings: pd.Series) -> pd.Series:
    """Return a mask of the `strings` that are empty or a standard marker such as NA."""
    mask = pc.is_in(pc.ascii_lower(convert_to_arrow(strings)), _MISSING_MARKERS)
    return pd.Series(np.asarray(mask), strings.index)


def is_number_like(strings: pd.Series) -> np.ndarray:
    """Return a mask of numbers, including formatted ones such as $5 that are not categories."""
    return match_pattern(strings, f"{NUMBER_PATTERN}|{FORMATTED_NUMBER_PATTERN}")


def is_date_like(strings: pd.Series) -> np.ndarray:
    """Return a mask of dates in any common format."""
    return match_pattern(strings, _DATE_LIKE_PATTERN)
