"""Which algorithms are built in, and the settings that choose one.

Each file of this folder with a class that declares `default_settings` is one, named after the file.
"""

import ast
import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxpg.errors import InputError, unknown
from jaxpg.kinds import Table, finite_number, plain, text
from jaxpg.setting import Entries, Group, Setting, Text

USUAL = "ppo"
GIVEN_AS_A_CLASS = "own"
"""The `algo` of a run whose algorithm came as `algorithm=`."""


AN_OBJECT = "<object>"
"""The `teacher` of a run that was given one without a name."""


def _declarations(attribute: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each one's name, class and `attribute`. Its file is read and not imported, which would load JAX."""
    for file in sorted(Path(__file__).parent.glob("*.py"), key=lambda file: (file.stem != USUAL, file.stem)):
        for kind in (node for node in _parsed(file).body if isinstance(node, ast.ClassDef)):
            for line in (node for node in kind.body if isinstance(node, ast.Assign)):
                if ast.unparse(line.targets[0]) == attribute:
                    literal = ast.unparse(line.value).replace("math.inf", "1e999")
                    yield file.stem, kind.name, ast.literal_eval(literal)


@functools.cache
def _parsed(file: Path) -> ast.Module:
    return ast.parse(file.read_bytes())


BUILT_IN = {name: f"jaxpg.algorithms.{name}:{kind}" for name, kind, _ in _declarations("default_settings")}
DEFAULTS = {name: defaults for name, _, defaults in _declarations("default_settings")}
OPTIONS = {name: options for name, _, options in _declarations("default_options")}


def algorithm_name(name: str, value: object) -> str:
    """The kind of `algo`: a built-in one, or `module:name`. The module is not imported."""
    given = text(name, value)
    if given in (*BUILT_IN, GIVEN_AS_A_CLASS) or all(given.partition(":")):
        return given
    raise InputError(f"{unknown(name, given, BUILT_IN)}\nName your own as module:name")


class Teacher(str):
    """The name of a teacher, with the function or the policy itself, which no file can hold."""

    given: object

    @classmethod
    def of(cls, name: str, given: object) -> "Teacher":
        teacher = cls(name)
        teacher.given = given
        return teacher


def teacher_name(name: str, value: object) -> str:
    """The kind of `teacher`. A function that can be imported again is known by its `module:name`."""
    if not (callable(value) or hasattr(value, "initial_carry")):
        return text(name, value)
    module, own = getattr(value, "__module__", ""), getattr(value, "__name__", "")
    is_named = module != "__main__" and getattr(sys.modules.get(module), own, None) is value
    return Teacher.of(f"{module}:{own}" if is_named else AN_OBJECT, value)


def names_a_function(teacher: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:\w+", teacher))


def names_a_run(teacher: str | None) -> bool:
    return bool(teacher) and teacher != AN_OBJECT and not names_a_function(teacher or "")


class AlgorithmSettings(Group):
    """The algorithm. See [Your own algorithm](algorithms.md)."""

    algo: Text = Setting(
        algorithm_name,
        USUAL,
        f"the algorithm: {', '.join(BUILT_IN)}, or `module:name` for your own; a run that was given a class "
        f"records `{GIVEN_AS_A_CLASS}`",
        elsewhere="algorithm alg",
    )
    algo_options: Entries[Any] = Setting(
        Table(plain),
        {},
        "the algorithm's own settings, such as `intrinsic_coef=0.1`; its floats [can be swept](sweeps.md)",
    )
    cost_limits: Entries[float] = Setting(
        Table(finite_number),
        {},
        "the most that an episode's sum of an entry of the info may be on average, such as `cost=2`; "
        "[PPO keeps them](plant.md#keep-a-limit)",
        elsewhere="cost_limit",
    )
    teacher: Setting[object, str] = Setting(
        teacher_name,
        None,
        "whom [to imitate](plant.md#clone-the-rule): a run folder, or `module:name` of a function; in Python "
        "also a function or a `Policy`",
        if_declared=True,
    )
    demonstrations: Text = Setting(
        text,
        None,
        "an `.npz` file of [recorded episodes](evaluation.md#recordings) to imitate",
        if_declared=True,
    )
