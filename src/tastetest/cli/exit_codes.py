"""What a command's exit code means."""

DONE = 0
GATE_FAILED = 1
WRONG_USAGE = 2
UNSCORED = 3
INTERRUPTED = 130
