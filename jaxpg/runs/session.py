"""A population on its devices: the compiled programs, and the state that they pass along."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxpg.backends.compiling import options_for
from jaxpg.backends.loops import Program
from jaxpg.config.numbers import PARAM_PREFIX, as_written
from jaxpg.config.results import Criterion, criterion_of, limited_results, prefix_of
from jaxpg.envs.host.task import NOT_RUNNING
from jaxpg.envs.overflow import unless_overflowed
from jaxpg.experience.faults import NONE, Fault
from jaxpg.learning.hyper import number, with_numbers
from jaxpg.process.hosts import to_host
from jaxpg.process.limits import usable_cores
from jaxpg.runs.ranking import Results
from jaxpg.store.arrays import Arrays, filled, named, without_key_types
from jaxpg.training.arenas import Overrides
from jaxpg.training.chunks import Report, RunState
from jaxpg.training.evaluation import FINAL, Trial
from jaxpg.training.policy import Origin, Policy
from jaxpg.training.population import Population
from jaxpg.types import PyTree, Tree

_POLICY = ("params", "obs_moments")
_EPISODES = "state.actors.envs.state"


class Session:
    """Building one compiles. Members start from their seeds, or as `saved`.

    A long step takes long to compile. So where training leaves a core idle, it starts at once, and the
    evaluations compile on that core.
    """

    def __init__(self, population: Population, saved: Arrays | None = None) -> None:
        started = time.perf_counter()
        self.population = population
        self._loops, self._vector = population.loops, population.trainer.vector
        seeds, self._hyper = population.seeds_and_settings()
        inputs = population.for_members((seeds, self._hyper))
        traced = population.init.trace(*inputs)
        self._shapes = population.placed_shapes(traced.out_info)
        pool = ThreadPoolExecutor(3)  # XLA compiles one program while Python traces the next
        advance = pool.submit(self._lowered_advance())
        if not saved:
            init = pool.submit(traced.lower().compile, options_for("init", population.tuning))
        evaluations = {place: self._lowered_evaluation(*place) for place in population.evaluations}
        if trains_meanwhile := self._vector.has_long_step and _leaves_a_core(population):
            advance.result()  # which has every core to itself
        self._evaluations = {place: pool.submit(each) for place, each in evaluations.items()}
        pool.shutdown(wait=not trains_meanwhile)
        self._advance = advance.result()
        if saved:
            self.restore(saved)
        else:
            self._state: RunState = jax.block_until_ready(init.result()(*inputs))
        self._loops.warm_up(population.trainer.compile, self._state.train)
        # On a GPU, a call whose loop has no fixed length holds its thread to the end.
        self._driver = ThreadPoolExecutor(1)
        self.compile_seconds = time.perf_counter() - started
        """How long the run has waited for its programs."""

    def advance(self, stops: Sequence[int], new_window: bool) -> Callable[[], jax.Array]:
        """Set the devices training up to the last of `stops`, and return at once.

        Leave the session alone until you have called the result, which waits and gives the packed report.
        """

        def run() -> jax.Array:
            inputs = self.population.advance_inputs(stops, new_window)
            self._state, packed = self._advance(self._state, *inputs)
            return packed.block_until_ready()

        return self._loops.start(run, self._driver)

    def report(self, packed: jax.Array) -> Report:
        """Fetch a chunk's report, in one transfer. The next chunk may be running."""
        return self.population.unpack_report(self._fetch(packed), self._shapes.window.sums)

    def progress(self) -> tuple[np.ndarray, Fault]:
        """Each member's steps and fault."""
        steps, fault = self._fetch((self._state.train.steps, self._state.train.fault))
        return steps.total(), fault

    @property
    def criterion(self) -> Criterion:
        """What the setting `best_by` ranks policies by."""
        config = self.population.config
        criterion = criterion_of(config.best_by, self.population.evaluated_names)
        return criterion._replace(limits=limited_results(config.cost_limits))

    def tasks(self) -> list[dict[str, float]]:
        """Each member's values of the environment's parameters that a callback may change."""
        names = [name for name in self.population.config.adjustable if name.startswith(PARAM_PREFIX)]
        numbers = self.numbers(names)
        return [{n: as_written(numbers[n][member]) for n in names} for member in range(self.population.size)]

    def play(
        self,
        trial: Trial,
        episodes: int,
        members: np.ndarray,
        leaders: Arrays | None = None,
        tasks: Sequence[Mapping[str, float]] = (),
        only: str | None = None,
    ) -> Results:
        """Play the first `episodes` of `trial`. Members whose flag in `members` is not set get NaN.

        The policies named `best` among `leaders`, and `tasks`, take the place of the members' own.
        It plays the task and all of `eval_tasks`, or `only` one of them.
        """
        train, place = self._state.train, self.population.for_members
        if leaders:
            shapes = _of_one_member({name: getattr(self._shapes.train, name) for name in _POLICY})
            train = train._replace(**place(filled("best", shapes, leaders)))
        if any(tasks):
            numbers = {name: np.array([task[name] for task in tasks], np.float32) for name in tasks[0]}
            train = train._replace(hyper=with_numbers(train.hyper, place(numbers)))
        state = self._state._replace(train=train)
        return {
            prefix_of(task) + name: values
            for number, arena in enumerate(self.population.arenas)
            for task, overrides in arena.variants.items()
            if only in (None, task)
            for name, values in self._play(number, overrides, state, trial, episodes, members).items()
        }

    def numbers(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Each member's value of those traced numbers."""
        return self._fetch({name: number(self._state.train.hyper, name) for name in names})

    def change(self, changes: Mapping[str, Sequence[float]]) -> None:
        """Set each member's numbers, except where `changes` has −∞."""
        if all(np.isneginf(values).all() for values in changes.values()):
            return
        train, old = self._state.train, self.numbers(changes)
        new = {n: np.where(np.isneginf(changes[n]), old[n], changes[n]).astype(np.float32) for n in changes}
        hyper = with_numbers(train.hyper, self.population.for_members(new))
        self._state = self._state._replace(train=train._replace(hyper=hyper))

    def copy_members(self, parents: Mapping[int, int]) -> None:
        """Give each of those members the whole state of its parent, on whichever device that is."""
        arrays, copies = self._whole_state(), np.isin(np.arange(self.population.size), list(parents))
        if not self._vector.saves_episodes:
            for episodes in arrays[_EPISODES][copies].tolist():
                self._vector.end_episodes(episodes)
        self.restore(self._without_episodes(with_copies(arrays, parents), copies))

    def policy_arrays(self, prefix: str) -> Arrays:
        return named(prefix, self._fetch({name: getattr(self._state.train, name) for name in _POLICY}))

    def policies(self) -> Callable[[int], Policy]:
        """Fetch the members' current policies. The result gives each by its number."""
        train, trainer, members = self._state.train, self.population.trainer, self.population.config.members()
        arrays = self._fetch((train.params, train.obs_moments, train.hyper.env_params or {}))

        def policy(member: int) -> Policy:
            params, moments, traced = jax.tree.map(lambda leaf: jax.numpy.array(leaf[member]), arrays)
            origin = Origin(trainer.config, members[member].seed, trainer.given.env, traced)
            return Policy.of(origin, trainer.vector, trainer.setup.agent, params, moments)

        return policy

    def arrays(self) -> Arrays:
        """The whole state, as a checkpoint holds it."""
        return self._without_episodes(self._whole_state(), True)

    def restore(self, arrays: Arrays) -> None:
        """Take the state from `arrays`. Of its numbers keep those that move: the budget may have grown."""
        shapes = _of_one_member(self._shapes)
        # No episode waits in a state that is from a loop of the user's own, or of an earlier format.
        none_wait = named("state.unreported", jax.tree.map(self._zeros, shapes.train.unreported))
        train = filled("state", shapes.train, none_wait | named("state.hyper", self._hyper) | arrays)
        moved = list(self.population.config.moving_numbers)
        if self.population.config.schedule == "adaptive":
            moved.append("learning_rate")
        train = train._replace(hyper=with_numbers(self._hyper, {n: number(train.hyper, n) for n in moved}))
        # A metric that the checkpoint lacks is missing from the row that it had begun.
        iterations = arrays.get("window.iterations", np.zeros(self.population.size, np.int32))
        unknown = np.where(iterations > 0, np.nan, 0).astype(np.float32)
        sums = named("window.sums", dict.fromkeys(shapes.window.sums, unknown))
        window = filled("window", shapes.window, sums | arrays | {"window.iterations": iterations})
        self._state = self.population.place(RunState(train, window))

    def close(self) -> None:
        self._driver.shutdown(wait=False)
        self.population.close()

    def _lowered_advance(self) -> Callable[[], Program]:
        population = self.population
        options = options_for("advance", population.tuning, self._vector.has_long_step)
        inputs = population.advance_inputs([0], False)
        return self._loops.lowered(population.advance, options, self._shapes, *inputs)

    def _lowered_evaluation(self, arena: int, width: int) -> Callable[[], Program]:
        vector, variants = self.population.arenas[arena]
        inputs = self.population.evaluate_inputs(FINAL, 0, 0, next(iter(variants.values())))
        options = options_for("evaluate", self.population.tuning)
        return vector.loops.lowered(self.population.evaluations[arena, width], options, self._shapes, *inputs)

    def _evaluation(self, arena: int, width: int) -> Program:
        started, program = time.perf_counter(), self._evaluations[arena, width].result()
        self.compile_seconds += time.perf_counter() - started
        return program

    def _play(
        self,
        arena: int,
        overrides: Overrides,
        state: RunState,
        trial: Trial,
        episodes: int,
        members: np.ndarray,
    ) -> Results:
        """By the narrowest of the compiled programs that takes the fewest calls."""
        width = min(self.population.widths[arena], key=lambda width: (math.ceil(episodes / width), width))
        inputs = (
            self.population.evaluate_inputs(trial, first, episodes * members, overrides)
            for first in range(0, episodes, width)
        )
        calls = [self._fetch(self._evaluation(arena, width)(state, *each)) for each in inputs]
        results = jax.tree.map(lambda *parts: np.concatenate(parts, 1, dtype=np.float64), *calls)
        wanted = {
            name: np.where(members[:, None], all_[:, :episodes], np.nan) for name, all_ in results.items()
        }
        return unless_overflowed(wanted)

    def _whole_state(self) -> Arrays:
        state = self._fetch(without_key_types(self._state))
        return named("state", state.train) | named("window", state.window)

    def _without_episodes(self, arrays: Arrays, members: ArrayLike) -> Arrays:
        """Episodes that the state does not hold can be neither saved nor copied, so `members` begin anew."""
        if self._vector.saves_episodes:
            return arrays
        return arrays | {_EPISODES: np.where(members, np.uint32(NOT_RUNNING), arrays[_EPISODES])}

    def _zeros(self, like: jax.ShapeDtypeStruct) -> np.ndarray:
        return np.zeros((self.population.size, *like.shape), like.dtype)

    def _fetch(self, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[: self.population.size], to_host(tree))


def _leaves_a_core(population: Population) -> bool:
    is_one_cpu = jax.default_backend() == "cpu" and jax.process_count() == 1
    return is_one_cpu and population.layout.devices < usable_cores()


def _of_one_member(shapes: Tree) -> Tree:
    return jax.tree.map(lambda like: jax.ShapeDtypeStruct(like.shape[1:], like.dtype), shapes)


def with_copies(arrays: Arrays, parents: Mapping[int, int]) -> Arrays:
    """Give each listed member its parent's arrays. One that has not failed keeps its count of steps."""
    sound = arrays["state.fault.kind"] == NONE
    sources = [parents.get(member, member) for member in range(len(sound))]
    copied = {name: array[sources] for name, array in arrays.items()}
    for name in ("state.steps.high", "state.steps.low"):
        copied[name] = np.where(sound, arrays[name], copied[name])
    return copied
