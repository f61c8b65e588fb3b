"""What an analysis comes to, in a few claims. The terminal, the Markdown summary and the page all say these."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from ..analysis.compare import Analysis, Comparison
from ..analysis.difference import cases_for_margin
from ..analysis.failures import Doubtful
from ..analysis.pairing import MOST_UNPAIRED
from ..analysis.race import Standings
from ..analysis.ranking import Gap, margin_of
from ..analysis.scoreboard import Difference, Rank, Scoreboard
from ..analysis.usage import task_cost
from ..core.errors import listed, shorten
from ..core.run import Run
from ..store.files import script_name
from .blocks import case_list, first_few, plural
from .figures import (
    change_text,
    cost_text,
    figure_text,
    mean_text,
    means_text,
    medians_text,
    most_cases_text,
    score_text,
    side_texts,
)
from .judges import corrected_by
from .race import race_result, race_saving, raced_claims
from .verdict import (
    NAMES_SHOWN,
    NOT_CALLED_BETTER,
    Claim,
    left_out,
    misread_in,
    price_clause,
    rank_text,
    run_names,
    verdict_of_two,
)

_MOST_REGRESSIONS = 3
_MOST_ERRORS = 2
_SAME_PRICE = 0.95
"""Two runs of one model differ in cost by chance, so a cost above this share of the other's is no saving."""


def conclusion(analysis: Analysis) -> list[Claim]:
    """The claims, the most important first: errors, cases left out, the best run and its price, then regressions."""
    board = analysis.scoreboards[0]
    claims = [*_claims(analysis), *_partial_costs([each.run for each in analysis.runs])]
    if board.correction:
        claims.append(Claim(corrected_by(board.metric, board.correction), "note", metric=board.metric))
    doubtful = analysis.doubtful
    if doubtful:
        cases = case_list(list(doubtful.answers), analysis.questions)
        text = f"{plural(len(doubtful.answers), 'doubtful expected answer')}: {cases}. {doubtful_advice(doubtful)}"
        claims.append(Claim(text, "note", metric=doubtful.metric, show="doubtful"))
    return claims


def doubtful_advice(doubtful: Doubtful) -> str:
    """Why these cases are in doubt, and how to correct one."""
    who = "The runs, which name no models,"
    if doubtful.models:
        who = "Different models"
    return (
        f"{who} all give the same answer, and it fails. If '{doubtful.column}' is wrong, correct it in the dataset, "
        f"then run `{script_name()} score RUN --dataset FILE` for each run."
    )


def _claims(analysis: Analysis) -> list[Claim]:
    """The runs that mostly failed, and then what the scores show."""
    runs = [each.run for each in analysis.runs]
    broken = []
    for place, run in enumerate(runs):
        errors = _errors_of(analysis, place)
        if run.trials and 2 * errors.total() >= len(run.trials):
            broken.append((run, errors))
    claims = _error_claims(broken, len(runs))
    blank = [scores.run for scores in analysis.scoreboards[0].runs if scores.unscored == len(scores.values)]
    if claims and len(blank) >= max(1, len(runs) - 1):
        return claims  # there is nothing left to weigh
    explained = [run for run, _ in broken]
    if analysis.race:
        return [*claims, *_of_race(analysis, analysis.race, explained)]
    all_failed = [run for run in blank if run in explained]
    claims += _most_left_out(analysis, [*all_failed, *analysis.not_ranked])
    if len(runs) == 1:
        claims += [*_alone(analysis), *raced_claims(runs), *_flaws(analysis, runs, explained)]
    elif len(runs) == 2:
        pair = analysis.comparisons[0]
        if pair.is_partial:  # `_most_left_out` has told of their unscored rows
            explained += runs
        claims += [*_of_two(analysis), *raced_claims(runs), *_flaws(analysis, runs[::-1], explained)]
        if not any(run.record.was_dropped for run in runs):
            claims += _on_price(analysis)
    elif analysis.ranking:
        claims += [_best(analysis), *_regressions(analysis, "It"), *raced_claims(runs)]
        claims += _flaws(analysis, [analysis.ranking[0].run], explained)
        claims += [*islice(_ranked_lower_for_gaps(analysis), 1), *_on_price(analysis), *_not_ranked(analysis)]
    else:
        claims.append(Claim("Not ranked: no case is in all of the runs.", "unclear"))
    return claims


