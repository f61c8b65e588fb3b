"""The one reader and writer of datasets, experiments and label sheets."""

from ..core.table import Table, as_text, column_key
from .read import read_table
from .write import write_atomically, write_csv

__all__ = ["Table", "as_text", "column_key", "read_table", "write_atomically", "write_csv"]
