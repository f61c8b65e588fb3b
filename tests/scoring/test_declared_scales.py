"""A return annotation declares a metric's labels or range, just as a ragas decorator does."""

import importlib.util
import json
import math
import sys
from enum import Enum, IntEnum, StrEnum, auto
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from annotated_types import Ge, Interval, Le, MultipleOf
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, Field, confloat
from ragas.metrics import discrete_metric, numeric_metric
from support.helpers import column
from typing_extensions import TypeAliasType

from tastetest import Eval, UsageError
from tastetest.running.binding import as_metric

Verdict = Literal["correct", "incorrect"]
Share = Annotated[float, Field(ge=0, le=1)]


class PlainVerdict(Enum):
    RIGHT = "correct"
    WRONG = "incorrect"


class TextVerdict(StrEnum):
    CORRECT = auto()
    INCORRECT = auto()


class NumberedVerdict(Enum):
    CORRECT = auto()
    INCORRECT = auto()


class Stars(IntEnum):
    ONE = 1
    FIVE = 5


class Alike(TypedDict):
    start: Share
    end: NotRequired[Share]


class Unlike(TypedDict):
    tone: Verdict
    style: Literal["pass", "fail"]


LABELS = discrete_metric(name="grade", allowed_values=["correct", "incorrect"])
SHARE = numeric_metric(name="grade", allowed_values=(0, 1))
# an annotation, the decorator that says the same, a value that fits and one that does not
TWINS = [
    (Verdict, LABELS, "correct", "maybe"),
    (Literal["correct"] | Literal["incorrect", None], LABELS, "correct", 1),
    (TypeAliasType("Alias", Verdict), LABELS, "correct", "maybe"),
    (PlainVerdict, LABELS, "correct", "maybe"),
    (TextVerdict, LABELS, "correct", "maybe"),
    (Share, SHARE, 0.5, 1.5),
    (Annotated[float, Ge(0), Le(1), "a share"], SHARE, 0.5, -1),
    (Annotated[float | None, Interval(ge=0, le=1)], SHARE, 1, "high"),
    (confloat(ge=0, le=1), SHARE, 0.5, 2),
    (Literal[0, 1], discrete_metric(name="grade", allowed_values=[0, 1]), 1, 2),
    (Stars, discrete_metric(name="grade", allowed_values=[1, 5]), 5, 6),
]


def returning(annotation, value=lambda number: number):
    def grade(prediction: int):
        return value(prediction)

    grade.__annotations__["return"] = annotation
    return grade


def run(cli, metric, name, *flags):
    """Three rows, whose answers are 0, 1 and one that is no number."""
    rows = [{"answer_to_give": text} for text in ("0", "1", "many")]
    return cli("--name", name, *flags, on=Eval("e", rows, lambda answer_to_give: answer_to_give, [metric]))


@pytest.mark.parametrize(("annotation", "decorator", "fits", "misfits"), TWINS)
def test_an_annotation_checks_and_scores_as_the_decorator_does(annotation, decorator, fits, misfits, cli):
    value = [fits, misfits].__getitem__
    run(cli, returning(annotation, value), "annotated")
    run(cli, decorator(returning(object, value)), "decorated")
    fitting, misfit, unreadable = column("annotated", "grade")
    assert (fitting, misfit) == (str(fits), "") and unreadable in ("incorrect", "0", "1")
    for header in ("grade", "grade_reason", "error"):
        assert column("annotated", header) == column("decorated", header)
    records = [json.loads(Path(f"experiments/{name}.json").read_text()) for name in ("annotated", "decorated")]
    annotated, decorated = ({**record["metrics"]["grade"], "hash": "", "code_hash": ""} for record in records)
    assert annotated == decorated


WRAPPERS = [lambda inner: tuple[inner, str], lambda inner: inner | None, lambda inner: Annotated[inner, "a note"]]


@given(st.sampled_from(TWINS), st.lists(st.sampled_from(WRAPPERS)), st.lists(st.sampled_from(WRAPPERS)), st.booleans())
def test_a_reason_a_dict_or_none_leaves_the_scale_as_it_is(twin, inside, outside, has_keys):
    annotation, decorator, *_ = twin
    for wrap in inside:
        annotation = wrap(annotation)
    if has_keys:
        annotation = dict[str, annotation]
    for wrap in outside:
        annotation = wrap(annotation)
    metric = as_metric(returning(annotation))
    assert (metric.scale, metric.returns_keys) == (as_metric(decorator(returning(object))).scale, has_keys)


def test_an_async_metric_gives_members_of_an_enum_under_keys(cli):
    async def grade(prediction: int) -> "dict[str, tuple[PlainVerdict, str]]":
        return {"odd": (PlainVerdict.RIGHT if prediction else PlainVerdict.WRONG, "counted")}

    assert run(cli, grade, "run").code == 0
    assert column("run", "grade.odd") == ["incorrect", "correct", "incorrect"]


def test_a_typed_dict_declares_a_scale_that_its_keys_share():
    assert as_metric(returning(Alike)).scale == as_metric(returning(Share)).scale


