"""Many members in one compiled program, spread over devices. A single run is a population of one."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.typing import ArrayLike

from jaxpg.algorithms.learner import check_split, is_per_env
from jaxpg.backends.loops import Program
from jaxpg.backends.packing import Packed, Packing
from jaxpg.envs.player import Deal
from jaxpg.experience.faults import Fault
from jaxpg.learning.hyper import Hyper, with_numbers
from jaxpg.math.counter import StepCount
from jaxpg.math.shards import UNSHARDED, Shards
from jaxpg.math.trees import at, merged
from jaxpg.training.acting import Opponents, opponents_in
from jaxpg.training.arenas import Arena, Overrides
from jaxpg.training.chunks import MOST_STOPS, Report, RunState, Window, train_chunk
from jaxpg.training.evaluation import Contestant, Evaluator, Trial
from jaxpg.training.layout import Layout
from jaxpg.training.policy import Policy
from jaxpg.training.schedules import scheduled
from jaxpg.training.state import TrainState
from jaxpg.training.trainer import Trainer
from jaxpg.training.unreported import Unreported
from jaxpg.types import PyTree

_AXIS = "devices"


class Population:
    """The compiled programs of a run: `init`, `advance` and `evaluations`. States have members first.

    Each device takes its members a group at a time, under `vmap` within a group. Members are
    padded to fill the groups, with copies that are never asked to take a step.
    """

    def __init__(
        self,
        trainer: Trainer,
        layout: Layout,
        fitting_episodes: int = 0,
        rivals: Mapping[str, Policy] | None = None,
    ) -> None:
        """A device has memory to play `fitting_episodes` at once for each member of a group.

        `rivals` has the policies of the runs among a game's `eval_opponents`.
        """
        self.config, self.layout = trainer.config.replace(**layout._asdict()), layout
        self.size, self.tuning = trainer.config.num_members, trainer.setup.tuning
        places = layout.member_devices * layout.group_size
        self._padded = _rounded_up(self.size, places)
        processes = range(jax.process_count())
        devices = [jax.local_devices(process)[: layout.devices // len(processes)] for process in processes]
        self.mesh = Mesh(np.array(devices).ravel(), (_AXIS,))
        split_envs = layout.shard == "envs" and layout.devices > 1
        self.trainer = trainer.sharded(Shards(_AXIS, layout.devices) if split_envs else UNSHARDED)
        self.loops, vector, shards = trainer.vector.loops, trainer.vector, self.trainer.setup.shards.size
        periodic, final = self.config.periodic_episodes, self.config.eval_episodes
        # On a CPU, a second program would take longer to compile than a few calls of the first.
        final = min(final, max(periodic, fitting_episodes * shards)) if self.tuning.few_launches else periodic
        self.widths = [
            {
                arena.vector.episodes_at_once(_rounded_up(episodes, shards), self.config.num_envs)
                for episodes in (periodic if self.config.evaluates_periodically else final, final)
            }
            for arena in trainer.arenas
        ]
        """For each arena, how many episodes each of its programs plays at once."""
        opponents = Opponents(opponents_in(self.config, vector), rivals or {})
        self.arenas, self.evaluated_names, self.close = trainer.arenas, trainer.evaluated_names, trainer.close

        member, env = (P(), P(None, _AXIS)) if split_envs else (P(_AXIS), P(_AXIS))
        specs: Any = dict.fromkeys(TrainState._fields, member) | {"actors": env, "running_return": env}
        if split_envs:
            whole = trainer.shapes[1]
            check_split(whole, trainer.sharded(Shards(None, shards)).shapes[1], shards)
            specs["algorithm"] = jax.tree.map(
                lambda part: env if is_per_env(part) else member, whole, is_leaf=is_per_env
            )
        self._specs = RunState(TrainState(**specs), member)  # type: ignore[arg-type]
        self._member_spec, self._env_spec = member, env
        self.init = self._spread("init", self._init, (member, member), self._specs)
        self.advance = self.loops.over_members(
            functools.partial(train_chunk, self.trainer),
            lambda each: self._spread(
                "advance", each, (self._specs, member, member), (self._specs, member), donated=(0,)
            ),
        )
        self.evaluations = {
            (number, width): self._evaluation(arena, opponents, width)
            for number, arena in enumerate(self.arenas)
            for width in self.widths[number]
        }
        """By the number of their arena, and their width."""

    def seeds_and_settings(self) -> tuple[np.ndarray, Hyper]:
        """What `init` takes, once `for_members` has placed it."""
        members = self.config.members()
        hypers = [with_numbers(self.trainer.hyper, member.settings) for member in members]
        seeds = np.array([member.seed for member in members], np.uint32)
        return seeds, jax.tree.map(lambda *values: np.array(values, np.float32), *hypers)

    def advance_inputs(self, stops: Sequence[int], new_window: bool) -> tuple[StepCount, Array]:
        """To train every member up to each of `stops` in turn, after emptying the window if asked."""
        padded = np.pad(stops, (0, MOST_STOPS - len(stops)), "edge")
        targets = np.where(np.arange(self._padded)[:, None] < self.size, padded, 0)
        return self.for_members((StepCount.of(targets), np.full(self._padded, new_window)))

    def unpack_report(self, words: np.ndarray, metric_names: Iterable[str]) -> Report:
        """From what `advance` gave, on the host."""
        return _report_packing(frozenset(metric_names)).unpack(Packed(words, []))

    def evaluate_inputs(
        self, trial: Trial, first_episode: int, episodes: ArrayLike, overrides: Overrides
    ) -> PyTree:
        """The inputs that play `trial` from `first_episode` on, up to each member's `episodes`."""
        numbers = jax.tree.map(
            lambda n: np.broadcast_to(np.int32(n), self.size), (trial, first_episode, episodes)
        )
        alike = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (self.size, *leaf.shape)), overrides)
        return self.for_members((*numbers, alike))

    def place(self, state: RunState) -> RunState:
        """A state of `size` members, from the host onto the devices."""
        return jax.tree.map(self._put, self._specs, state)

    def placed_shapes(self, shapes: RunState) -> RunState:
        """The shapes of a state, marked with where on the devices it lives."""

        def mark(spec: P, part: PyTree) -> PyTree:
            return jax.tree.map(
                lambda like: jax.ShapeDtypeStruct(
                    like.shape, like.dtype, sharding=self._sharding(spec, like)
                ),
                part,
            )

        return jax.tree.map(mark, self._specs, shapes)

    def for_members(self, tree: PyTree) -> PyTree:
        return self._put(self._member_spec, tree)

    def _sharding(self, spec: P, like: jax.ShapeDtypeStruct | np.ndarray) -> NamedSharding:
        """XLA gives an array of no elements back as replicated, whatever it was asked."""
        return NamedSharding(self.mesh, spec if like.size else P())

    def _put(self, spec: P, tree: PyTree) -> PyTree:
        def put(leaf: np.ndarray) -> Array:
            padded = leaf[np.minimum(np.arange(self._padded), len(leaf) - 1)]
            return jax.make_array_from_callback(padded.shape, self._sharding(spec, leaf), padded.__getitem__)

        return jax.tree.map(put, tree)

    def _spread(
        self, name: str, for_member: Program, in_specs: PyTree, out_specs: PyTree, donated: Sequence[int] = ()
    ) -> Program:
        """`for_member` on every device, as a program that a profile calls `jit_` and its `name`."""
        group = self.layout.group_size

        def on_device(*members: PyTree) -> PyTree:
            if self._padded == self.layout.member_devices:  # a loop of one would only copy the state
                return at(for_member(*at(members, 0)), None)
            if group == 1:
                return lax.map(lambda member: for_member(*member), members)
            # The batch_size of `lax.map` fails on an array of no elements, and MJX's states have many.
            groups = jax.tree.map(
                lambda leaf: leaf.reshape(len(leaf) // group, group, *leaf.shape[1:]), members
            )
            return merged(lax.map(lambda group: jax.vmap(for_member)(*group), groups))

        # Most environments do not trace under the check that values vary as their types say.
        sharded = jax.shard_map(
            on_device, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )
        sharded.__name__ = name
        return jax.jit(sharded, donate_argnums=donated)

    def _init(self, seed: Array, hyper: Hyper) -> RunState:
        train = self.trainer.init(jax.random.key(seed), hyper)
        if not self.config.whole_episodes:
            train = train._replace(unreported=Unreported.empty(self.trainer.vector.info_names))
        return RunState(train, Window.empty(self.trainer.metric_names(train)))

    def _evaluation(self, arena: Arena[str], opponents: Opponents, width: int) -> Program:
        """The program that plays `width` episodes of each member at once."""
        agent, sample = self.trainer.setup.agent, self.config.eval_sample
        evaluator = Evaluator(agent, arena.vector, sample, self.tuning, opponents)
        loops = arena.vector.loops
        shards = self.trainer.setup.shards if loops.are_compiled else UNSHARDED

        @functools.partial(jax.jit, inline=True)
        def deal(root_key: Array, hyper: Hyper, trial: Trial, first_episode: Array, episodes: Array) -> Deal:
            numbers = first_episode + shards.indices(width)
            # Where the schedules end, so that every evaluation plays the same task.
            env_params = scheduled(hyper, self.config.schedules, 1).env_params
            return Deal(trial.key(root_key), numbers, numbers < episodes, env_params)

        def evaluate(
            state: RunState, trial: Trial, first_episode: Array, episodes: Array, overrides: Overrides
        ) -> dict[str, Array]:
            train = state.train
            contestant = Contestant(train.params, train.obs_moments, train.pool, jnp.asarray(trial.at_random))
            dealt = deal(train.key, train.hyper, trial, first_episode, episodes)
            return evaluator.play(contestant, arena.deal(dealt, overrides))

        specs = self._specs, *[self._member_spec] * 4
        return loops.over_members(
            evaluate, lambda each: self._spread("evaluate", each, specs, self._env_spec)
        )


@functools.cache
def _report_packing(metric_names: frozenset[str]) -> Packing:
    def example() -> Report:
        steps = StepCount.of(np.zeros(MOST_STOPS, int))
        windows = Window.empty(metric_names, (MOST_STOPS,))
        return Report(Fault(jnp.int32(0), StepCount.of(0)), steps, windows)

    return Packing(jax.eval_shape(example))


def _rounded_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple
