"""Every group of settings together, what follows from them, and their help in words."""

import math
import re
import textwrap
from collections.abc import Callable

from jaxpg.algorithms.settings import DEFAULTS, AlgorithmSettings
from jaxpg.config import numbers
from jaxpg.config.runs import PopulationSettings, RecordSettings, RunSettings
from jaxpg.envs.settings import TaskSettings
from jaxpg.experience.settings import MONTE_CARLO_ESTIMATORS, ExperienceSettings
from jaxpg.kinds import Choice, numbers_of
from jaxpg.learning.settings import LearningSettings
from jaxpg.networks.settings import WITHOUT_CRITIC, NetworkSettings


class Fields(
    TaskSettings,
    AlgorithmSettings,
    RunSettings,
    ExperienceSettings,
    LearningSettings,
    NetworkSettings,
    PopulationSettings,
    RecordSettings,
):
    """The attributes of `Config`."""

    def members(self) -> list[numbers.Member]:
        """The population: each combination of swept settings in turn, with every seed."""
        points = numbers.sweep_points(self.sweep, self.sweep_draws, self.sweep_seed)
        return [numbers.Member(self.seed + i, point) for point in points for i in range(self.num_seeds)]

    def traced_env_params(self) -> dict[str, tuple[float, ...]]:
        """The environment's parameters among `varied_numbers`, each with the values listed for it."""
        listed: dict[str, tuple[float, ...]] = dict.fromkeys(self.adjustable, ())
        listed |= {name: numbers_of(values) for name, values in (self.sweep | self.schedules).items()}
        prefix = numbers.PARAM_PREFIX
        return {name: listed[prefix + name] for name in numbers.under(prefix, listed)}

    @property
    def moving_numbers(self) -> tuple[str, ...]:
        """The numbers that a schedule, a callback or population-based training changes during the run."""
        bred = self.sweep if self.pbt_every else ()
        return tuple(dict.fromkeys((*self.schedules, *self.adjustable, *bred)))

    @property
    def varied_numbers(self) -> tuple[str, ...]:
        """The numbers that move, or differ between members."""
        return tuple(dict.fromkeys((*self.sweep, *self.moving_numbers)))

    @property
    def evaluates_periodically(self) -> bool:
        return bool(self.eval_every or self.pbt_every)

    @property
    def num_members(self) -> int:
        """How many agents the run trains."""
        return numbers.count_points(self.sweep, self.sweep_draws) * self.num_seeds

    @property
    def budget(self) -> int:
        """`total_steps`, rounded up to whole iterations where their size is fixed."""
        left_over = 0 if self.whole_episodes else -self.total_steps % self.batch_size
        return self.total_steps + left_over

    @property
    def whole_episodes(self) -> bool:
        return self.estimator in MONTE_CARLO_ESTIMATORS or self.importance_weight == "trajectory"

    @property
    def has_critic(self) -> bool:
        return self.estimator not in WITHOUT_CRITIC

    @property
    def steps_per_sequence(self) -> int:
        if isinstance(self.sequence_length, int):
            return self.sequence_length
        return self.rollout_length if self.whole_episodes or self.memory != "none" else 1

    @property
    def sequences_per_minibatch(self) -> int:
        return self.steps_per_minibatch // self.steps_per_sequence

    @property
    def env_blocks(self) -> int:
        """The most blocks of environments that can each give an equal share of every minibatch."""
        return math.gcd(self.num_envs, self.sequences_per_minibatch)


SETTINGS = Fields.declared


def describe_settings() -> str:
    """Every setting with its default in Python's notation, its meaning, and its choices."""
    lines = ["Args:"]
    for name, setting in SETTINGS.items():
        entry = f"{name} [{default_text(name, repr) or None}]: {plain_help(name)}."
        if isinstance(setting.kind, Choice):
            entry += f" One of {', '.join(setting.kind.options)}."
        if setting.traced:
            entry += " Can be swept."
        lines += textwrap.wrap(
            entry, 100, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
        )
    return "\n".join(lines)


def plain_help(name: str) -> str:
    """A setting's meaning, without the manual's links and backticks."""
    return re.sub(r"\[(.*?)\]\(.*?\)", r"\1", SETTINGS[name].help).replace("`", "")


def _as_flag(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return " ".join(map(str, value)) if isinstance(value, tuple | dict) else str(value)


def default_text(name: str, spell: Callable[[object], str] = _as_flag) -> str:
    """A setting's default, by algorithm where they differ. `spell` writes each value."""
    by_value: dict[str, list[str]] = {}
    for algo, defaults in DEFAULTS.items():
        if (value := defaults.get(name, SETTINGS[name].default)) is not None:
            by_value.setdefault(spell(value), []).append(algo)
    return "; ".join(
        value if len(algos) == len(DEFAULTS) else f"{', '.join(algos)}: {value}"
        for value, algos in by_value.items()
    )
