"""The way from a trial to a provider: interception, replay, budget, pace or batch, retry and record."""
