"""Recognition of text that conventionally stands for a missing number, such as "?" or "NA"."""

# In lowercase. They are missing in any column of a file.
MISSING_VALUE_WORDS = frozenset({"na", "n/a", "nan", "null", "#n/a", "<na>", "nat"})


def is_missing_marker(value: object) -> bool:
    """Return whether `value` stands for a missing value in a column of numbers.

    "None" and text with no letter or digit do so only there, since they are also common levels.
    """
    if not isinstance(value, str):
        return False
    word = value.strip().lower()
    return word in MISSING_VALUE_WORDS or word == "none" or not any(map(str.isalnum, word))