def _alone(analysis: Analysis) -> Iterator[Claim]:
    """The score of a run that has no base, its failures and its weakest category."""
    board = analysis.scoreboards[0]
    (scores,) = board.runs
    run, mean = scores.run, board.overall(scores)
    if mean is None:
        yield Claim(f"{run.name} has no score on {board.metric}.", "unclear", run, board.metric)
        return
    text = f"{board.metric} is {mean_text(board, mean)} on {plural(mean.cases, 'case')}"
    yield Claim(f"{text}{price_clause(run, run)}.", "note", run, board.metric)
    passes = board.passes(scores) or []
    failed = passes.count(False)
    if failed:
        text = f"{failed:,} of {plural(len(run.trials), 'answer')} did not pass."
        yield Claim(text, "note", run, board.metric, show="failures")
    by_group = defaultdict(list)
    for key in scores.by_case():
        if key in analysis.group_of and board.has_case_scores:
            by_group[analysis.group_of[key]].append(key)
    means = {group: board.means_on(scores, keys) for group, keys in by_group.items()}
    at_best = {group: max(mean * board.direction for mean in own) for group, own in means.items()}
    if len(set(at_best.values())) > 1:  # a category is not weak for being hard to read
        group = min(at_best, key=lambda group: at_best[group])
        figure = f"{score_text(board, *means[group])} on {plural(len(by_group[group]), 'case')}"
        yield Claim(f"It is weakest in {shorten(group)}: {figure}.", "note", run, board.metric, group, "failures")


def _of_two(analysis: Analysis) -> Iterator[Claim]:
    """The verdict on the first metric, and then the other metrics and categories that moved."""
    first, *others = analysis.comparisons
    lead = verdict_of_two(first)
    yield lead
    subject = "It" if lead.tone == "better" else first.candidate.run.name
    # Macro-F1 that moves with accuracy is no news.
    news = [each for each in others if each.scoreboard.has_case_scores or each.overall.verdict != lead.tone]
    losses = [*_moved_metrics(news, "worse", subject), *_moved_groups(analysis.comparisons, "worse", subject)]
    yield from _at_most(_MOST_REGRESSIONS, losses)
    if lead.tone != "better":
        gains = [*_moved_metrics(news, "better", subject), *_moved_groups(analysis.comparisons, "better", subject)]
        yield from _at_most(1 if losses else 2, gains)


def _of_race(analysis: Analysis, standings: Standings, explained: Sequence[Run]) -> Iterator[Claim]:
    yield from race_result(analysis, standings)
    if standings.race.finished:
        yield from _regressions(analysis, standings.left[0].run.name)
        yield from _flaws(analysis, [rank.run for rank in standings.tied], explained)
        leader = standings.left[0].run
        gap = analysis.choice.obstacle(leader, skip=analysis.scoreboards[0])
        if gap and standings.race.is_within_margin:
            yield _unproven(f"{leader.name} is", leader, gap)
        elif standings.is_settled and len(standings.tied) > 1:
            yield from _cheaper_but_unproven(analysis, standings.tied)
    yield race_saving(standings)


def _could_lead(board: Scoreboard, rank: Rank, best: Rank) -> bool:
    """Whether a run would be level with the best, or ahead, under another reading of either one's answers."""
    if rank.mean.if_right is None and best.mean.if_wrong is None:
        return False
    at_best = rank.mean.value if rank.mean.if_right is None else rank.mean.if_right
    return (at_best - best.mean.at_least) * board.direction >= 0


