"""Reading experiment CSVs: summaries, comparisons, the gate, judge alignment and the report."""
