"""Gymnasium's environments and vector environments, and EnvPool's, as a `HostEnvironment`."""

import contextlib
import copy
import functools
import multiprocessing
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from jaxpg.envs.host.copies import Copies, first_observation
from jaxpg.envs.host.effects import refuse_if_worked_from, refuse_without_effect
from jaxpg.envs.host.environment import HostEnvironment, NoWorkers, asked_limit, random_steps, repeats
from jaxpg.envs.host.limits import Declared, check_wrappers, declared_limit, is_ale
from jaxpg.envs.host.parcels import Parcel, Template, refers_to
from jaxpg.envs.host.pool import EnvFailure, Pool, calling, layers_of, refusing_failures
from jaxpg.envs.host.recipes import Recipe
from jaxpg.envs.host.spawning import without_forks
from jaxpg.envs.host.values import Reader, rows_of
from jaxpg.envs.host.vectors import EnvPool, Lockstep, autoreset_mode
from jaxpg.envs.host.workers import Workers
from jaxpg.envs.params import LIMIT, check_names, checked_params
from jaxpg.errors import InputError, describe
from jaxpg.types import Value, Values

COMPARED_STEPS, _PATIENCE_SECONDS = 32, 2

_LIMIT_ONLY_CUTS = tuple(
    f"envpool.{family}." for family in ("atari", "box2d", "classic_control", "mujoco", "toy_text")
)
"""EnvPool's families whose rules do not read the time limit, as a reward for speed would."""
_ADVICE = "give a function that builds it, such as env=lambda: gymnasium.make(...)"