@pytest.mark.parametrize(("annotation", "good", "bad"), [(TextVerdict, *TextVerdict), (Share, 1, 0), (Stars, 5, 1)])
def test_until_decided_stops_on_a_declared_scale(annotation, good, bad):
    grade = returning(annotation, [bad, good].__getitem__)
    rows = [{"number": number} for number in range(200)]
    spec = Eval("e", rows, lambda number, prompt: prompt, [grade], prompts={"bad": "0", "good": "1"})
    assert 0 < len(spec.run(prompt=["bad", "good"], until_decided=True)) < 100


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (Annotated[float, Field(ge=0)], "one end"),
        (tuple[Annotated[float, Le(1)], str], "one end"),
        (Annotated[float, Field(gt=0, le=1)], "Gt"),
        (Annotated[int, Interval(ge=0, le=10), MultipleOf(2)], "MultipleOf"),
        (Annotated[Share, AfterValidator(abs)], "AfterValidator"),
        (Annotated[float, Field(ge=1, le=0)], "from 1 to 0"),
        (Annotated[float, Field(ge=0, le=math.inf)], "inf"),
        (Annotated[str, Field(max_length=3)], "no int or float"),
        (Verdict | float, "mixes"),
        (Share | Literal["unsure"], "mixes"),
        (Share | Annotated[int, Field(ge=1, le=5)], "several ranges"),
        (NumberedVerdict, "StrEnum"),
        (Unlike, "different labels"),
    ],
)
def test_an_annotation_that_cannot_take_effect_is_refused_before_the_task_runs(annotation, cause):
    ran = []
    with pytest.raises(UsageError, match=f"return annotation of 'grade'.*{cause}"):
        Eval("e", [{"text": "1"}], lambda text: ran.append(text), [returning(annotation)]).run()
    assert not ran


def test_unusual_labels_are_asked_about_before_the_task_runs(cli):
    ran = run(cli, returning(Literal["warm", "cold"]), "run")
    assert ran.code == 2 and "Which label of 'grade' passes" in ran.err
    assert not Path("experiments/run.csv").exists()


@pytest.mark.parametrize("annotation", [Literal[True, False, "n/a"], bool | Literal["n/a"]])
def test_not_applicable_is_no_fail(annotation):
    def checked(prediction: str):
        return prediction == "a" or "n/a"

    checked.__annotations__["return"] = annotation
    results = Eval("letters", [{"text": "a"}, {"text": "b"}], lambda text: text, [checked]).run()
    assert list(results["checked"].isna()) == [False, True]


def test_an_int_enum_in_which_a_fail_scores_higher_is_refused():
    class Outcome(IntEnum):
        PASS = auto()
        FAIL = auto()

    def checked(prediction: str) -> Outcome:
        return Outcome.PASS

    with pytest.raises(UsageError, match="a fail is the higher number"):
        as_metric(checked)


def test_labels_for_which_lower_is_better_are_shown_and_gated_as_the_share_that_passes(cli):
    def hallucinated(prediction: str) -> Literal["yes", "no"]:
        return "no" if prediction == "fact" else "yes"

    rows = [{"id": n, "text": "fact" if n < 3 else "tale"} for n in range(20)]
    tales = Eval("tales", rows, lambda text: text, [hallucinated], better={"hallucinated": "lower"})
    shown = cli("--name", "run", on=tales).out
    assert "hallucinated: 15.0% passing" in shown
    assert "Failed 3: answered: tale" in shown
    assert "To let at most 10% fail, give 0.9" in cli("compare", "run", "--floor", "hallucinated=0.1").err
    assert cli("compare", "run", "--floor", "hallucinated=0.9").code == 1


SCHEMA_METRIC = """
from pydantic import BaseModel, Field

class Invoice(BaseModel):
    total: float = Field(ge={least})

def is_valid(prediction: Invoice | None) -> bool:
    return prediction is not None
"""


def test_a_change_to_the_class_of_an_annotation_is_a_change_of_grader(cli, monkeypatch):
    def run(name, least):
        path = Path(f"{name}.py").resolve()
        path.write_text(SCHEMA_METRIC.format(least=least))
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        cli("--name", name, on=Eval("e", [{"question": "q"}], lambda question: {"total": 5}, [module.is_valid]))

    run("lenient", 0)
    run("lenient_too", 0)
    run("strict", 10)
    assert cli("compare", "lenient", "lenient_too").code == 0
    ran = cli("compare", "lenient", "strict")
    assert (ran.code, "The grader 'is_valid' changed" in ran.err) == (2, True)


Mark = Annotated[float, Field(ge=0, le=10)]


def test_a_range_inside_another_is_checked_at_both_its_ends(cli):
    def stars(prediction: int) -> Annotated[Mark, Field(ge=1, le=5)]:
        return prediction

    rows = [{"number": number} for number in (0, 1, 5, 6)]
    cli("--name", "run", on=Eval("e", rows, lambda number: number, [stars]))
    assert column("run", "stars") == ["", "1", "5", ""]


def test_a_literal_of_true_and_false_declares_labels(cli):
    def is_one(prediction: int) -> Literal[True, False]:
        return [False, True, 0.5][prediction]

    rows = [{"number": number} for number in range(3)]
    cli("--name", "run", on=Eval("e", rows, lambda number: number, [is_one]))
    assert column("run", "is_one") == ["False", "True", ""]
