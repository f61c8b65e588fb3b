"""What a user asks for, each built on the runner: a run, an estimate, new cases, pairwise judging."""
