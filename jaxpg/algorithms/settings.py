"""Which algorithms are built in, and the settings that choose one.

Each file of this folder with a class that declares `default_settings` is one, named after the file.
"""

import ast
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxpg.errors import InputError, unknown
from jaxpg.kinds import Table, plain, text
from jaxpg.setting import Entries, Group, Setting, Text

USUAL = "ppo"
GIVEN_AS_A_CLASS = "own"
"""The `algo` of a run whose algorithm came as `algorithm=`."""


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