def _unscored_share(board: Scoreboard, rank: Rank) -> float:
    return board.scores_of(rank.run).unscored / len(rank.run.trials)


def _is_in_reach(board: Scoreboard, rank: Rank, best: Rank) -> bool:
    """Whether a run would lead if its unscored rows had the best score."""
    return abs(best.mean.value - rank.mean.value) < _unscored_share(board, rank) * board.span


def _best(analysis: Analysis) -> Claim:
    """Name the first of three or more runs, and say whether its lead is clear."""
    best, *others = analysis.ranking
    close = [rank.run for rank in others if not rank.shown_worse]
    board, own = analysis.scoreboards[0], analysis.comparisons_of(best.run)
    against_base = own[0].overall if own else None  # the base has none
    leads_someone = len(close) < len(others)
    first = rank_text(analysis, best)
    tied = [rank.run for rank in others if rank.mean.value == best.mean.value]
    could_lead = next((rank for rank in others if not rank.shown_worse and _could_lead(board, rank, best)), None)
    if _unscored_share(board, best) > MOST_UNPAIRED and any(_is_in_reach(board, rank, best) for rank in others):
        text = f"No winner, since many rows are unscored. With those at the worst score, first is {first}."
        return Claim(text, "unclear", best.run, board.metric, show="errors")
    if could_lead:
        figure = figure_text(board, could_lead.mean)
        text = f"No clear winner. First is {first}. But {could_lead.run.name} could lead, with {figure}."
    elif against_base and against_base.held_back:
        text = f"No clear winner. First is {first}. {NOT_CALLED_BETTER}"
    elif tied:
        opening = "Best:" if leads_someone else "No clear winner. First is"
        text = f"{opening} {first}. It ties with {run_names(tied)}."
        if leads_someone and len(close) > len(tied):
            text += f" Its lead over {run_names([run for run in close if run not in tied])} is within the noise."
    elif not leads_someone:
        text = f"No clear winner. First is {first}. Its lead is within the noise."
    elif close:
        text = f"Best: {first}. Its lead over {run_names(close)} is within the noise."
    else:
        text = f"Best: {first}."
    if against_base is None:
        on = f" on {board.metric}" if analysis.choice.trade_offs(best.run) else ""
        text += f" No candidate {'is shown to beat' if could_lead else 'beats'} the base{on}."
    elif against_base.verdict == "unclear" and against_base.most_cases == "better":
        text += f" Against the base, it is {most_cases_text(board, against_base)}."
    if any(len(each.cases) > best.mean.cases for each in analysis.long_enough) and not best.run.record.race:
        text += f" This is over the {plural(best.mean.cases, 'case')} that all the runs have."

    if against_base and against_base.verdict == "better" and leads_someone:
        return Claim(text, "better", best.run, board.metric, show="gains")
    if against_base is None and not close:
        return Claim(text, "note", best.run, board.metric)
    return Claim(text, "unclear", best.run, board.metric)


def _not_ranked(analysis: Analysis) -> Iterator[Claim]:
    """Name the runs that have too few of the cases to be ranked."""
    named = []
    for run in analysis.not_ranked:
        cases = plural(len(analysis.scoreboards[0].scores_of(run).cases), "case")
        named.append(f"{run.name} ({', '.join(filter(None, [cases, run.record.part]))})")
    if named:
        text = f"Not ranked, for having too few of the cases: {first_few(named)}."
        yield Claim(text, "note", analysis.not_ranked[0])


def _on_price(analysis: Analysis) -> Iterator[Claim]:
    """Recommend the cheapest run that is shown to be within the margin, and say why not a cheaper one that is close."""
    if not analysis.ranking:
        return
    choice, best = analysis.choice, analysis.ranking[0]
    pick, board = choice.cheapest, analysis.scoreboards[0]
    close = []
    for rank in analysis.ranking:
        is_near = abs(best.mean.value - rank.mean.value) < margin_of(board)
        if rank is pick or not rank.shown_worse or (is_near and not rank.run.record.was_dropped):
            close.append(rank)
    if pick:
        saves = choice.price(pick) < _saving_below(analysis, max(close, key=choice.price))
        if saves or (pick is not best and len(analysis.runs) > 2):
            yield _recommendation(analysis, pick)
    yield from _cheaper_but_unproven(analysis, close)


