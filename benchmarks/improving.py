"""How often `improve` is right, on a simulated model and writer, beside bare gepa on the same budget.

uv run python benchmarks/improving.py [RUNS]
"""

import logging
import os
import random
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import gepa
from gepa.core.adapter import EvaluationBatch
from harness import stand_in

from tastetest import Eval
from tastetest.running.spec import Options
from tastetest.workflows.improve.improving import improve
from tastetest.workflows.improve.preparing import prepare

CASES, CALLS, PASS_RATE, FIRST_PROMPT = 300, 1500, 0.6, "Answer well."
_RULE = re.compile(r"Rule [A-C]\.")


@dataclass
class World:
    """`rules` sentences add `gain` to the pass rate between them.

    A share `noise` of the answers is decided by chance, and the rest by how hard the case is. The writer adds a missing
    rule to one draft in three, loses a rule in one in six, and otherwise only rewords.
    """

    title: str
    gain: float
    rules: int
    noise: float
    seed: int = 0

    def true_gain(self, prompt: str) -> float:
        return self.gain * len(_RULE.findall(prompt)) / self.rules

    def passes(self, question: str, prompt: str) -> bool:
        chance = random.Random(f"{self.seed} {question} {prompt}")
        draw = chance if chance.random() < self.noise else random.Random(f"{self.seed} {question}")
        return draw.random() < PASS_RATE + self.true_gain(prompt)

    def write(self, request: str) -> str:
        draw, rules = random.Random(f"{self.seed} {request}"), set(_RULE.findall(request))
        missing, luck = sorted({f"Rule {name}." for name in "ABC"[: self.rules]} - rules), draw.random()
        if luck < 1 / 3 and missing:
            rules.add(draw.choice(missing))
        elif luck > 5 / 6 and rules:
            rules.remove(draw.choice(sorted(rules)))
        return f"<new_prompt>Answer in style s{draw.getrandbits(40)}. {' '.join(sorted(rules))}</new_prompt>"


WORLDS = [
    World("no effect, 30% noise", 0.0, 1, 0.3),
    World("no effect, all noise", 0.0, 1, 1.0),
    World("15 points in one step, 30% noise", 0.15, 1, 0.3),
    World("15 points in one step, all noise", 0.15, 1, 1.0),
    World("15 points in three steps, 30% noise", 0.15, 3, 0.3),
]


def questions(seed: int) -> list[str]:
    return [f"Question {seed} number {number}" for number in range(CASES)]


def with_tastetest(world: World) -> tuple[bool, float, float, int]:
    """Whether it claims a better prompt, the gain that it reports, the true gain, and its calls."""

    async def task(question: str, prompt: str) -> bool:
        return world.passes(question, prompt)

    def right(prediction: bool) -> bool:
        return prediction

    rows = [{"question": question} for question in questions(world.seed)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "evals").mkdir()
        spec = Eval("simulated", rows, task, [right], prompts={"first": FIRST_PROMPT}, home=Path(folder))
        found = improve(prepare(spec, Options(seed=world.seed), "gpt-4o", CALLS), lambda step: None)
    reported = found.deciding.overall.difference if found.deciding else 0.0
    return found.verdict == "better", reported, world.true_gain(found.chosen.text if found.chosen else ""), found.calls


class BareAdapter:
    propose_new_texts = None

    def __init__(self, world: World) -> None:
        self.world, self.calls = world, 0

    def evaluate(self, batch: list[str], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        self.calls += len(batch)
        scores = [float(self.world.passes(question, candidate["prompt"])) for question in batch]
        return EvaluationBatch(scores, scores, batch)

    def make_reflective_dataset(self, candidate: Any, tried: Any, parts: Any) -> Any:
        pairs = zip(tried.trajectories, tried.scores, strict=True)
        return {"prompt": [{"question": question, "score": score} for question, score in pairs]}

    def write(self, request: str) -> str:
        self.calls += 1
        return self.world.write(request)

    def log(self, message: str) -> None:
        """gepa would print each step."""


def with_bare_gepa(world: World) -> tuple[bool, float, float, int]:
    """At its defaults, with 200 cases to learn from and 100 to choose by."""
    adapter, cases = BareAdapter(world), questions(world.seed)
    found = gepa.optimize(
        {"prompt": FIRST_PROMPT},
        cases[:200],
        cases[200:],
        adapter,
        reflection_lm=adapter.write,
        max_metric_calls=CALLS,
        logger=adapter,
        seed=world.seed,
    )
    reported = found.val_aggregate_scores[found.best_idx] - found.val_aggregate_scores[0]
    return found.best_idx > 0, reported, world.true_gain(found.best_candidate["prompt"]), adapter.calls


def main(runs: int) -> None:
    logging.getLogger("tastetest").disabled = True
    print(f"{runs} runs each: says better | points reported | points truly gained | most calls")
    with stand_in() as provider:
        os.environ.update(provider.env)
        for world in WORLDS:
            provider.respond = lambda call, world=world: world.write(call.text)
            for tool in (with_tastetest, with_bare_gepa):
                results = []
                for seed in range(runs):
                    world.seed = seed
                    results.append(tool(world))
                claims, reported, true, calls = zip(*results, strict=True)
                figures = f"{fmean(claims):6.1%} | {fmean(reported) * 100:+5.1f} | {fmean(true) * 100:+5.1f}"
                print(f"{world.title:36} {tool.__name__:15} {figures} | {max(calls)}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
