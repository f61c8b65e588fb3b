"""How it is scored: the model's code and the case's tests are run together, in a sandbox."""

import re
import textwrap

from prompt import PROMPTS, write_code
from tastetest import Eval, main, run_python


def code_in(reply: str) -> str:
    """The reply's first block of code, or else all of it. Its demonstration, which may exit, is not run."""
    fenced = re.search(r"```[^\n]*\n(.*?)(?:```|\Z)", reply, re.DOTALL)
    code = textwrap.dedent(fenced[1] if fenced else reply)
    return re.sub(r"(?m)^if __name__ == .__main__.:", "if False:", code)


async def passes_tests(prediction: str, tests: str) -> tuple[bool, str]:
    result = await run_python(f"{code_in(prediction)}\n\n{tests}", timeout=5)
    return result.ok, result.error.strip().rpartition("\n")[2]  # a traceback's last line


functions = Eval("code", "evals/datasets/functions.csv", write_code, [passes_tests], prompts=PROMPTS)

if __name__ == "__main__":
    main(functions)
