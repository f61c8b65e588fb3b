"""Dataset in, cases x variants x repeats, experiment CSVs out, and a journal in between."""