def _cheaper_but_unproven(analysis: Analysis, close: Sequence[Rank]) -> Iterator[Claim]:
    """Say why the cheapest of the `close` runs is not recommended, if it is not."""
    choice = analysis.choice
    cheap = next((rank for rank in choice.by_price if rank in close), None)
    dearer = choice.cheapest or max(close, key=choice.price)
    if cheap and choice.price(cheap) < _saving_below(analysis, dearer):
        gap = choice.obstacle(cheap.run)
        if gap:
            prices = f"{cost_text(cheap.run)} against {cost_text(dearer.run)} per 1,000 answers"
            yield _unproven(f"{cheap.run.name} is cheaper than {dearer.run.name} ({prices}), but is", cheap.run, gap)
            return
    if close and not analysis.race and not choice.cheapest:
        gap = choice.obstacle(close[0].run)
        if gap and gap.rival in analysis.not_ranked:
            yield _unproven(f"No run is recommended. {close[0].run.name} is", close[0].run, gap)


def _saving_below(analysis: Analysis, rank: Rank) -> float:
    """The price under which another run counts as cheaper than this one."""
    return analysis.choice.price(rank) * (_SAME_PRICE if len(analysis.runs) == 2 else 1)


def _recommendation(analysis: Analysis, pick: Rank) -> Claim:
    """Name the cheapest run within the margin, with a category in which it loses."""
    choice = analysis.choice
    board, *others = choice.grades
    within = f"within {_margin_text(board)} of the best on {board.metric}"
    if others:
        margins = [f"{each.metric} {_margin_text(each)}" for each in choice.grades]
        within = f"within the margin on every metric ({', '.join(margins)})"
    among = "" if len(choice.by_price) == len(analysis.ranking) else " (among those with a known cost)"
    is_named_above = pick is analysis.ranking[0] and len(analysis.runs) > 2
    name = pick.run.name if is_named_above else rank_text(analysis, pick)
    text = f"Cheapest that is shown to be {within}{among}: {name}."
    if pick is not analysis.ranking[0] and len(analysis.runs) > 2:  # other claims have the losses of those
        usage = [gap for gap in choice.trade_offs(pick.run) if gap.board.usage]
        losses = [_loss(analysis, pick.run, gap, "It") for gap in (*usage, *choice.catches(pick.run))]
        for catch in _at_most(1, losses):
            text += f" {catch.text}"
    return Claim(text, "note", pick.run, board.metric)


def _unproven(opening: str, run: Run, gap: Gap) -> Claim:
    """Say why a run is not recommended, and what it would take. `opening` ends in `is`."""
    board = gap.board
    text = f"{opening} not shown to be within"
    if not gap.result.n:
        return Claim(f"{text} a margin of {gap.rival.name}: they share no scored case.", "note", run, board.metric)
    if gap.result.interval is None:
        cause = "has no test where a run could stop early" if board.has_range else "has no known range"
        return Claim(f"{text} a margin on {board.metric}, which {cause}.", "note", run, board.metric)
    reach = change_text(board, gap.could_be_behind, signed=False)
    text += f" {_margin_text(board)} of {gap.rival.name} on {board.metric}: {_against(gap)}, and it could be up to "
    text += f"{reach} behind."
    if gap.has_gaps:
        text += " That counts its unscored and missing cases as the worst score."
    elif gap.cases_needed:
        text += f" Showing that would take about {gap.cases_needed:,} cases, and there are {gap.result.n:,}."
    elif gap.could_be_behind < 2 * gap.behind:
        text += " More cases are unlikely to change that."
    else:
        text += " More cases could show it only if that gap shrinks"
        if_equal = cases_for_margin(board, replace(gap.result, difference=0.0), margin_of(board), gap.alpha)
        text += f": two equal runs would take about {if_equal:,}." if if_equal else "."
    return Claim(text, "note", run, board.metric)


