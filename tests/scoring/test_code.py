import asyncio
import json

import pytest

from tastetest import Eval, PythonTests, run_tests
from tastetest.core.errors import RowError

pytest.importorskip("eryx")

RIGHT, WRONG = "def f(x):\n    return x + 1\n", "def f(x):\n    return x\n"
TESTS = "assert f(1) == 2  # as in the demo"
SUITE = "import unittest\nclass T(unittest.TestCase):\n    def test(self):\n        assert f(1) == 2\n"


def fenced(*blocks, between="Then:"):
    return f"\n{between}\n".join(f"```python\n{block}```" for block in blocks)


def passes(reply, tests=TESTS):
    return asyncio.run(run_tests(reply, tests)).ok


@pytest.mark.parametrize(
    "tests",
    [
        "f(1) == 2",
        "assert f(0) == 0\nf(1) == 2",
        "print(f(1) == 2)",
        "assert(f(1) == 2, 'why')",
        "assert True\nf(1)",
        '["assert f(1) == 2"]',
        "def test_f():\n    assert f(1) == 2",
        "assert callable(f)\ndef test_f():\n    assert f(1) == 2",
        SUITE + "unittest.main(exit=False)",
        SUITE + "unittest.main()",
        "assert f(1) = 2",
    ],
)
def test_tests_that_cannot_fail_are_refused(tests):
    with pytest.raises(ValueError):
        PythonTests(tests)
    with pytest.raises(RowError):
        passes(WRONG, tests)


@pytest.mark.parametrize("tests", ["assert 1 < 2", "raise SystemExit\nassert f(1) == 2"])
def test_tests_that_pass_or_exit_with_no_code_are_an_error(tests):
    with pytest.raises(RowError, match="no code at all"):
        passes(WRONG, tests)


@pytest.mark.parametrize(
    "tests",
    [
        "    assert f(1) == 2\n    assert f(2) == 3",
        SUITE + "assert unittest.main(exit=False).result.wasSuccessful()",
        "if __name__ == '__main__':\n    assert f(1) == 2",
        "if f(1) != 2:\n    raise ValueError",
    ],
)
def test_other_forms_of_tests_tell_right_from_wrong(tests):
    assert passes(RIGHT, tests) and not passes(WRONG, tests)


def test_code_is_found_in_a_reply_of_several_blocks():
    replies = {
        fenced("print(f(1))\n", RIGHT): 1,
        fenced("import math\n", "def f(x):\n    return math.ceil(x + 0.5)\n"): 1,
        fenced(WRONG, RIGHT, between="Version corrigée :"): 1,
        fenced(RIGHT, RIGHT.replace("x + 1", "1 + x")): 1,
        fenced(RIGHT, WRONG): 0,
        fenced(RIGHT, "import pytest\n"): 1,
        fenced("ONE = 1\n", "def f(x):\n    return g(x)\n", "def g(x):\n    return x + ONE\n"): 1,
        fenced("import math\nprint(f(input()))\n", RIGHT, "from solution import f\n"): 1,
        fenced(RIGHT, "def f(x:\n"): 0,
        fenced('def f(x):\n    """As in:\n    ```\n    f(1)\n    ```\n    """\n    return x + 1\n'): 1,
        fenced("def f(x):\n    # drop all up to </think>\n    return x + len('a</think>') - 8\n"): 1,
        f"``` python\n{RIGHT}```": 1,
        f"{RIGHT}```\n": 1,
        f"{RIGHT}```\nThis adds one.": 1,
        fenced(RIGHT, "def demo(): input()\ndemo()\n"): 1,
        fenced("f = lambda x: x + len('```') - 2\n"): 1,
        fenced("import re\nf = lambda x: x + len(re.findall(r'<think>.*?</think>', '<think></think>'))\n"): 1,
    }
    assert {reply: passes(reply) for reply in replies} == replies


