"""How it is scored. The model's code is parsed and read by a judge, and never executed."""

import ast
import re

from prompt import PROMPTS, write_code
from tastetest import Eval, judge, main


def defines_function(prediction: str, function_name: str) -> tuple[bool, str]:
    fenced = re.search(r"```[^\n]*\n(.*?)```", prediction, re.DOTALL)
    try:
        tree = ast.parse(fenced[1] if fenced else prediction.strip())
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return False, f"not valid Python: {error}"
    names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    return function_name in names, f"defines {', '.join(names) or 'no function'}"


correct = judge("correct", "Read the code. Would it do what is asked, edge cases included?", labels=["pass", "fail"])
functions = Eval("code", "evals/datasets/functions.csv", write_code, [defines_function, correct], prompts=PROMPTS)

if __name__ == "__main__":
    main(functions)
