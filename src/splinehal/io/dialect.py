"""Options that describe a file. The command's help imports this module, so it avoids pandas."""

from dataclasses import dataclass

from splinehal.exceptions import InputError, Parameter


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The layout of a file, and the notation of its numbers, dates and missing values.

    If `sep` is None it is detected from the header, and if `sheet` is None the first sheet is read.
    Each item of `na_values` is a comma-separated list of missing-value markers.
    """

    sep: str | None = None
    decimal: str = "."
    encoding: str = "utf-8-sig"
    skip_rows: int = 0
    sheet: str | None = None
    thousands: str | None = None
    na_values: list[str] | None = None
    date_format: str | None = None

    def validate(self) -> None:
        if self.decimal not in (".", ","):
            raise InputError((Parameter("decimal"), f" takes '.' or ',', not {self.decimal!r}."))
        if self.thousands not in (None, ",", ".", "'", " ") or self.thousands == self.decimal:
            raise InputError(
                (
                    Parameter("thousands"),
                    " takes a comma, a point, an apostrophe or a space, which must differ from ",
                    Parameter("decimal", self.decimal),
                    ".",
                )
            )
        if not 0 <= self.skip_rows < 2**31:
            raise InputError((Parameter("skip_rows"), " takes a number of lines, zero or more."))
