"""The helper `run_tests`: finds the solution in a reply, and runs it against a case's tests in the sandbox."""

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from textwrap import dedent

from ..core.call import split_reasoning
from ..core.errors import RowError
from .parsing import (
    MAX_SOLUTIONS,
    SEVERAL_SOLUTIONS,
    helper_notes,
    introduces_aside,
    introduces_correction,
    json_objects,
    note_doubt,
)
from .sandbox import Execution, run_python

# A fence that is indented further, as in a docstring, does not end a block.
_BLOCK = re.compile(
    r"(?ms)^(?P<indent> *+)(?:[^\n`]*(?=```))?(?P<fence>```|~~~)[`~]*+[^\n`]*\n(?=\s*\S)(?P<code>.*?)"
    r"(?:^(?P=indent) ?(?P=fence)|(?<=\S)(?P=fence)\s*?$|\Z)"
)
_DEFINED = re.compile(r"(?m)^(?:async def|def|class) (\w+) *[(:\[]")
# A definition, with the comments, imports and decorators that lead up to it.
_TOP_LEVEL = re.compile(
    r"(?m)^(?P<lead>(?>(?:(?:#|@|import |from ).*\n+){0,20}))(?:async def|def|class) (?P<name>\w+) *[(:\[]"
)
_FUNCTION = re.compile(r"(?m)^def (?P<name>\w+) *\((?=.*\))[^#\n]*:(?P<body>.*(?:\n(?:[ \t#].*)?$)*)")
_MAIN = re.compile(r"if (?:__name__ ==|'__main__' ==)|unittest\.main\(")
_PROSE = re.compile(r"(?![\sa-z_@)\]}]|\w+ *(?::.*)?=).")
_OPENS_WITH_OBJECT = re.compile(r'\s*(?:```json\s*)?\{\s*"')
_MAX_PROSE_LINES = 200
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BUILT_IN = frozenset(dir(builtins))

# The solution and the tests each have their own globals. The tests see all that the solution defines, and the solution
# sees only what the tests lend it, such as a class ListNode. Each is `__main__` in its turn, for pickle and unittest.
_PROGRAM = """
import builtins, sys, types

def run(sources, tests, lent):
    def module():
        made = sys.modules["__main__"] = types.ModuleType("__main__")
        made.__file__ = __file__
        return made

    def borrow(borrower, lender, names):
        class Names(dict):
            def __missing__(self, name):
                if name in names:
                    return lender()[name]
                raise KeyError(name)

        borrower["__builtins__"] = Names(item for item in vars(builtins).items() if item[0] not in names)

    home = module()
    solution, own = vars(home), {}
    if lent:
        borrow(solution, lambda: own, lent)
    for source in sources:
        exec(source, solution)
    own = vars(module())
    own["__getattr__"] = lambda name: getattr(home, name)
    borrow(own, lambda: solution, solution)
    exec(tests, own)
"""


class PythonTests(str):
    """Tests that can fail. As an argument's annotation, it has every case's tests checked before any call."""

    __slots__ = ()

    def __new__(cls, text: str) -> "PythonTests":
        text = dedent(text).strip()
        if problem := _fault_in(text):
            raise ValueError(problem)
        return super().__new__(cls, text)


async def run_tests(text: str, tests: str, timeout: float = 5) -> Execution:
    """Run the solution in the reply `text`, without its drafts and examples, and then `tests`, with `run_python`.

    If the reply offers several solutions, all must pass. If the tests cannot tell right from wrong, this raises, so
    that the row is an error and not a pass.
    """
    notes = helper_notes.get()
    if notes and isinstance(assumed := notes.assumed.get(("run_tests", text)), Execution):
        return assumed
    try:
        tests = PythonTests(tests)
    except ValueError as problem:
        raise RowError(f"the test code {problem}") from None
    reply = split_reasoning(text)[0]
    with warnings.catch_warnings(action="ignore"):  # Python's own, about the code that is parsed
        program, *rivals = _programs(reply, tests)
    result = await run_python(program, timeout)
    if result.ok or _has_exited(result):
        alone = await run_python(tests, timeout)
        if alone.ok or _has_exited(alone):
            raise RowError("the tests exit, or pass with no code at all. Write them as lines of assert.")
    for rival in rivals:
        other = await run_python(rival, timeout)
        if other.ok != result.ok:
            note_doubt()
            failed = other if result.ok else result
            result = replace(failed, error=f"{failed.error}\n{SEVERAL_SOLUTIONS}")
            break
    if notes and not result.ok:
        notes.other_readings["run_tests", text] = await _passing(reply, tests, timeout)
    return result


async def _passing(reply: str, tests: str, timeout: float) -> list[Execution]:
    """The first of a reply's several solutions that passes, if any, though it seemed to be a draft or an aside."""
    with warnings.catch_warnings(action="ignore"):
        tested = _tested_by(tests)
        sources, _ = _blocks(reply, tested, with_asides=True)
        places = [place for place, source in enumerate(sources) if tested & _implemented(source)]
        if len(places) < 2:
            return []
        programs = [_program(sources[: place + 1], tested, tests) for place in places[-MAX_SOLUTIONS:]]
    for program in dict.fromkeys(programs):
        if (result := await run_python(program, timeout)).ok:
            return [result]
    return []


