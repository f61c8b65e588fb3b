"""How it is scored: the model's code and the case's tests are run together, in a sandbox."""

import re
from textwrap import dedent

from prompt import PROMPTS, write_code
from tastetest import Eval, main, run_python


def code_in(reply: str, tests: str) -> str:
    """The reply's code, without its demonstrations, which may exit or fail."""
    blocks = re.findall(r"(?ms)```\w*\s*?\n(.*?)(?:```\s*?$|\Z)", reply) or [reply]
    code, solution = "", dedent(blocks[0])
    for block in map(dedent, blocks):
        names = re.findall(r"(?m)^(?:def|class|import|from) (\w+)", block)
        if names:
            code += block + "\n"
        if any(f"{name}(" in tests for name in names):  # the last block that defines what is tested ends it
            solution = code
    return re.sub(r"(?m)^if __name__ == .__main__.:", "if False:", solution)


async def passes_tests(prediction: str, tests: str) -> tuple[bool, str]:
    tests = dedent(tests).strip()
    result = await run_python(f"{code_in(prediction, tests)}\n\n{tests}", timeout=5)
    if result.ok and (await run_python(tests)).ok:
        raise ValueError("These tests pass with no code at all. Write them as lines of assert.")
    return result.ok, result.error.strip().rpartition("\n")[2]  # a traceback's last line


functions = Eval("code", "evals/datasets/functions.csv", write_code, [passes_tests], prompts=PROMPTS)

if __name__ == "__main__":
    main(functions)
