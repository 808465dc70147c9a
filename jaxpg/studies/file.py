"""A study file: from its environments and variants to the settings of each pair."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxpg.algorithms.settings import DEFAULTS, OPTIONS
from jaxpg.config.checks import check_budget
from jaxpg.config.fields import SETTINGS
from jaxpg.config.files import read_toml
from jaxpg.config.settings import IF_DECLARED, Config, checked_settings, with_absolute_paths
from jaxpg.errors import InputError, unknown, unknown_setting
from jaxpg.store.layering import layered, overlaid
from jaxpg.store.output import is_stored
from jaxpg.store.trust import check_others_trusted, check_trusted
from jaxpg.types import Value, Values

Settings = dict[str, Value]


class Pair(NamedTuple):
    """One variant on one environment, by the names that the study gives them."""

    env: str
    variant: str

    def __str__(self) -> str:
        return f"{self.variant} on {self.env}"


class Choices(NamedTuple):
    """What the file chose for a pair: the settings that it `named`, and its `preset`, if that is known."""

    named: frozenset[str] = frozenset(SETTINGS)
    preset: str | bool | None = True


class Request(NamedTuple):
    """What the file asks of one pair. `config` has all its settings, with today's presets and defaults."""

    config: Config
    choices: Choices = Choices()


def read_study(path: Path) -> dict[Pair, Request]:
    """The settings of every pair in a study file, in its order."""
    content = read_toml(path)
    with located(str(path)):
        return expand(content, received=any(map(is_stored, path.resolve().parents)))


def expand(content: Values, received: bool = False) -> dict[Pair, Request]:
    """As `read_study`, from its content. A `received` one lies in a study's or a run's folder."""
    shared = _settings(content, ("envs", "variants"))
    _refuse_env(shared)
    envs = _envs(content.get("envs"))
    variants = _variants(content.get("variants"), list(envs))
    requests: dict[Pair, Request] = {}
    for env, of_env in envs.items():
        users = {name: by_env[env] for name, by_env in variants.items() if env in by_env}
        if not users:
            raise InputError(f"no variant trains on {env}; add it to a variant's only, or leave it out")
        on_env, common = {}, overlaid(shared, {"env": env} | of_env)
        for name, own in users.items():
            with located(str(pair := Pair(env, name))):
                if received:
                    _check_trusted(overlaid(common, own))
                on_env[pair] = _request(common, own)
        with located(f"[envs.{env}]"):
            _check_used(of_env, [request.config for request in on_env.values()])
        requests |= _with_one_budget(on_env)
    _check_used(shared, [request.config for request in requests.values()])
    return requests


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Say where in the study a mistake is."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def _envs(listed: object) -> dict[str, Settings]:
    if isinstance(listed, list | tuple):
        listed = {name: {} for name in _names("envs", listed)}
    if not (listed and isinstance(listed, Mapping)):
        raise InputError('a study needs environments, such as envs = ["CartPole-v1"], above its first table')
    envs = {}
    for name in _names("envs", list(listed)):
        with located(f"[envs.{name}]"):
            envs[name] = _settings(listed[name])
    return envs


def _variants(tables: object, envs: list[str]) -> dict[str, dict[str, Settings]]:
    """Each variant's own settings, for each environment that it trains on."""
    if not (tables and isinstance(tables, Mapping)):
        raise InputError("a study needs a table for each variant, such as [variants.PPO], which may be empty")
    variants = {}
    for name in _names("variants", list(tables)):
        with located(f"[variants.{name}]"):
            settings = _settings(table := tables[name], ("envs", "only"))
            _refuse_env(settings)
            only, changes = _names("only", table.get("only", envs)), table.get("envs", {})
            if not isinstance(changes, Mapping):
                raise InputError("list the study's envs above the first table, and a variant's own in only")
            for named, known in ((only, envs), (changes, only)):
                if strangers := [env for env in named if env not in known]:
                    raise unknown("environment", strangers[0], known)
            variants[name] = {env: overlaid(settings, _settings(changes.get(env, {}))) for env in only}
    return variants


