"""`complete()`, our own client for hosted and local models, with its tools and files."""
