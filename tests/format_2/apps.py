"""The evals behind the stored runs. Those hold hashes of this code and its requests, so only comments may change."""

import anthropic
import openai
from format_1.quiz import PROMPTS, Solution, accuracy, clarity, quick, quiz

from tastetest import Eval, complete, main

QUESTIONS = "../format_1/questions.csv"
WITHOUT_IDS = [{"question": f"What is {n} times ten?", "expected": f"{n}0", "weight": f"{n}.50"} for n in (1, 2)]
RULES = "Use the tool for any product. " * 10  # long enough to be stored once, as a shared text
HEADERS = {"Accept-Language": "de", "X-As-Of-Date": "2026-01-31", "X-Tenant": "acme"}
SCHEMA = {"type": "object", "properties": {"working": {"type": "string"}, "answer": {"type": "string"}}}


def times_ten(number: int) -> int:
    """Multiply a number by ten."""
    return number * 10


async def solve_with_a_tool(question: str, model: str, prompt: str) -> str:
    return (await complete(question, model=model, system=RULES + prompt, tools=[times_ten])).text


def solve_with_own_clients(question: str, model: str, prompt: str) -> str:
    with openai.OpenAI(default_headers=HEADERS) as gpt:
        chunks = gpt.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": question}],
            stream=True,
            stream_options={"include_usage": True},
        )
        draft = "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
    with anthropic.Anthropic() as claude:
        message = claude.messages.create(
            model="claude-haiku-5-5",
            max_tokens=99,
            system=prompt,
            messages=[{"role": "user", "content": f"{question}\n{draft}"}],
            output_config={"format": {"type": "json_schema", "schema": SCHEMA}},
        )
    return message.content[-1].text


async def solve_at_once_with_own_client(question: str, model: str, prompt: str) -> str:
    async with openai.AsyncOpenAI(default_headers=HEADERS) as gpt:
        completion = await gpt.chat.completions.create(
            model=model,
            messages=[{"role": "system", "content": prompt}, {"role": "user", "content": question}],
            response_format={"type": "json_schema", "json_schema": {"name": Solution.__name__, "schema": SCHEMA}},
        )
    return completion.choices[0].message.content


agent = Eval("agent", QUESTIONS, solve_with_a_tool, [accuracy, clarity], prompts=PROMPTS)
no_ids = Eval("no_ids", WITHOUT_IDS, solve_with_a_tool, [accuracy], prompts=PROMPTS)
own = Eval("own", QUESTIONS, solve_with_own_clients, [accuracy], prompts=PROMPTS)
own_quick = Eval("own_quick", QUESTIONS, solve_at_once_with_own_client, [accuracy], prompts=PROMPTS)

if __name__ == "__main__":
    main(agent, no_ids, own, own_quick, quiz, quick)
