"""Word overlap and keyword hit as three plain functions with French names, over the metrics' own code."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .scoring.text import match_keywords, match_words


def evaluer_modeles(
    test_set: Sequence[Mapping[str, str]], reponses_base: Sequence[str], reponses_ft: Sequence[str]
) -> dict[str, Any]:
    """Word overlap with each `reponse_attendue`, before and after fine-tuning."""
    if not len(test_set) == len(reponses_base) == len(reponses_ft):
        raise ValueError(
            f"There are {len(test_set)} questions, {len(reponses_base)} base answers and "
            f"{len(reponses_ft)} fine-tuned answers. Give one of each per question."
        )
    details: list[dict[str, Any]] = [
        {
            "question": case["question"],
            "score_base": round(match_words(base, case["reponse_attendue"]).share, 2),
            "score_ft": round(match_words(tuned, case["reponse_attendue"]).share, 2),
        }
        for case, base, tuned in zip(test_set, reponses_base, reponses_ft, strict=True)
    ]
    before = _mean([item["score_base"] for item in details], 2)
    after = _mean([item["score_ft"] for item in details], 2)
    return {"score_base": before, "score_ft": after, "amelioration": round(after - before, 2), "details": details}


def evaluer_reponse(reponse: str, mots_cles_attendus: Sequence[str]) -> dict[str, Any]:
    """The share of the keywords that one answer holds."""
    match = match_keywords(reponse, mots_cles_attendus)
    return {"score": round(match.share, 4), "trouves": match.found, "manquants": match.missing}


def evaluer_pipeline(test_set: Sequence[Mapping[str, Any]], fonction_reponse: Callable[[str], str]) -> dict[str, Any]:
    """Keyword hit of `fonction_reponse` over a test set. A case passes at 0.5."""
    details = []
    for case in test_set:
        reponse = fonction_reponse(case["question"])
        result = evaluer_reponse(reponse, case["mots_cles_attendus"])
        details.append(
            {
                "question": case["question"],
                "reponse": reponse,
                "score": result["score"],
                "mots_cles_trouves": result["trouves"],
                "mots_cles_manquants": result["manquants"],
            }
        )
    return {
        "score_moyen": _mean([item["score"] for item in details], 4),
        "nb_tests": len(details),
        "taux_reussite": _mean([item["score"] >= 0.5 for item in details], 4),
        "details": details,
    }


def _mean(values: Sequence[float], places: int) -> float:
    return round(sum(values) / len(values), places) if values else 0.0