def _refuse_env(settings: Settings) -> None:
    """Only the table of one environment may say which it is."""
    if env := settings.get("env"):
        raise InputError(f'a study lists its environments: write envs = ["{env}"] in place of env')


def _names(key: str, names: object) -> list[str]:
    if not (names and isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InputError(f"{key} must be a list of one name or more, not {names!r}")
    for name in names:
        if not name.strip():
            raise InputError(f"{key} has an empty name")
        if names.count(name) > 1:
            raise InputError(f"{key} has {name} twice")
    return list(names)


def _settings(table: object, own_keys: Sequence[str] = ()) -> Settings:
    """The checked settings of a table, and its `preset`. Its `own_keys` are for the caller to read."""
    if not isinstance(table, Mapping):
        raise InputError(f"this must be a table of settings, not {table!r}")
    known = (*SETTINGS, "preset", *own_keys)
    for name, value in table.items():
        if name not in known:
            error = unknown_setting("setting", str(name), known, Config.other_names())
            dotted = isinstance(value, Mapping) and "did you mean" not in str(error)
            raise InputError(f"{error}; a name with a dot in it needs quotes") if dotted else error
    settings = checked_settings({name: value for name, value in table.items() if name in SETTINGS})
    if "preset" in table:
        if not (isinstance(preset := table["preset"], bool) or (preset and isinstance(preset, str))):
            raise InputError(f'preset must be true, false or a name such as "accelerator", not {preset!r}')
        settings["preset"] = preset
    return settings


def _check_trusted(given: Settings) -> None:
    try:
        check_trusted(Path(), "env", given["env"], given.get("env_options"))
        check_trusted(Path(), "algo", given.get("algo", ""))
        check_others_trusted(Path(), given)
    except InputError:
        raise InputError(
            "it names code that you have not trained with, in a file that may have come with a study.\n"
            "If you trust it, move the file out of the study's folder"
        ) from None


def _request(shared: Settings, own: Settings) -> Request:
    """A variant's `own` settings over those `shared` with the others, of which it takes what it can use."""
    algo = (shared | own).get("algo", SETTINGS["algo"].default)
    foreign = _undeclared(algo)
    shared = {name: value for name, value in shared.items() if name not in foreign}
    given = overlaid(shared, own)
    preset = given.pop("preset", True)
    config = layered({}, given, preset, optional=shared.keys() - own.keys())
    check_budget(config)
    return Request(with_absolute_paths(config), Choices(frozenset(given), preset))


def _with_one_budget(requests: Mapping[Pair, Request]) -> dict[Pair, Request]:
    """Those that the file gives no budget all get the largest of their own, so that none is cut short."""
    without = {pair: each for pair, each in requests.items() if "total_steps" not in each.choices.named}
    steps = max((request.config.total_steps for request in without.values()), default=0)
    return dict(requests) | {
        pair: request._replace(config=request.config.replace(total_steps=steps))
        for pair, request in without.items()
    }


def _undeclared(algo: str) -> frozenset[str]:
    """The settings of other algorithms that `algo` does not have, where `Config` cannot tell."""
    if algo in DEFAULTS:
        return frozenset(() if algo in OPTIONS else ["algo_options"])
    from jaxpg.training.algorithms import resolve

    algorithm = resolve(Config(algo=algo))[1]
    without_options = set() if algorithm.default_options else {"algo_options"}
    return IF_DECLARED.difference(algorithm.default_settings) | without_options


def _check_used(shared: Settings, configs: Sequence[Config]) -> None:
    for name, value in shared.items():
        unused: tuple[object, ...] = (None, {}) if value else (None,)
        if name != "preset" and all(getattr(config, name) in unused for config in configs):
            raise InputError(f"{name} has no effect on any variant; leave it out")
