"""Detection of columns that identify a record or a subject, from their values and their names.

A false positive removes a covariate from the model, so ambiguous columns are not reported. In
particular, the integers 1 to n could be a time index or a rank, and need the name of an identifier.
"""

import math
import re

import numpy as np
import pandas as pd

_SUBJECT = "subj|subject|patient|person|participant|respondent|individual"
_RECORD = "record|case|row|obs|observation|child|student|family|household"
_ENTITY = (
    f"{_SUBJECT}|{_RECORD}|usubj|pat|pt|pers|resp|indiv|employee|member|customer|cust|client|user"
    "|account|acct|hh|fam|rec|serial|encounter|specimen|animal|pupil"
)
_ID_SUFFIX = "id|ids|identifier|key"
_NUMBER_SUFFIX = "no|nr|num|number|code"
# The patterns match a name in lowercase, with its words joined by single spaces.
_IDENTIFIER_NAME = re.compile(
    rf"(.* )?(mrn|seq ?no?|ssn|uuid|guid|eid|nhs ?(no|number)|({_ENTITY}) ?({_ID_SUFFIX}))( \d+)?"
    rf"|(unique |study )?(id|identifier) ?({_NUMBER_SUFFIX}|{_ENTITY}|\d+)?|[hipu]id"
    r"|row ?names?|unnamed \d+|index level \d+"
)
# These can also name a count or a category, so the values must look like a numbering.
_SUBJECT_NAME = re.compile(rf"{_SUBJECT}|(.* )?({_ENTITY}) ?({_NUMBER_SUFFIX})")
# These can also name a position within a subject or a field, so the values must not repeat.
_RECORD_NAME = re.compile(_RECORD)
# These identify something, but it may be a site or a product with many rows.
_KEY_NAME = re.compile(rf".* ({_ID_SUFFIX})|id .*|(study|sample) ?id")
_COVARIATE_NAME = re.compile(
    r"\b[txyn]\b(?! \d)"
    r"|\b(lat|lon|long|age|pop|gdp|pay|rent|cost|area|size|dose|rank|count|total|value|sum"
    r"|site|zip|icd|day|yr|sec|ms|step|tick|frame|period|trend|east|north|pos|bp)s?\b"
    r"|time|date|year|quarter|month|week|hour|minute|second|epoch|income|salary|wage|earning|price"
    r"|amount|revenue|sales|asset|wealth|budget|balance|loan|spend|population|volume|weight|score"
    r"|distance|mile|position|coord|easting|northing|utm|school|clinic|hospital|center|centre"
    r"|county|district|region|postal|postcode|diagnos"
)
# Text that stands for a date, a time or an amount is a covariate that has not been parsed.
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_OR_AMOUNT = re.compile(
    r"(\d{4}([-/.]\d\d?){1,2}|(\d\d?[-/.]\d\d?[-/.]|\d\d?/)\d{2,4}|\d+:\d\d)([t :.].*)?"
    rf"|\d{{4}}[- :]?[qwmh]\d\d?|q\d[- ]?\d{{4}}|[\d ,/-]*{_MONTH}[\d ,/:-]*"
    r"|[-+<>$€£ ]*[\d.,]+(e[-+]?\d+)? ?[a-z%/]{0,6}",
    re.IGNORECASE,
)
# Integers in these ranges can encode dates or times.
_TIME_RANGES = (
    (1500, 2200),  # Years
    (690_000, 770_000),  # Proleptic Gregorian ordinals
    (1_900_000, 2_100_400),  # YYYYDDD
    (2_400_000, 2_490_000),  # Julian days
    *((18e8 * 100**power, 21e8 * 100**power) for power in range(3)),  # YYYYMMDDhh[mm[ss]]
    *((6e8 * 1000**power, 2.2e9 * 1000**power) for power in range(4)),  # Unix time, s to ns
)
# Smaller integers can be day counts since 1858, 1900, 1960 or 1970.
_MIN_SERIAL_NUMBER = 70_000
# A narrower uniform range can be a map coordinate in meters.
_MIN_RANDOM_NUMBER_SPAN = 500_000
# The minimum number of distinct values of an identifier that is recognized by its name, by its
# values alone, and as random numbers.
_MIN_NAMED_LEVELS = 10
_MIN_UNNAMED_LEVELS = 20
_MIN_RANDOM_LEVELS = 40
# A text code with more rows for each value is more likely a site than a subject.
_MAX_ROWS_PER_SUBJECT = 12
# The number of values that are matched against patterns, or tested before the full column.
_SAMPLE_SIZE = 1000
# A column is mostly unique if, for one pair, it has more distinct values than both that count and
# that fraction of its rows.
_UNIQUENESS_THRESHOLDS = ((50, 0.5), (12, 0.9))
# In a balanced column, no count exceeds this multiple of the median count plus this margin.
_MAX_COUNT_RATIO = 3
_COUNT_MARGIN = 2
# Text codes have at most this many distinct patterns once their digits are masked.
_MAX_TEMPLATES = 2
# A numbering of subjects covers more than this fraction of its range, or has a fixed width and
# starts at this number or above.
_MIN_FILL_FRACTION = 0.5
_MIN_FIXED_WIDTH_NUMBER = 100
# A numbering such as 1001, 1002, ... starts at most this offset above a multiple of this base.
_NUMBERING_BASE = 1000
_MAX_NUMBERING_OFFSET = 10
# A dense sequence has at least this fraction of adjacent integers, and counts with at most this
# ratio of variance to mean. For independent draws the ratio is at least 1.
_MIN_ADJACENT_FRACTION = 0.9
_MAX_DISPERSION = 0.7
# A sparse sequence has at least this many adjacent pairs in total, and this many for each tie.
_MIN_ADJACENT_PAIRS = 15
_MIN_ADJACENT_PAIRS_PER_TIE = 20
# A larger fraction of multiples of 10 indicates rounded amounts.
_MAX_ROUNDED_FRACTION = 0.3
# Random numbers need this log-likelihood ratio of a uniform to a normal distribution.
_MIN_UNIFORM_LOG_LIKELIHOOD_RATIO = 10
# The critical value of the Kolmogorov-Smirnov test at the 1% level.
_KS_CRITICAL_VALUE = 1.63