def _margin_text(board: Scoreboard) -> str:
    return change_text(board, margin_of(board), signed=False)


def _against(gap: Gap, *, rival_first: bool = False) -> str:
    """The run's figure against the rival's: their means, or their medians where the scores have no range."""
    result = gap.result
    rivals, own = side_texts(gap.board, result)
    if result.medians:
        rivals, own = (score_text(gap.board, median) for median in result.medians)
    text = f"{rivals} against {own}" if rival_first else f"{own} against {rivals}"
    return f"median {text}" if result.medians else text


def _trade_offs(analysis: Analysis, gaps: Sequence[Gap]) -> Iterator[Claim]:
    """For each run that beats the best on other metrics, what it gains there, what it scores and what it costs."""
    best, lead = analysis.ranking[0].run, "No run wins on every metric. "
    for rank in analysis.ranking:
        wins = [gap for gap in gaps if gap.rival is rank.run]
        if not wins:
            continue
        gains = []
        for gap in wins:
            gains.append(f"{gap.board.metric} ({_against(gap, rival_first=True)}){_on_more_cases(gap.result)}")
        first = analysis.scoreboards[0]
        text = (
            f"{lead}{rank.run.name} beats {best.name} on {' and '.join(gains)}. It has {first.metric} "
            f"{figure_text(first, rank.mean)}{price_clause(rank.run, rank.run)}."
        )
        yield Claim(text, "note", rank.run, wins[0].board.metric)
        lead = ""


def _loss(analysis: Analysis, run: Run, gap: Gap, subject: str) -> Claim:
    """Say that `run` is worse than a rival, on a metric or in a category."""
    board, where = gap.board, f"on {gap.board.metric}"
    if gap.group and board is analysis.scoreboards[0]:
        where = f"in {shorten(gap.group)}"
    elif gap.group:
        where = f"in {shorten(gap.group)}, {where}"
    text = f"{subject} is worse than {gap.rival.name} {where}{_on_more_cases(gap.result)}: {_against(gap)}."
    return Claim(text, "worse", run, board.metric, gap.group, "failures")


def _ranked_lower_for_gaps(analysis: Analysis) -> Iterator[Claim]:
    """Explain why a run ranks below the best although its scored rows have a higher mean."""
    board, best = analysis.scoreboards[0], analysis.ranking[0]
    for scores in board.runs:
        if not scores.unscored or scores.run in (best.run, *analysis.not_ranked):
            continue
        mean = board.overall(scores)
        if mean and (mean.value - best.mean.value) * board.direction > 0:
            text = (
                f"{scores.run.name} has {figure_text(board, mean)} on its scored rows, but ranks lower: "
                f"{plural(scores.unscored, 'unscored row')} count as the worst."
            )
            yield Claim(text, "note", scores.run, board.metric, show="errors")


def _regressions(analysis: Analysis, subject: str) -> list[Claim]:
    """Where the best is shown to be worse than the base, or than any other run."""
    best, base = analysis.ranking[0].run, analysis.runs[0].run
    against_base = analysis.comparisons_of(best)
    claims = [*_moved_metrics(against_base, "worse", subject), *_moved_groups(against_base, "worse", subject)]
    said = {(claim.metric, claim.group): place for place, claim in enumerate(claims)}
    overall = analysis.choice.trade_offs(best)
    for gap in analysis.choice.catches(best):
        if any(gap.board is each.board for each in overall):  # its categories would only repeat that loss
            continue
        place = said.get((gap.board.metric, gap.group))
        if place is None:
            claims.append(_loss(analysis, best, gap, subject))
        elif gap.rival is not base:
            rivals = f"{gap.rival.name} has {side_texts(gap.board, gap.result)[0]} there."
            claims[place] = replace(claims[place], text=f"{claims[place].text} {rivals}")
    trade_offs = []
    for gap in overall:
        if gap.rival is not base or (gap.board.metric, "") not in said:
            trade_offs.append(gap)
    return [*_at_most(_MOST_REGRESSIONS, claims), *_trade_offs(analysis, trade_offs)]


