"""How often `improve --rubric` is right, on a simulated judge and writer.

uv run python benchmarks/rubrics.py [RUNS] [WORLD...]

The command is the real one, from the labelled file on. To save time, the judge answers without HTTP.
"""

import csv
import importlib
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
from unittest.mock import patch

from harness import stand_in

from tastetest import Eval, judge
from tastetest.running.spec import Options
from tastetest.workflows.improve.improving import improve
from tastetest.workflows.improve.rubric import prepare_rubric

LABELS, CALLS, RULE = 200, 700, "Mind the rule."
_ANSWER = re.compile(r"Reply (\d+)")


@dataclass
class World:
    """The person fails a share `fails` of the answers. With the rule, the judge agrees on 90% of either kind.

    Without it, it agrees on fewer of the fails, which costs `gain` in the mean of the two rates. Chance decides 30% of
    the verdicts, and how hard the answer is the rest. The writer adds the rule to one draft in three, loses it in
    one in six, and otherwise only rewords.
    """

    title: str
    gain: float
    fails: float
    seed: int = 0

    def is_pass(self, number: int) -> bool:
        return number >= self.fails * LABELS

    async def ask_for(self, schema: Any, message: str, system: str, material: Any = ()) -> Any:
        number = int(_ANSWER.findall(message)[0])
        is_pass = self.is_pass(number)
        chance = random.Random(f"{self.seed} {number} {system}")
        draw = chance if chance.random() < 0.3 else random.Random(f"{self.seed} {number}")
        agrees = draw.random() < (0.9 if is_pass or RULE in system else 0.9 - 2 * self.gain)
        return schema(reason="", verdict="pass" if agrees == is_pass else "fail")

    def write(self, request: str) -> str:
        draw = random.Random(f"{self.seed} {request}")
        luck = draw.random()
        has_rule = luck < 1 / 3 or (RULE in request and luck < 5 / 6)
        return f"<new_prompt>Grade in style s{draw.getrandbits(40)}. {RULE * has_rule}</new_prompt>"


WORLDS = [
    World("no effect, 50% fails", 0.0, 0.5),
    World("20 points, 50% fails", 0.2, 0.5),
    World("no effect, 25% fails", 0.0, 0.25),
    World("20 points, 25% fails", 0.2, 0.25),
]


def tune(world: World) -> tuple[bool, float, float]:
    """Whether it claims a better rubric, the gain that it reports, and the true gain."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "evals").mkdir()
        file = Path(folder, "labelled.csv")
        with file.open("w", newline="") as sheet:
            writer = csv.writer(sheet)
            writer.writerow(["question", "response", "my_label"])
            for number in range(LABELS):
                label = "pass" if world.is_pass(number) else "fail"
                writer.writerow([f"Question {world.seed} number {number}", f"Reply {number}", label])
        spec = Eval("simulated", metrics=[judge("good", "Is it good?", labels=["pass", "fail"])], home=Path(folder))
        options = Options(seed=world.seed, judge_model="gpt-4o-mini")
        found = improve(prepare_rubric(spec, options, "good", [file], (), "gpt-4o", CALLS), lambda step: None)
    reported = found.deciding.overall.difference if found.deciding else 0.0
    return found.verdict == "better", reported, world.gain * bool(found.chosen and RULE in found.chosen.text)


def main(runs: int = 200, *chosen: int) -> None:
    logging.getLogger("tastetest").disabled = True
    print(f"{runs} runs each: says better | points reported | points truly gained")
    with stand_in() as provider:
        os.environ.update(provider.env)
        for world in [WORLDS[number] for number in chosen] or WORLDS:
            provider.respond = lambda call, world=world: world.write(call.text)
            results = []
            with patch.object(importlib.import_module("tastetest.scoring.judge"), "ask_for", world.ask_for):
                for seed in range(runs):
                    world.seed = seed
                    results.append(tune(world))
            claims, reported, true = map(fmean, zip(*results, strict=True))
            print(f"{world.title:24} {claims:6.1%} | {reported * 100:+5.1f} | {true * 100:+5.1f}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
