"""The one reader and writer of datasets, experiments and label sheets."""

from .read import read_table
from .write import write_atomically, write_csv

__all__ = ["read_table", "write_atomically", "write_csv"]