def _moved_metrics(comparisons: Sequence[Comparison], verdict: str, subject: str) -> Iterator[Claim]:
    for each in comparisons:
        if each.overall.shows(verdict):
            board = each.scoreboard
            text = f"{subject} is {verdict} than the base on {board.metric}{_change(board, each.overall)}."
            yield Claim(text, verdict, each.candidate.run, board.metric, show=_cases_behind(verdict))


def _moved_groups(comparisons: Sequence[Comparison], verdict: str, subject: str) -> Iterator[Claim]:
    """A claim for each category with this verdict. Within each metric, the largest change comes first."""
    for each in comparisons:
        if len(each.groups) < 2:  # a lone category would only repeat the overall verdict
            continue
        board = each.scoreboard
        on = "" if board is comparisons[0].scoreboard else f", on {board.metric}"
        for group, result in each.groups_with(verdict):
            text = f"{subject} is {verdict} than the base in {shorten(group)}{on}{_change(board, result)}."
            yield Claim(text, verdict, each.candidate.run, board.metric, group, _cases_behind(verdict))


def _change(board: Scoreboard, result: Difference) -> str:
    """The figures behind a verdict against the base, to end its sentence with."""
    figures = medians_text(board, result) if result.medians else means_text(board, result)
    return f"{_on_more_cases(result)}: {figures}"


def _on_more_cases(result: Difference) -> str:
    """The clause that keeps a verdict by the sign test from being read as one on the mean. Empty for the latter."""
    if not result.rests_on_most_cases:
        return ""
    fewer, more = sorted(result.most_cases_counts)
    return f", on more {'clusters' if result.clusters else 'cases'} ({more:,} to {fewer:,})"


def _cases_behind(verdict: str) -> str:
    return "regressions" if verdict == "worse" else "gains"


def _at_most(most: int, claims: Sequence[Claim]) -> list[Claim]:
    """Keep the first `most` claims. The last of them also names the categories or metrics of those left out."""
    if len(claims) <= most:
        return list(claims)
    *kept, last = claims[:most]
    places = dict.fromkeys(each.group or each.metric for each in claims[most:] if each.run is last.run)
    places.pop(last.group or last.metric, None)
    if places:
        last = replace(last, text=f"{last.text} Also: {listed(places, NAMES_SHOWN)}.")
    return [*kept, last]


def _errors_of(analysis: Analysis, place: int) -> Counter[str]:
    """Count the errors that left a row of one run without a score."""
    rows: set[int] = set()
    for board in analysis.scoreboards:
        scores = board.runs[place]
        if scores.unscored:
            rows.update(row for row, value in enumerate(scores.values) if value is None)
    trials = analysis.runs[place].run.trials
    return Counter(trials[row].error for row in sorted(rows) if trials[row].error)