def find_identifier_columns(frame: pd.DataFrame) -> list[str]:
    """Find the columns that identify a record or a subject.

    Parameters
    ----------
    frame : pandas.DataFrame
        The candidate covariates. Only columns of integers or of text can be identifiers: a
        column of category dtype never is.

    Returns
    -------
    list of str
        The names of the identifier columns, in the order of `frame`.
    """
    return [str(name) for name, values in frame.items() if _is_identifier(str(name), values)]


def _is_identifier(name: str, values: pd.Series) -> bool:
    is_text = pd.api.types.infer_dtype(values) == "string"
    if not (is_text or _has_only_integers(values)):
        return False
    counts = values.value_counts(sort=False)
    if len(counts) < _MIN_NAMED_LEVELS:
        return False
    words = _normalize_name(name)
    if _IDENTIFIER_NAME.fullmatch(words):
        return True
    if _KEY_NAME.fullmatch(words) and _is_mostly_unique(counts):
        return True
    if is_text:
        return _is_text_identifier(words, counts)
    return _is_numeric_identifier(words, counts.set_axis(counts.index.astype(float)))


def _normalize_name(name: str) -> str:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)
    return " ".join(words).lower()


def _has_only_integers(values: pd.Series) -> bool:
    if values.dtype == object:
        if pd.api.types.infer_dtype(values) not in ("integer", "floating", "decimal"):
            return False
    elif values.dtype.kind != "f":
        return values.dtype.kind in "iu"
    for part in (values.iloc[:_SAMPLE_SIZE], values):
        numbers = part.dropna().to_numpy(float)
        if not (np.isfinite(numbers) & (numbers == numbers.round())).all():
            return False
    return True


def _is_mostly_unique(counts: pd.Series) -> bool:
    n_rows = counts.sum()
    return any(
        len(counts) > max(min_count, min_fraction * n_rows)
        for min_count, min_fraction in _UNIQUENESS_THRESHOLDS
    )


def _is_balanced(counts: pd.Series) -> bool:
    """Return whether `counts` are similar, as for subjects. A measurement has a mode instead."""
    return counts.max() <= _MAX_COUNT_RATIO * counts.median() + _COUNT_MARGIN


