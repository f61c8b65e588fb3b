"""The model that ragas's own metrics call: the run's judge, through `complete()`."""

import asyncio
from functools import cache
from typing import TypeVar

from pydantic import BaseModel
from ragas.llms.base import InstructorBaseRagasLLM

from ..core.runtime import start_thread
from .structured import ask_for

Reply = TypeVar("Reply", bound=BaseModel)


class _Judge(InstructorBaseRagasLLM):
    is_async = True

    def generate(self, prompt: str, response_model: type[Reply]) -> Reply:
        return start_thread(lambda: asyncio.run(ask_for(response_model, prompt))).result()

    async def agenerate(self, prompt: str, response_model: type[Reply]) -> Reply:
        return await ask_for(response_model, prompt)


@cache
def ragas_llm() -> InstructorBaseRagasLLM:
    """For the `llm=` of a ragas metric. It works on every provider, and `--judge-model` chooses the model."""
    return _Judge()
