"""What the conclusion of a comparison claims."""

from support.helpers import scores


def conclusion(cli, *files):
    return [line.strip() for line in cli("compare", *files).out.split("\n\n")[-1].splitlines()]


def passing(count, size=100):
    return [int(n < count) for n in range(size)]


def test_a_lead_within_the_noise_is_no_win(cli):
    files = [scores(f"{name}.csv", passing(count)) for name, count in (("a", 50), ("b", 52), ("c", 51))]
    assert conclusion(cli, *files) == ["No clear winner. First is b, score 52.0%. Its lead is within the noise."]


def test_a_tie_is_no_lead(cli):
    files = [scores(f"{name}.csv", passing(count)) for name, count in (("a", 50), ("b", 90), ("c", 90), ("d", 89))]
    assert conclusion(cli, *files)[0].endswith("It ties with c. Its lead over d is within the noise.")


def test_a_close_and_cheaper_run_is_named_beside_the_best(cli):
    runs = (("a", 50, 0.001), ("b", 90, 0.004), ("c", 89, 0.0005))
    files = [scores(f"{name}.csv", passing(count), cost_usd=[cost] * 100) for name, count, cost in runs]
    best, cheapest = conclusion(cli, *files)
    assert best.startswith("Best: b, score 90.0%, at $4.00 per 1,000 answers (4 times the base).")
    assert best.endswith("Its lead over c is within the noise.")
    assert cheapest.startswith("c is cheaper than b ($0.5000 against $4.00 per 1,000 answers), but is not shown")
    assert cheapest.endswith("cases, and there are 100.")


def test_a_base_that_wins_is_named_as_the_best(cli):
    files = [scores(f"{name}.csv", passing(count)) for name, count in (("a", 90), ("b", 50), ("c", 40))]
    assert conclusion(cli, *files) == ["Best: a (the base), score 90.0%. No candidate beats the base."]
    assert conclusion(cli, *files[:2]) == ["b is worse on score: 90.0% to 50.0%. Best: a, the base."]


def test_a_win_comes_with_its_loss_on_another_metric_and_its_cut_off_replies(cli):
    base = scores("a.csv", passing(50), accuracy=passing(90), finish_reason=["stop"] * 100)
    candidate = scores("b.csv", passing(90), accuracy=passing(50), finish_reason=["length"] * 3 + ["stop"] * 97)
    assert conclusion(cli, base, candidate, "--metric", "score", "--metric", "accuracy") == [
        "Best: b, score 90.0% against 50.0%.",
        "It is worse than the base on accuracy: 90.0% to 50.0%.",
        "Cut off at the token limit: 3 of 100 replies of b.",
    ]