@pytest.mark.parametrize(
    "form",
    [
        "~~~python\n{}~~~",
        '```python title="f.py"\n{}```',
        "Here's the function:\n\n{}\nThis adds one (it's simple).\n- No imports are needed.",
        fenced("{}print(f(int(input())))\nassert f(0) == 7\n"),
        fenced("{}", "f = f(1)\n"),
        fenced("{}", "while True:\n    pass\n"),
        fenced("{}", WRONG, between="A common mistake is:"),
        fenced("{}", RIGHT, between="Or:"),
        fenced("{}", WRONG, between="Let me try to show a common mistake, one that's wrong:"),
        fenced(WRONG, "{}", between="Hmm, that won't do. Let me try another approach:"),
        fenced(RIGHT, "{}", between="Hmm, that's wrong. Here's an alternative that works:"),
        fenced("{}", "def f(x):\n", between="How it works. It starts with:"),
        fenced("def f(x):\n", "{}", between="That is the signature. In full:"),
        fenced("{}", RIGHT, between="This handles it correctly. You could also write:"),
        fenced("{}", "import numpy\n" + RIGHT, between="Alternatively, with NumPy:"),
        fenced(WRONG, "{}", between="That is a common mistake. The fixed version:"),
    ],
)
def test_what_surrounds_the_solution_changes_nothing(form):
    assert passes(form.format(RIGHT)) and not passes(form.format(WRONG))


def test_a_shortened_or_commented_last_solution_is_still_run():
    assert not passes(fenced(WRONG + "f = lambda x: x + 1\n", WRONG, between="Here is the solution:"))
    commented = "def f(x):\n" + "#" * 60 + "\n    return x + {}\n"
    assert passes(fenced(WRONG, commented.format(1), between="The fixed version:"))
    assert not passes(fenced(RIGHT, commented.format(2), between="The fixed version:"))


def test_code_is_found_in_a_field_of_json():
    for form in ("{}", "```json\n{}\n```"):
        assert passes(form.format(json.dumps({"draft": WRONG, "code": RIGHT, "tests": "def test_f():\n    assert 0"})))
        assert not passes(form.format(json.dumps({"code": WRONG})))


def test_a_reply_with_a_right_and_a_wrong_solution_may_be_misread():
    async def works(prediction: str) -> bool:
        return (await run_tests(prediction, "assert f(1) == 2")).ok

    replies = [fenced(RIGHT, WRONG), fenced(WRONG, RIGHT, between="An alternative:"), fenced(WRONG), fenced(RIGHT)]
    frame = Eval("code", [{"question": reply} for reply in replies], lambda question: question, [works]).run()
    assert list(zip(frame["works"], frame["error"].fillna(""), strict=True)) == [
        (0, "works: may be misread"),
        (0, "works: may be misread"),
        (0, ""),
        (1, ""),
    ]


def test_solutions_that_disagree_mark_only_what_the_right_one_would_pass():
    async def works(prediction: str) -> bool:
        return (await run_tests(prediction, TESTS)).ok and "#" in prediction

    frame = Eval("code", [{"question": fenced(RIGHT, WRONG)}], lambda question: question, [works]).run()
    assert (list(frame["works"]), list(frame["error"].fillna(""))) == ([0], [""])


def test_an_example_changes_no_state():
    counter = "n = 0\ndef f():\n    global n\n    n += 1\n    return n\n"
    for reply in fenced(counter, "f()\n"), fenced(counter + "print(f())\n"):
        assert passes(reply, "assert f() == 1 and n == 1")
    assert passes(fenced("def f(x):\n    return sum([x, ONE])\n", "ONE = 1\nsum = 3\n"))


def test_what_sets_the_solution_up_is_run():
    assert passes("table = []\ndef f(x):\n    return table[x]\nfor n in 1, 2:\n    table.append(n)")
    assert passes("class P: pass\nP.origin = P()", "assert isinstance(P.origin, P)")
    assert not passes(RIGHT + "raise SystemExit(0)")


