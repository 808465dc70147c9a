"""How the loops around an environment's steps run: compiled, or in Python if that steps on the host.

The trainer, the session and the player are each written once, against these two classes.
"""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpg.backends.compiling import Options
from jaxpg.math.trees import at
from jaxpg.types import PyTree, Tree

Program: TypeAlias = Any
"""A function of trees of arrays, which may be jitted."""

Result = TypeVar("Result")


class CompiledLoops:
    """Everything is one program, which the devices run while the host goes on."""

    are_compiled = True

    def jit(self, function: Program, static: Sequence[str] = (), options: Options | None = None) -> Program:
        return jax.jit(function, static_argnames=static, compiler_options=options)

    def while_loop(
        self, goes_on: Callable[[Tree], object], step: Callable[[Tree], Tree], first: Tree
    ) -> Tree:
        return lax.while_loop(goes_on, step, first)

    def scan(
        self, step: Callable[[Tree], tuple[Tree, Result]], first: Tree, length: int
    ) -> tuple[Tree, Result]:
        return lax.scan(lambda state, _: step(state), first, length=length)

    def over_members(self, for_member: Program, spread: Callable[[Program], Program]) -> Program:
        """`for_member` for a population, as `spread` puts it on the devices."""
        return spread(for_member)

    def lowered(self, program: Program, options: Options, *inputs: PyTree) -> Callable[[], Program]:
        """A function that compiles `program`, and that any thread may call."""
        return functools.partial(program.lower(*inputs).compile, options)

    def warm_up(self, compile_for: Callable[[Tree], None], members: Tree) -> None:
        """Compile whatever `lowered` could not."""

    def start(self, work: Callable[[], Result], driver: Executor) -> Callable[[], Result]:
        """Set `work` going, and give the function that waits for it."""
        return driver.submit(work).result


class PythonLoops(CompiledLoops):
    """Members take turns in the caller's thread, to which a renderer or a simulator may be tied."""

    are_compiled = False

    def jit(self, function: Program, static: Sequence[str] = (), options: Options | None = None) -> Program:
        return function

    def while_loop(
        self, goes_on: Callable[[Tree], object], step: Callable[[Tree], Tree], first: Tree
    ) -> Tree:
        state = first
        while goes_on(state):
            state = step(state)
        return state

    def scan(
        self, step: Callable[[Tree], tuple[Tree, Result]], first: Tree, length: int
    ) -> tuple[Tree, Result]:
        state, results = first, []
        for _ in range(length):
            state, result = step(state)
            results.append(result)
        return state, jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *results)

    def over_members(self, for_member: Program, spread: Callable[[Program], Program]) -> Program:
        def in_turn(*members: PyTree) -> PyTree:
            count = len(jax.tree.leaves(members)[0])
            return _stack([for_member(*_member(members, index)) for index in range(count)])

        return in_turn

    def lowered(self, program: Program, options: Options, *inputs: PyTree) -> Callable[[], Program]:
        return lambda: program

    def warm_up(self, compile_for: Callable[[Tree], None], members: Tree) -> None:
        compile_for(_member(members, 0))

    def start(self, work: Callable[[], Result], driver: Executor) -> Callable[[], Result]:
        """Nothing happens until the result is asked for, so what the caller has to write is written first."""
        return work


_member = jax.jit(at)


@jax.jit
def _stack(members: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)