class Single(HostEnvironment):
    """Copies of `env` from `make`, or from `make_to_draw` for a replay.

    Attributes:
        original: The user's own object, where they gave one and no parameter changes it.
    """

    takes_workers = workers_are_processes = True
    original: gymnasium.Env | None = None

    def __init__(
        self,
        label: str,
        env: gymnasium.Env,
        make: Callable[[], gymnasium.Env],
        params: Values,
        make_to_draw: Callable[[], gymnasium.Env] | None = None,
    ) -> None:
        self.label, self.make, self._workers_agree = label, Recipe(make), False
        self._make_to_draw = make_to_draw or make
        fixed = {name: value for name, value in params.items() if name != LIMIT}
        with contextlib.ExitStack() as afterwards:
            if fixed:
                self.make = self.make.with_fixed(self._checked(fixed))
                env = afterwards.enter_context(contextlib.closing(self.make(0)))
            self._read_spaces(env)
            self.draws_with_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
            limit = {name: params[name] for name in params.keys() - fixed.keys()}
            self._own_limit = self._declared_limit(env)
            self._try_out(self._copies(Recipe(lambda: env), ())(), self._own_limit, limit)
        for name, value in self.make.fixed.items():
            refuse_if_worked_from(self, name)
            refuse_without_effect(self, name, [value], {})

    @classmethod
    def of_built(cls, label: str, env: gymnasium.Env, params: Values) -> Self:
        """Copies of the user's own `env`."""
        template = template_of(env, label, cls._some_steps)
        with contextlib.closing(template(0)) as first:
            single = cls(label, first, template, params)
        single.original = None if single.make.fixed else env
        return single

    @property
    def params(self) -> Values:  # type: ignore[override]
        return self._defaults() | self.make.fixed | {LIMIT: self.time_limit}

    def check_varied(self, listed: Mapping[str, Sequence[Value]]) -> None:
        if LIMIT in listed:
            raise InputError(f"{LIMIT} cannot vary: the time limit sizes buffers")
        each = {}
        for name, values in listed.items():
            check_names(self.params, [name])
            refuse_if_worked_from(self, name)
            if isinstance(default := self.params[name], str) or np.asarray(default).dtype == bool:
                raise InputError(f"environment parameter {name} is {default!r}; only numbers can vary")
            each[name] = [self._checked({name: value})[name] for value in sorted(set(values))]
            for value in each[name]:
                self._refuse_other_shapes(name, value)
        largest = {name: values[-1] for name, values in each.items() if values}
        for name, values in each.items():
            refuse_without_effect(self, name, values, largest)

    def variant(self, values: Values) -> Pool:
        """A pool in this process, of environments with these parameters."""
        return self._copies(self.make.with_fixed(values), ())()

    def _read_spaces(self, env: gymnasium.Env) -> None:
        check_wrappers(self.label, env)
        super().__init__(self.label, env, Reader(env.observation_space, first_observation(env, 0)))

    def _declared_limit(self, env: gymnasium.Env) -> Declared:
        return declared_limit(env)

    @staticmethod
    def _some_steps(env: gymnasium.Env) -> list[object]:
        """What `env` itself gives, without its wrappers, in one short play that is always the same."""
        env = env.unwrapped
        space = copy.deepcopy(env.action_space)
        space.seed(0)
        seen = [copy.deepcopy(first_observation(env, 0))]
        for _ in range(COMPARED_STEPS):
            obs, reward, terminated, truncated, _ = env.step(space.sample())
            seen += [copy.deepcopy(obs), float(reward)]
            if terminated or truncated:
                break
        return seen

    def _copies(self, make: Recipe, info: Sequence[str] | None) -> Callable[[], Copies]:
        return functools.partial(Copies, make, self.reader, self.action_form, info)

    def _defaults(self) -> dict[str, Value]:
        return {name: parameter.default for name, parameter in self.make.parameters.items()}

    def _checked(self, values: Values) -> dict[str, Value]:
        """`values` like their defaults, and in NumPy's arrays, since a worker has no JAX."""
        checked = checked_params(self._defaults() | {LIMIT: 1}, values)
        return {name: np.asarray(new) if hasattr(new, "shape") else new for name, new in checked.items()}

    def _refuse_other_shapes(self, name: str, value: Value) -> None:
        """A run has one time limit and one space of each kind. Only the policy's bounds may be the wider."""
        variant, where = copy.copy(self), f"with {name} = {value}"
        with (
            refusing_failures(f"{self.label} {where}"),
            calling("constructor"),
            contextlib.closing(self.make(0, {name: value})) as env,
        ):
            variant._read_spaces(env)
            own_limit = self._declared_limit(env)
        if own_limit != self._own_limit:
            raise InputError(f"{name} sets the time limit of {self.label}, so it cannot vary")
        if not self.action_space.covers(variant.action_space):
            raise InputError(
                f"{where} the actions are {variant.action_space}, but the policy's are "
                f"{self.action_space}; also give env_params the {name} whose bounds are widest"
            )
        if variant._layout() != self._layout():
            raise InputError(
                f"{where} {self.label} has other agents or observations of another shape; it cannot vary"
            )

    def _layout(self) -> object:
        return self.reader.leaves, self.obs_categories, self.obs_starts

    def pool(self, size: int, info: Sequence[str] | None = (), workers: int = 1, draws: bool = False) -> Pool:
        copies = self._copies(Recipe(self._make_to_draw, self.make.fixed) if draws else self.make, info)
        if min(workers, size) == 1:
            return copies()
        if multiprocessing.current_process().daemon:
            raise NoWorkers("this is a daemonic process, which may not start others")
        try:
            parcel = Parcel(copies)
        except Exception as error:
            raise NoWorkers(f"{self.label} cannot be sent to another process ({describe(error)})") from error
        with contextlib.ExitStack() as unless_sound:
            pool = unless_sound.enter_context(contextlib.closing(Workers(copies, parcel, min(workers, size))))
            if not self._workers_agree:
                self._compare(pool)
            unless_sound.pop_all()
        return pool

    def _compare(self, workers: Workers) -> None:
        """A parcel holds the user's code, but not a change that they have made to a library's."""
        here, has_ended, deadline = [], False, time.monotonic() + _PATIENCE_SECONDS
        for obs, moved in self.random_play(2):  # to an end in the worker's share, where a reward often comes
            here.append((obs, moved))
            has_ended |= moved.terminated[1] or moved.truncated[1]
            if len(here) >= COMPARED_STEPS and (has_ended or time.monotonic() > deadline):
                break
        try:
            agree = repeats(here, random_steps(self.action_space, workers, 2, self.limits.cut))
        except EnvFailure as error:
            raise NoWorkers(f"{self.label} fails in another process: {error}") from error
        # One that does not repeat itself here tells nothing by differing there.
        if not agree and repeats(here, self.random_play(2)):
            raise NoWorkers(
                f"{self.label} plays differently in another process; "
                "make any change to a library inside the function that builds it"
            )
        workers.forget()
        self._workers_agree = True


class Vector(HostEnvironment):
    """The Gymnasium vector environment `env`, and others from `make` if there is such a function."""

    in_lockstep = True

    def __init__(
        self, label: str, env: VectorEnv, make: Callable[[], VectorEnv] | None, params: Values
    ) -> None:
        check_wrappers(label, env)
        self.num_envs, self.is_one_object, self._env, self.make = env.num_envs, make is None, env, make
        self.resets_in_next_step = autoreset_mode(env) == AutoresetMode.NEXT_STEP
        example = next(iterate(env.observation_space, first_observation(env, 0)))
        super().__init__(label, env, Reader(env.single_observation_space, example))
        self._try_out(Lockstep(env, self.reader, (), owned=False), declared_limit(env), params)

    @without_forks()
    def pool(self, size: int, info: Sequence[str] | None = (), workers: int = 1, draws: bool = False) -> Pool:
        return Lockstep(self.make() if self.make else self._env, self.reader, info, not self.is_one_object)


