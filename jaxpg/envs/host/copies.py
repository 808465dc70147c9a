"""Copies of one Gymnasium environment, stepped one after another."""

import reprlib
from collections.abc import Iterator, Sequence

import gymnasium
import numpy as np

from jaxpg.envs.host.pool import Entries, EnvFailure, EnvOrVector, Stepped, calling
from jaxpg.envs.host.recipes import Recipe
from jaxpg.envs.host.spawning import without_forks
from jaxpg.envs.host.values import ActionForm, Reader, info_columns, rows_of
from jaxpg.errors import NOT_THE_USERS
from jaxpg.types import Action, PyTree, Values


class Copies:
    """A `Pool` of what `make` gives. Each is built when it is first reset, or when its parameters need it."""

    def __init__(self, make: Recipe, reader: Reader, form: ActionForm, info: Sequence[str] | None) -> None:
        self._make, self._reader, self._form, self._info = make, reader, form, info
        self._envs: dict[int, gymnasium.Env] = {}
        self._varied: dict[int, Values] = {}
        self._later_seeds: dict[int, np.random.Generator] = {}
        """For one that is built again, and so loses its own random stream."""

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None, varied: Entries | None = None) -> Entries:
        return self._reader.from_each([first_observation(*each) for each in self._ready(rows, seeds, varied)])

    def step(self, rows: np.ndarray, actions: Action) -> Stepped:
        envs = [self._envs[row] for row in rows.tolist()]
        with calling("step"):
            results = [env.step(action) for env, action in zip(envs, self._form.each(actions), strict=True)]
        try:
            obs, reward, terminated, truncated, infos = zip(*results, strict=True)
        except (TypeError, ValueError) as error:
            raise EnvFailure(
                "the environment's step must return five values: an observation, the reward, "
                f"terminated, truncated and info{place_of_step(envs[0])}"
            ) from error
        scalars = reward_and_ends(envs[0], len(envs), reward, terminated, truncated)
        return Stepped(self._reader.from_each(obs), *scalars, info_columns(infos, self._info))

    def render(self) -> PyTree:
        env = self._envs[0]
        if "rgb_array" in getattr(env, "metadata", {}).get("render_modes", ()):
            env.unwrapped.render_mode = "rgb_array"
        return env.render()

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()

    def _ready(
        self, rows: np.ndarray, seeds: np.ndarray | None, varied: Entries | None
    ) -> Iterator[tuple[gymnasium.Env, int | None]]:
        """Each environment with its parameters, and the seed to reset it with."""
        for at, row in enumerate(rows.tolist()):
            seed, values = None if seeds is None else int(seeds[at]), rows_of(varied or {}, at)
            if values and seed is not None:
                self._later_seeds[row] = np.random.default_rng([seed, 1])
            if values and row in self._envs and not self._takes(row, values):
                self._envs.pop(row).close()
                seed = int(self._later_seeds[row].integers(2**30)) if seed is None else seed
            if row not in self._envs:
                self._add(row, seed, values)
            self._varied[row] = values
            yield self._envs[row], seed

    def _takes(self, row: int, values: Values) -> bool:
        """Give `values` to that environment, if it need not be built again for them."""
        before = self._varied[row]
        changed = {name: new for name, new in values.items() if not np.array_equal(new, before[name])}
        with calling("attribute"):
            return self._make.changes(self._envs[row], changed)

    @without_forks()
    def _add(self, row: int, seed: int | None, values: Values) -> None:
        with calling("constructor"):
            env = self._make(seed, values)
        if any(env.unwrapped is other.unwrapped for other in self._envs.values()):
            raise EnvFailure(
                "the environment's function gave the same object twice; build a new one each time"
            )
        self._envs[row] = env


def first_observation(env: EnvOrVector, seed: int | None) -> PyTree:
    return checked_reset(env, seed)[0]


def checked_reset(env: EnvOrVector, seed: int | None) -> tuple[PyTree, dict[str, object]]:
    with calling("reset"):
        result = env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise EnvFailure("the environment's reset must return two values: an observation, and info as a dict")
    return result


def reward_and_ends(env: EnvOrVector, size: int, *given: object) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rewards, `terminated` and `truncated` that `size` environments have `given`, as vectors."""

    def vector(name: str, values: PyTree, dtype: type) -> np.ndarray:
        try:
            each = [np.asarray(v).item() if hasattr(v, "shape") else v for v in values]
            return np.array([float(v) for v in each], dtype).reshape(size)
        except (TypeError, ValueError) as error:
            advice = "; add up its terms, and log them through info" * (name == "reward")
            raise EnvFailure(
                f"the environment's step must give one number as {name}{place_of_step(env)}, "
                f"not {reprlib.repr(next(iter(values)) if np.iterable(values) else values)}{advice}"
            ) from error

    reward, terminated, truncated = given
    ends = vector("terminated", terminated, bool), vector("truncated", truncated, bool)
    return vector("reward", reward, np.float64), *ends


def place_of_step(env: EnvOrVector) -> str:
    """The outermost `step` that the user wrote, as ` (file:line)`, or else the innermost."""
    while hasattr(env, "env") and _code_of_step(env).startswith(NOT_THE_USERS):
        env = env.env
    return f" ({_code_of_step(env)})"


def _code_of_step(env: EnvOrVector) -> str:
    code = getattr(env.step, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else f"<{type(env).__name__}>"
