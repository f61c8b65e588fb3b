"""`complete()` and all that stands behind it: routing, pacing, retries, prices and batches."""
