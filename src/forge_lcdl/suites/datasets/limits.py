"""Limit the size of a dataset. The limits apply to what a compressed file expands to."""

from forge_lcdl._util.errors import SetupError

MAX_BYTES = 2**30
MAX_ROWS = 1_000_000
ROWS_ABOVE_HEADER = 50


def check_bytes(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise SetupError(f"{name}: it holds more than the limit of 1 GiB for a dataset")


def check_rows(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise SetupError(f"{name}: it is over the limit of {MAX_ROWS:,} rows for a dataset")
