"""What the tests and the benchmarks share: a stand-in provider, a simulated clock, apps and small helpers."""
