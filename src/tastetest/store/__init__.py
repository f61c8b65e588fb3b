"""What is kept on disk: a run's CSV, record and calls, and the journal."""
