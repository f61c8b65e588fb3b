"""False verdicts, power and coverage of macro-F1, by seeded simulation: `classifier_error_rates.py [TRIALS]`.

The permutation test takes 199 draws here. It is valid with any number, and only a little less powerful.
"""

import sys
from dataclasses import dataclass

import numpy as np

from tastetest.stats.f1 import Answers, macro_f1_change, macro_f1_interval

DRAWS = 199


@dataclass
class Setting:
    """Each class is `decay` times as common as the one before it."""

    name: str
    classes: int
    cases: int
    decay: float = 1.0
    repeats: int = 1
    cluster_size: int = 1


SETTINGS = [
    Setting("2, even", 2, 20),
    Setting("3, even", 3, 60),
    Setting("2, 9 to 1", 2, 100, decay=1 / 9),
    Setting("5, 16 to 1", 5, 50, decay=0.5),
    Setting("5, 16 to 1", 5, 500, decay=0.5),
    Setting("20, 70 to 1", 20, 200, decay=0.8),
    Setting("77, even", 77, 154),
    Setting("77, even", 77, 770),
    Setting("5, even, 3 repeats", 5, 60, repeats=3),
    Setting("5, even, clusters of 5", 5, 200, cluster_size=5),
]


def simulate(setting: Setting, cases: int, skills: list[float], random: np.random.Generator) -> list[Answers]:
    """Classifiers of these skills, in logits, on one draw of cases. Half the mistakes go to the next class."""
    shares = setting.decay ** np.arange(setting.classes)
    true = np.repeat(random.choice(setting.classes, cases, p=shares / shares.sum()), setting.repeats)
    case = np.repeat(np.arange(cases), setting.repeats)
    unit = case // setting.cluster_size
    ease = random.normal(0, 1.5, cases)[case] + np.linspace(0.5, -0.5, setting.classes)[true]
    runs = []
    for skill in skills:
        suits = random.normal(0, 1, cases)[unit]
        right = random.logistic(size=len(true)) < skill + ease + suits
        step = np.where(random.random(len(true)) < 0.5, 1, random.integers(1, setting.classes, len(true)))
        predicted = np.where(right, true, (true + step) % setting.classes)
        runs.append(Answers(true, predicted, np.full(len(true), 1 / setting.repeats), unit, setting.classes))
    return runs


def measure(setting: Setting, trials: int) -> list[float]:
    """How often: a false verdict, a gain found, the true difference covered, and the base's true macro-F1 covered."""
    random = np.random.default_rng(1)
    true_base, true_better = (each.macro_f1 for each in simulate(setting, 300_000, [1.2, 2.2], random))
    outcomes = []
    for _ in range(trials):
        base, equal, better = simulate(setting, setting.cases, [1.2, 1.2, 2.2], random)
        gain, (low, high) = macro_f1_change(base, better, DRAWS), macro_f1_interval(base)
        outcomes.append(
            [
                macro_f1_change(base, equal, DRAWS).p_value <= 0.05,
                gain.p_value <= 0.05 and gain.difference > 0,
                gain.interval[0] <= true_better - true_base <= gain.interval[1],
                low <= true_base <= high,
            ]
        )
    return np.mean(outcomes, axis=0).tolist()


if __name__ == "__main__":
    print("| Classes | Cases | False verdict | Gain found | Difference covered | Macro-F1 covered |")
    print("|---" * 6 + "|")
    for each in SETTINGS:
        rates = measure(each, int(sys.argv[1]) if sys.argv[1:] else 1000)
        print(f"| {each.name} | {each.cases} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)
