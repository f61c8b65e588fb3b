import pytest

from tastetest import Eval, classification
from tastetest.core.errors import UsageError
from tastetest.running.plan import plan_run
from tastetest.running.race import check_margins
from tastetest.running.spec import Options


def test_a_classifier_takes_a_margin_on_its_macro_f1():
    spec = Eval("mail", [{"text": "Hi", "label": "ham"}], lambda text, model: "ham", [classification("label")])

    def check(margin):
        check_margins(plan_run(spec, Options(models=["a", "b"], margin={"macro_f1": margin})))

    check(0.05)
    with pytest.raises(UsageError, match="whole scale"):
        check(1)


def test_an_evals_option_that_is_no_dict_is_refused():
    with pytest.raises(UsageError, match="better= takes a dict"):
        Eval("a", better=None)