def _tested_by(tests: str) -> set[str]:
    """The names that the tests use and do not define."""
    suite = _Code(tests)
    return suite.reads - suite.binds


def _has_exited(result: Execution) -> bool:
    return result.error.startswith("The code exited")


def _fault_in(tests: str) -> str | None:
    """Why the tests cannot tell right from wrong, as the end of the sentence "'tests' ..."."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(tests)
            read = _Code(tests).reads
    except SyntaxError as error:
        return f"is not valid Python ({error.msg}, line {error.lineno}). Correct it."
    nodes = list(ast.walk(tree))
    if any(isinstance(node, ast.Assert) and isinstance(node.test, ast.Tuple) for node in nodes):
        return "asserts a tuple, which is always true. Write `assert x == 3, 'why'`, with no parentheses."
    if any(isinstance(node, ast.Expr) and isinstance(node.value, ast.Compare) for node in tree.body):
        return "has a comparison whose result is not used. Put `assert` before it."
    if "TestCase" in tests and "wasSuccessful" not in tests:
        return "ignores unittest's result. End it with `assert unittest.main(exit=False).result.wasSuccessful()`."
    for node in tree.body:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        if node.name.startswith(("test", "check")) and node.name not in read:
            return f"defines {node.name}, and never calls it. Add the call."
    if not any(map(_can_fail, nodes)):
        return "asserts nothing, so wrong code would pass. Write the tests as lines of assert."
    return None


def _can_fail(node: ast.AST) -> bool:
    if isinstance(node, ast.Assert):
        return not (isinstance(node.test, ast.Constant) and node.test.value)
    return isinstance(node, ast.Raise) or (isinstance(node, ast.Attribute) and node.attr.startswith("assert"))


class _Code:
    """Valid code, with the global names that it reads and binds."""

    def __init__(self, source: str) -> None:
        self.statements = ast.parse(source).body
        self.reads: set[str] = set()
        self.binds: set[str] = set()
        tables = [symtable.symtable(source, "code", "exec")]
        for table in tables:
            tables += table.get_children()
            for symbol in table.get_symbols():
                if table is not tables[0] and not symbol.is_global():
                    continue
                if symbol.is_referenced():
                    self.reads.add(symbol.get_name())
                if symbol.is_assigned() or symbol.is_imported():
                    self.binds.add(symbol.get_name())


def _parsed(source: str) -> _Code | None:
    try:
        return _Code(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _programs(reply: str, tests: str) -> list[str]:
    """The code for the sandbox, for each solution that the reply offers and does not take back. The last is first."""
    tested = _tested_by(tests)
    sources, corrected_at = _blocks(reply, tested)
    programs = [_program(sources, tested, tests)]
    places = [place for place, source in enumerate(sources) if tested & _implemented(source)]
    while len(places) > 1 and len(programs) < MAX_SOLUTIONS:
        last = places.pop()
        names = tested & _implemented(sources[last])
        if not any(place >= corrected_at and names <= _implemented(sources[place]) for place in places):
            break
        sources[last] = ""
        programs.append(_program(sources, tested, tests))
    return list(dict.fromkeys(programs))


def _program(sources: list[str], tested: set[str], tests: str) -> str:
    """The code that runs the last solution among these blocks, and then the tests."""
    blocks = list(map(_parsed, sources))
    place = _solution_among(sources, blocks, tested)
    solution, lent = blocks[place], set[str]()
    to_run = [sources[place]]  # if it is invalid, the sandbox says why
    if solution:
        # Another block is run only if it corrects a helper, or has a name that is still missing, such as an import.
        chosen = {place: solution}
        helpers_of_solution = set(_DEFINED.findall(sources[place])) - tested
        for index, block in enumerate(blocks[place + 1 :], place + 1):
            if block and _implemented(sources[index]) & helpers_of_solution:
                chosen[index] = block
        for _ in blocks:
            reads = tested.union(*(block.reads for block in chosen.values()))
            missing = reads.difference(_BUILT_IN, *(block.binds for block in chosen.values()))
            helpers = [index for index, block in enumerate(blocks) if block and block.binds & missing]
            if not helpers:
                break
            chosen[helpers[-1]] = _Code(sources[helpers[-1]])
        # No variable is lent, or a misnamed parameter would find the tests' own and pass.
        lent = missing & set(_DEFINED.findall(tests))
        needed = tested - _BUILT_IN
        for block in chosen.values():
            for statement in block.statements:
                if isinstance(statement, _DEFINITIONS):
                    needed |= _Code(ast.unparse(statement)).reads
        to_run = []
        for index, block in sorted(chosen.items()):
            taken = set() if index == place else solution.binds | _BUILT_IN
            if index > place:
                taken -= _implemented(sources[index]) & helpers_of_solution
            to_run.append(_without_demos(block.statements, tested, needed, taken, is_solution=index == place))
    return f"{_PROGRAM}\nrun({to_run!r}, {str(tests)!r}, {sorted(lent)!r})"


def _blocks(reply: str, tested: set[str], *, with_asides: bool = False) -> tuple[list[str], int]:
    """The code before the first fence, and each fenced block but those that are an aside to a solution before them.

    With them comes the place of the last solution that is announced as a correction, or else 0.
    """
    reply = _from_json(reply, tested)
    fences = list(_BLOCK.finditer(reply))
    opening = reply[: fences[0].start()] if fences else reply
    blocks = [_without_prose(dedent(opening).rstrip("`\n"))]
    end = corrected_at = 0
    for fence in fences:
        for prose, code in _versions(reply[end : fence.start("fence")], dedent(fence["code"]), tested):
            if tested & _implemented(code) and introduces_correction(prose):
                corrected_at = len(blocks)
            has_solution = any(tested.intersection(_DEFINED.findall(block)) for block in blocks)
            if with_asides or not (has_solution and introduces_aside(prose)) or _only_adds_names(code, blocks):
                blocks.append(code)
        end = fence.end()
    return blocks, corrected_at


def _from_json(reply: str, tested: set[str]) -> str:
    """The field that holds the code, if the reply is a JSON object. Any other reply is returned as it is."""
    if _OPENS_WITH_OBJECT.match(reply):
        for fields in json_objects(reply)[:1]:
            for value in reversed(fields.values()):
                if isinstance(value, str) and tested & _implemented(value):
                    return value
    return reply


def _only_adds_names(code: str, earlier: list[str]) -> bool:
    """Whether a block binds only names that the `earlier` ones lack, as after "You also need this helper"."""
    block = _parsed(code)
    if not block or not block.binds:
        return False
    taken = set(_DEFINED.findall("\n".join(earlier))).union(*(each.binds for each in map(_parsed, earlier) if each))
    return block.binds.isdisjoint(taken)


def _versions(prose: str, code: str, tested: set[str]) -> Iterator[tuple[str, str]]:
    """A block, cut wherever it defines a tested name again. Each part comes with the prose or comment before it."""
    start = 0
    for found in _TOP_LEVEL.finditer(code):
        if found["name"] in tested and found["name"] in _implemented(code[start : found.start()]):
            yield prose, code[start : found.start()]
            prose, start = " ".join(re.findall("#+(.*)", found["lead"])), found.start()
    yield prose, code[start:]


def _without_prose(text: str) -> str:
    """`text` less each line that starts like a sentence and is not Python."""
    lines = text.split("\n")
    for _ in range(_MAX_PROSE_LINES):
        try:
            ast.parse("\n".join(lines))
            break
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            place = min(getattr(error, "lineno", None) or 1, len(lines)) - 1
            if not _PROSE.match(lines[place]):
                break
            lines[place] = ""
    return "\n".join(lines)


def _solution_among(sources: list[str], blocks: list[_Code | None], tested: set[str]) -> int:
    """The place of the last block that defines what is tested, or else of the first that assigns it."""
    for place in reversed(range(len(sources))):
        if tested & _implemented(sources[place]):
            return place
    for place, block in enumerate(blocks):
        if block and block.binds & tested:
            return place
    return min(1, len(sources) - 1)


def _implemented(source: str) -> set[str]:
    """The functions and classes that a block defines, less the stubs and bare headers of those defined elsewhere."""
    names = set(_DEFINED.findall(source))
    for function in _FUNCTION.finditer(source):
        if re.sub("#.*", "", function["body"]).strip() in ("", "...", "pass"):
            names.discard(function["name"])
    return names


def _without_demos(
    statements: Iterable[ast.stmt], tested: set[str], needed: set[str], taken: set[str], *, is_solution: bool
) -> str:
    """A block's source, less what tries out the `tested` names, and what would rebind a name that is `taken`.

    Only the solution's definitions, and what sets a `needed` name, must succeed.
    """
    kept = []
    for statement in statements:
        source = ast.unparse(statement)
        code, nodes = _Code(source), list(ast.walk(statement))
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if _MAIN.match(source) or (code.binds & taken and not is_import):
            continue
        is_setup = isinstance(statement, _DEFINITIONS) or bool(code.binds & needed)
        called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
        fills = any(
            isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store) for node in nodes
        )
        if not is_setup and not fills and called & (tested - _BUILT_IN | {"input"}):
            continue
        is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        must_lead = is_docstring or source.startswith("from __future__")
        if not (is_setup and is_solution) and not must_lead:
            handler = ast.ExceptHandler(ast.Name("Exception" if is_solution else "BaseException"), None, [ast.Pass()])
            source = ast.unparse(ast.Try([statement], [handler], [], []))
        kept.append(source)
    return "\n".join(kept)