class Pooled(HostEnvironment):
    """EnvPool's `env`. `make` builds others, from the keywords of `envpool.make`."""

    takes_workers = True

    def __init__(self, label: str, env: Any, make: Callable[..., VectorEnv], params: Values) -> None:
        if env.config["max_num_players"] > 1:
            raise InputError(f"{label} has several players, and EnvPool's tasks are trained as one agent")
        if env.is_async:
            raise InputError(f"{label} steps asynchronously; leave out batch_size")
        super().__init__(label, env, Reader(env.observation_space, rows_of(env.reset()[0], 0)))
        limit = asked_limit(label, params) or env.config["max_episode_steps"]
        has_limit = limit < np.iinfo(np.int32).max
        # EnvPool calls every end at its limit a truncation. With a step to spare, jaxpg makes that cut.
        modules = [kind.__module__ for kind in type(env).__mro__]
        spare = has_limit and any(module.startswith(_LIMIT_ONLY_CUTS) for module in modules)
        self._make = functools.partial(make, max_episode_steps=limit + spare)
        self._try_out(self.pool(1), Declared(limit, True) if has_limit else Declared(), params)

    def pool(self, size: int, info: Sequence[str] | None = (), workers: int = 1, draws: bool = False) -> Pool:
        options = {"num_envs": size, "num_threads": workers} | ({"render_mode": "rgb_array"} if draws else {})
        return EnvPool(lambda seed: self._make(seed=seed, **options), self.reader, self.action_form, info)


def adapt(env: Any, make: Callable[[], Any] | None, params: Values, label: str) -> HostEnvironment:
    """`env` as the user gave it, or as the function `make` has just built it."""
    with contextlib.ExitStack() as afterwards:
        if make is not None:
            afterwards.callback(env.close)
        if hasattr(env.unwrapped, "all_env_ids"):
            return _pooled_object(env, params, label)
        if isinstance(env, VectorEnv):
            if is_ale(env) and (unclipped := _ale_with_scores(env, label)):
                env, make = unclipped(), unclipped
                afterwards.callback(env.close)
            return Vector(label, env, make, params)
        return Single.of_built(label, env, params) if make is None else Single(label, env, make, params)


def _ale_with_scores(env: VectorEnv, label: str) -> Callable[[], VectorEnv] | None:
    """It clips rewards unless told otherwise, and keeps its options only in the spec of `make_vec`."""
    if env.spec and "reward_clipping" in env.spec.kwargs:
        return None
    if env.spec is None or env is not env.unwrapped:
        raise InputError(
            f"{label} may clip its rewards, and its returns would then not be the game's score; build it "
            "with gymnasium.make_vec(..., reward_clipping=False), and set clip_reward for learning"
        )
    return functools.partial(gymnasium.make_vec, env.spec.id, **env.spec.kwargs, reward_clipping=False)


def _pooled_object(env: Any, params: Values, label: str) -> Pooled:
    """EnvPool takes a seed only when it is built, so each pool is built anew, with the settings of `env`."""
    if env is not env.unwrapped:
        raise InputError(
            f"no seed reaches EnvPool through the wrappers of {label}; give the pool without them"
        )

    def make(num_envs: int, num_threads: int, render_mode: str | None = None, **changes: int) -> VectorEnv:
        config = env.spec.config._replace(num_envs=num_envs, batch_size=num_envs, env_seed=[], **changes)
        pool = type(env)(type(env.spec)(config))
        vars(pool).update({name: value for name, value in vars(env).items() if name.startswith("_render")})
        return pool

    pooled = Pooled(label, env, make, params)
    pooled.num_envs, pooled.takes_workers = env.num_envs, False
    return pooled


def template_of(env: gymnasium.Env, label: str, some_steps: Callable[[gymnasium.Env], object]) -> Template:
    """Refuses an `env` whose copy would not give the same `some_steps`."""
    try:
        template = Template(env)
        first = template()
    except Exception as error:
        raise InputError(f"cannot copy {label} ({describe(error)}); {_ADVICE}") from error
    with contextlib.closing(first):
        for kind in {kind for kind in template.shared if isinstance(kind, type)}:
            if refers_to(kind, layers_of(env)):
                raise InputError(
                    f"the code of {kind.__name__} refers to {label} itself, and not to its copies; {_ADVICE}"
                )
        # MuJoCo's and Box2D's are copied by calling their constructors again, which loses any later change.
        if isinstance(env.unwrapped, gymnasium.utils.EzPickle) and not data_equivalence(
            some_steps(env), some_steps(first), exact=True
        ):
            raise InputError(f"{label} was changed after it was built, and a copy would not be; {_ADVICE}")
    return template