def _error_claims(broken: Sequence[tuple[Run, Counter[str]]], all_runs: int) -> list[Claim]:
    """Say how the `broken` runs failed. Those with the same commonest error share a claim."""
    by_error = defaultdict(list)
    for run, errors in broken:
        commonest, _ = errors.most_common(1)[0]
        by_error[commonest].append((run, errors))
    groups = list(by_error.values())
    for extra in groups[_MOST_ERRORS:]:
        groups[_MOST_ERRORS - 1] += extra

    claims = []
    for group in groups[:_MOST_ERRORS]:
        runs = [run for run, _ in group]
        total: Counter[str] = Counter()
        for _, errors in group:
            total += errors
        rows, failed = sum(len(run.trials) for run in runs), total.total()
        error, count = total.most_common(1)[0]
        how_many = f"All {rows:,} rows" if failed == rows > 1 else f"{failed:,} of {plural(rows, 'row')}"
        whose = f"the {len(runs)} runs" if len(runs) == all_runs > 1 else run_names(runs)
        text = f"{how_many} of {whose} failed"
        if count < failed:
            text += f", {count:,} of them with"
        claims.append(Claim(f"{text}: {shorten(error, 200)}", "error", runs[0], show="errors"))
    return claims


def _most_left_out(analysis: Analysis, explained: Sequence[Run]) -> Iterator[Claim]:
    """Warn of the comparison that leaves out most cases. Another claim covers the runs in `explained`."""
    partial = []
    for each in analysis.comparisons:
        if each.is_partial and each.candidate.run not in explained:
            partial.append(each)
    if not partial:
        return
    worst = min(partial, key=lambda each: each.overall.n / each.cases_due)
    text, run = left_out(worst), worst.candidate.run
    others = {each.candidate.run.name for each in partial} - {run.name}
    if others:
        text += f" Many are also left out for {plural(len(others), 'other run')}."
    if worst.base.unscored > worst.candidate.unscored:
        run = worst.base.run
    yield Claim(text, "note", run, worst.scoreboard.metric, show=_errors_if_any(run))


def _flaws(analysis: Analysis, runs: Sequence[Run], explained: Sequence[Run]) -> Iterator[Claim]:
    """The unscored rows, crashes, and unreadable or cut-off replies of `runs`.

    Another claim covers the unscored of `explained`.
    """
    unscored, crashed, unreadable, cut_off = [], [], [], []
    for run in runs:
        rows = max(board.scores_of(run).unscored for board in analysis.scoreboards)
        if rows and run not in explained:
            unscored.append((run, rows))
        if run.crashes:
            crashed.append((run, run.crashes))
        records = [run.record.metrics.get(board.metric) for board in analysis.scoreboards]
        if answers := max((record.unreadable for record in records if record), default=0):
            unreadable.append((run, answers))
        if run.cut_offs:
            cut_off.append((run, run.cut_offs))
    if unscored:
        run = unscored[0][0]
        yield Claim(f"Unscored: {_shares(unscored, 'rows')}.", "note", run, show=_errors_if_any(run))
    if crashed:
        text = f"The task crashed, which counts as a wrong answer, in {_shares(crashed, 'rows')}."
        yield Claim(text, "note", crashed[0][0], show="errors")
    if unreadable:
        text = (
            f"A metric could not read {_shares(unreadable, 'answers')}. Those count as wrong, though some may be right."
        )
        yield Claim(text, "note", unreadable[0][0])
    for run in runs:
        texts = [text for board in analysis.scoreboards for text in misread_in(board, run)]
        if texts:
            yield Claim(texts[0], "note", run, show="errors")
    if cut_off:
        text = f"Cut off at the token limit: {_shares(cut_off, 'replies')}."
        yield Claim(text, "note", cut_off[0][0], show="cut-off")


def _errors_if_any(run: Run) -> str:
    """The page's filter for a claim about unscored rows: the errors, if the run has any."""
    if any(trial.error for trial in run.trials):
        return "errors"
    return ""


def _shares(counts: Sequence[tuple[Run, int]], things: str) -> str:
    return ", and ".join(f"{count:,} of {len(run.trials):,} {things} of {run.name}" for run, count in counts)


def _partial_costs(runs: Sequence[Run]) -> Iterator[Claim]:
    """Explain why some costs say "at least"."""
    partial = [run for run in runs if task_cost(run).is_partial]
    if partial:
        text = f"The cost of {run_names(partial)} is partial: it leaves out calls whose price or usage is not known."
        yield Claim(text, "note", partial[0])
