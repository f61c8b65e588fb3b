"""Numbers from runs: means, comparisons, the gate and judge alignment. `present` puts them into words."""
