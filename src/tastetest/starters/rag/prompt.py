"""What is tested: the prompts, the retriever and the model call."""

from pathlib import Path

from tastetest import complete, match_words

PROMPTS = {
    "plain": "Answer the question.",
    "grounded": "Answer in one sentence, from the passages only. If they do not say, say so.",
}
PASSAGES = (Path(__file__).parent / "evals" / "documents.md").read_text(encoding="utf-8").splitlines()


def retrieve(question: str, top_k: int) -> list[str]:
    """Your own retriever goes here."""
    return sorted(PASSAGES, key=lambda passage: -match_words(passage, question).share)[:top_k]


async def answer(question: str, model: str | None, prompt: str, top_k: int = 3) -> dict[str, object]:
    """To compare numbers of passages, run with `--set top_k=1 --set top_k=3`."""
    passages = retrieve(question, top_k)
    reply = await complete("\n".join([*passages, "", question]), model=model, system=prompt)
    return {"response": reply.text, "retrieved_contexts": passages}