def _is_text_identifier(words: str, counts: pd.Series) -> bool:
    stride = math.ceil(len(counts) / _SAMPLE_SIZE)
    sample = pd.Series(counts.index[::stride].tolist(), dtype=object)
    has_digits = sample.str.contains(r"\d").all()
    if sample.str.fullmatch(r"[0-9]{1,30}").all():
        numbers = pd.to_numeric(counts.index, errors="coerce")
        if _is_numeric_identifier(words, counts.set_axis(numbers)[numbers.notna()]):
            return True
        if not sample.str.match(r"00\d").any() or sample.str.len().nunique() > 1:
            return False
    elif has_digits and _SUBJECT_NAME.fullmatch(words) and _is_balanced(counts):
        return True
    elif sample.str.fullmatch(_DATE_OR_AMOUNT).mean() > 0.5:
        return False
    if _is_mostly_unique(counts):
        return True
    if not (has_digits and _is_balanced(counts)):
        return False
    # Subject codes share a template, such as "S-###", or are hashes.
    has_template = sample.str.replace(r"\d+", "#", regex=True).nunique() <= _MAX_TEMPLATES
    return (
        (has_template or sample.str.fullmatch(r"[0-9a-fA-F-]{8,}").all())
        and len(counts) >= _MIN_UNNAMED_LEVELS
        and counts.mean() <= _MAX_ROWS_PER_SUBJECT
        and not _COVARIATE_NAME.search(words)
    )


def _is_numeric_identifier(words: str, counts: pd.Series) -> bool:
    low, high = counts.index.min(), counts.index.max()
    if low < 0:
        return False
    if _SUBJECT_NAME.fullmatch(words) or (_RECORD_NAME.fullmatch(words) and counts.max() == 1):
        fill_fraction = len(counts) / (high - low + 1)
        has_fixed_width = low >= _MIN_FIXED_WIDTH_NUMBER and _count_digits(low) == _count_digits(
            high
        )
        if _is_balanced(counts) and (fill_fraction > _MIN_FILL_FRACTION or has_fixed_width):
            return True
    if len(counts) < _MIN_UNNAMED_LEVELS or _COVARIATE_NAME.search(words):
        return False
    has_round_start = low >= _NUMBERING_BASE and low % _NUMBERING_BASE <= _MAX_NUMBERING_OFFSET
    if low < _MIN_SERIAL_NUMBER and not has_round_start:
        return False
    if not _is_balanced(counts) or _may_encode_time(counts.index.to_numpy(float)):
        return False
    counts = counts.sort_index()
    return _is_serial(counts) or _is_uniform_random(counts)


def _count_digits(number: float) -> int:
    return len(f"{number:.0f}")


def _may_encode_time(numbers: np.ndarray) -> bool:
    low, high = numbers.min(), numbers.max()
    if any(start <= low and high <= end for start, end in _TIME_RANGES):
        return True
    last_digits = numbers % 100
    previous_digits = numbers // 100 % 100
    is_month = last_digits.max() <= 12  # YYYYMM
    is_day = last_digits.max() <= 31 and 1 <= previous_digits.min() <= previous_digits.max() <= 12
    return is_month or is_day


def _is_serial(counts: pd.Series) -> bool:
    """Return whether the sorted integers were assigned in sequence, possibly with gaps.

    A measurement that is dense enough to take adjacent values has about as many ties.
    """
    adjacent_count = (np.diff(counts.index) == 1).sum()
    if adjacent_count >= _MIN_ADJACENT_FRACTION * (len(counts) - 1):
        return counts.var() <= _MAX_DISPERSION * counts.mean()
    tie_count = (counts > 1).sum()
    return adjacent_count >= max(_MIN_ADJACENT_PAIRS, _MIN_ADJACENT_PAIRS_PER_TIE * tie_count)


def _is_uniform_random(counts: pd.Series) -> bool:
    """Return whether the sorted integers have a fixed digit count and a uniform distribution."""
    numbers = counts.index.to_numpy(float)
    low, high = numbers[0], numbers[-1]
    n_levels = len(numbers)
    if n_levels < _MIN_RANDOM_LEVELS or high - low < _MIN_RANDOM_NUMBER_SPAN:
        return False
    is_rounded = np.mean(numbers % 10 == 0) > _MAX_ROUNDED_FRACTION
    if is_rounded or _count_digits(low) != _count_digits(high):
        return False
    width = (high - low) * (n_levels + 1) / (n_levels - 1)
    log_likelihood_ratio = n_levels * np.log(np.sqrt(2 * np.pi * np.e) * numbers.std() / width)
    if log_likelihood_ratio < _MIN_UNIFORM_LOG_LIKELIHOOD_RATIO:
        return False
    distance = np.abs((numbers - low) / (high - low) - np.linspace(0, 1, n_levels)).max()
    return distance * n_levels**0.5 < _KS_CRITICAL_VALUE
