"""The class numbers that stand for no class. They are apart from `f1.py`, so that using them loads no NumPy."""

NO_CLASS = -1
"""The answer named no single class. That is a miss for the true class, and counts against no other."""
UNSCORED = -2
"""There is no answer. Like any wrong one it is a miss and a false alarm, and the true class bears both."""
