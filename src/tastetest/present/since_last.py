"""How a run compares with the last comparable one, in a line."""

from ..analysis.overview import last_comparable
from ..core.errors import listed
from ..core.run import Run
from ..store.record import past_runs
from ..store.runs import load
from .blocks import Block, Heading, plural
from .figures import means_text


def since_last_run(run: Run) -> list[Block]:
    """Nothing if there is no such run. One CSV at most is read."""
    if run.path is None:
        return []
    earlier = last_comparable(run.record, [each for each in past_runs(run.path.parent) if each.path != run.path])
    if earlier is None:
        return []
    from ..analysis.compare import compare  # it brings SciPy

    first, *others = comparisons = compare([load(earlier.path), run]).comparisons
    if not first.overall.n:
        return []
    verdict = "no clear difference" if first.overall.verdict == "unclear" else first.overall.verdict
    part = f", on only {first.overall.n:,} of {plural(first.cases, 'case')}" if first.overall.n < first.cases else ""
    line = f"Against {earlier.path.stem}{part}: {verdict} on {first.scoreboard.metric}, "
    line += f"{means_text(first.scoreboard, first.overall)}."
    worse = [each.scoreboard.metric for each in others if each.overall.verdict == "worse"]
    for each in comparisons:
        worse += [name for name, own in each.groups.items() if own.verdict == "worse" and len(each.groups) > 1]
    if worse and verdict != "worse":
        line += f" Worse in {listed(dict.fromkeys(worse), 3)}."
    return [Heading(line)]
