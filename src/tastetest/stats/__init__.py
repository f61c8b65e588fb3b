"""Statistics on plain lists of numbers. docs/reference/statistics.md gives the methods and their error rates."""