def test_the_solution_and_the_tests_have_their_own_names():
    assert not passes("def f(x):\n    return math.ceil(x + 0.5)", "import math\n" + TESTS)
    helper = "def check(x):\n    return x + 1\ndef f(x):\n    return check(x)"
    assert passes(helper, "def check(candidate):\n    assert candidate(1) == 2\ncheck(f)")
    assert passes("def f():\n    return Node()", "class Node: pass\nassert isinstance(f(), Node)")
    assert passes("class P: pass", "import pickle\nassert type(pickle.loads(pickle.dumps(P()))) is P")


def test_a_docstring_may_come_before_a_future_import():
    assert passes(fenced(f'"""Adds one."""\nfrom __future__ import annotations\n{RIGHT}'))


def test_a_misnamed_parameter_is_not_lent_by_the_tests():
    tests = "for n in range(3):\n    assert f(n) == n + 1"
    assert passes(RIGHT, tests) and not passes("def f(x):\n    return n + 1", tests)


def test_code_in_the_reasoning_is_no_solution():
    assert not passes(f"<think>\n{fenced(RIGHT)}\n</think>\n{WRONG}")


def test_the_main_block_is_not_run():
    assert passes(RIGHT + "if __name__ == '__main__':\n    import unittest\n    unittest.main()")


def test_no_variable_of_the_tests_is_lent():
    assert not passes("def f(x):\n    return n + 1", "n = 1\nassert f(x=n) == 2")


def test_a_later_block_may_correct_a_helper():
    draft = "def step():\n    return 0\ndef f(x):\n    return x + step()\n"
    assert passes(fenced(draft, "def step():\n    return 1\n", between="That helper is wrong. Fixed:"))


@pytest.mark.parametrize("stub", ["def f(x): ...\n", "def f(x):\n    # as above\n    pass\n"])
def test_a_stub_in_an_example_is_not_the_solution(stub):
    assert passes(fenced(RIGHT, stub + "print(f(1))\n"))
    assert not passes(fenced(stub))


def test_a_solution_may_end_by_running_its_own_tests():
    assert passes(RIGHT + SUITE + "unittest.main()")


@pytest.mark.parametrize("blocks", [(RIGHT, WRONG), (WRONG, RIGHT)])
def test_solutions_that_differ_leave_a_reply_in_doubt(blocks):
    result = asyncio.run(run_tests(fenced(*blocks, between="Oder auch so:"), TESTS))
    assert not result.ok and "several solutions" in result.error


def test_two_functions_in_two_blocks_are_one_solution():
    assert passes(fenced(RIGHT, "def g(x):\n    return -x\n"), "assert g(f(1)) == -2")


def test_a_run_counts_the_replies_that_are_in_doubt(cli):
    async def runs(prediction: str) -> bool:
        return (await run_tests(prediction, TESTS)).ok

    cases = [{"reply": fenced(RIGHT, WRONG)}, {"reply": fenced(WRONG)}]
    ran = cli(on=Eval("code", dataset=cases, task=lambda reply: reply, metrics=[runs]))
    assert "1 answer could not be read by runs" in ran.out


@pytest.mark.parametrize(("comment", "first_counts"), [("# Alternative", True), ("# Fixed", False)])
def test_a_comment_says_which_of_two_definitions_in_one_block_is_meant(comment, first_counts):
    assert passes(fenced(f"{RIGHT}\n{comment}\nimport math\n{WRONG}")) == first_counts
    assert passes(fenced(f"{WRONG}\n{comment}\n{RIGHT}")) != first_counts
    assert not passes(fenced(WRONG + RIGHT))


@pytest.mark.parametrize("rest", ["def step():\n    return 1\n", "step = lambda: 1\n"])
def test_a_block_that_only_adds_a_name_is_no_aside(rest):
    assert passes(fenced("def f(x):\n    return x + step()\n", rest, between="You also need this helper:"))
