"""How large a file and a cell may be."""

from pathlib import Path

from ..core.errors import UsageError
from ..core.table import Table

MAX_FILE_BYTES = 1_000_000_000
MAX_CELL_CHARS = 10_000_000


def check_size(path: Path, size: int) -> None:
    """Refuse a file that holds `size` bytes, once unpacked, if that is too many."""
    if size > MAX_FILE_BYTES:
        raise UsageError(f"{path} holds {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}. Split it.")


def check_cells(table: Table) -> Table:
    """`table`, unless one of its cells is too long."""
    for name, cells in table.columns.items():
        if len(longest := max(cells, key=len)) > MAX_CELL_CHARS:
            problem = f"the cell is over the limit of {MAX_CELL_CHARS:,} characters. Shorten it."
            raise table.error(cells.index(longest), name, problem)
    return table
