"""What is tested: the prompts, and the functions that call a model. evals.py scores them."""

from pathlib import Path

from pydantic import BaseModel

from tastetest import complete, words

RULES = """\
Work out a customer's discount, in percent, by adding up what applies.
- Tier: Standard 0, Plus 2, Premium 5, Enterprise 10.
- Time as a customer: 2 years or more adds 2; 5 years or more adds 5 instead.
- Annual spend: $10,000 or more adds 2.5; $50,000 or more adds 5 instead; $100,000 or more adds 8 instead.
- A non-profit adds 4. Paying a year in advance adds 3.
- A customer with an invoice now overdue gets nothing for time as a customer.
- The total is capped at 25. Nothing else counts.
Reply in JSON, with a "reason" and then the number "discount_percentage"."""

DISCOUNT_PROMPTS = {
    "baseline": f"{RULES} Keep the reason to a few words.",
    "stepwise": f"{RULES} As the reason, give the calculation: convert to years and dollars a year, "
    "apply each rule in turn, add up, then apply the cap.",
}


class Discount(BaseModel):
    reason: str
    discount_percentage: float


async def run_prompt(
    customer_profile: str, model: str | None = None, prompt: str = DISCOUNT_PROMPTS["baseline"]
) -> str:
    reply = await complete(customer_profile, model=model, system=prompt, schema=Discount)
    return reply.text  # JSON text, so that a malformed reply is scored too


QA_PROMPTS = {"grounded": "Answer in one sentence, in the question's language, from the handbook passages only."}
HANDBOOK = (Path(__file__).parent / "evals" / "handbook.md").read_text(encoding="utf-8")
PASSAGES = [line for line in HANDBOOK.splitlines() if line and not line.startswith("#")]


def retrieve(question: str, count: int = 2) -> list[str]:
    """The passages that share most with the question, rare words first. Your own retriever goes here."""
    stems = [{word[:5] for word in words(text)} for text in (question, *PASSAGES)]
    rarity = {stem: 1 / sum(stem in passage for passage in stems) for stem in stems[0]}
    scores = [sum(rarity[stem] for stem in sorted(stems[0] & passage)) for passage in stems[1:]]
    return [PASSAGES[place] for place in sorted(range(len(scores)), key=lambda i: -scores[i])[:count]]


async def answer_from_handbook(question: str, model: str | None, prompt: str) -> dict[str, object]:
    passages = retrieve(question)
    reply = await complete("\n".join([*passages, "", f"Question: {question}"]), model=model, system=prompt)
    return {"response": reply.text, "retrieved_contexts": passages}


TUTOR_PROMPTS = {
    "v1": "You are a tutor. Answer clearly and concisely, in the question's language.",
    "v2": "You are a tutor. In the question's language, give the direct answer first, then a short "
    "explanation. For a calculation, show the steps.",
}


async def explain(question: str, model: str | None, prompt: str) -> str:
    return (await complete(question, model=model, system=prompt)).text
