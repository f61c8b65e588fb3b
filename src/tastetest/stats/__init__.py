"""Statistics on plain lists of numbers. docs/statistics.md gives the methods and their measured error rates."""
