"""From a name or a class to an algorithm, and to the settings that a run of it has."""

import pkgutil

from jaxpg import kinds
from jaxpg.algorithms.lagrangian import LagrangianPPO
from jaxpg.algorithms.learner import Learner
from jaxpg.algorithms.settings import BUILT_IN, GIVEN_AS_A_CLASS, USUAL
from jaxpg.config.checks import check_estimator
from jaxpg.config.fields import SETTINGS
from jaxpg.config.numbers import OPTION_PREFIX, span_of, under
from jaxpg.config.settings import FEWEST_ITERATIONS, IF_DECLARED, Config, checked_settings, over
from jaxpg.envs.registry import import_object
from jaxpg.errors import InputError, unknown
from jaxpg.kinds import numbers_of
from jaxpg.spaces.base import ActionSpace
from jaxpg.types import Value, Values


def built_in_name(kind: object) -> str | None:
    """The `algo` that names the class `kind`, if it is a built-in one."""
    path = f"{getattr(kind, '__module__', '')}:{getattr(kind, '__qualname__', '')}"
    return next((name for name, known in BUILT_IN.items() if known == path), None)


def resolve(config: Config, algorithm: object = None) -> tuple[Config, type[Learner]]:
    """The class of `algorithm`, or else of `config.algo`, and `config` with the defaults that it declares."""
    if algorithm is None or isinstance(algorithm, str):
        name = SETTINGS["algo"].kind("algorithm", algorithm or config.algo)
        if name == GIVEN_AS_A_CLASS:
            raise InputError(
                "these settings are for an algorithm that was given as a class; give algorithm= again"
            )
        algorithm = pkgutil.resolve_name(BUILT_IN[name]) if name in BUILT_IN else import_object(name)
    else:
        name = built_in_name(algorithm) or GIVEN_AS_A_CLASS
    if not (isinstance(algorithm, type) and issubclass(algorithm, Learner)):
        what = "algorithm" if name == GIVEN_AS_A_CLASS else name
        raise InputError(
            f"{what} must be a subclass of jaxpg.Algorithm or jaxpg.Learner, the class itself, "
            f"not {algorithm!r}"
        )
    if config.cost_limits:
        if algorithm is not pkgutil.resolve_name(BUILT_IN[USUAL]):
            raise InputError(f"cost_limits needs algo {USUAL}, and cannot go with {algorithm.__name__}")
        algorithm = LagrangianPPO
    if name in BUILT_IN and not algorithm.default_options:
        if config.algo_options or under(OPTION_PREFIX, config.varied_numbers):
            raise InputError(f"algo_options has no effect with algo {name}; leave it out")
        return (config if name == config.algo else config.replace(algo=name)), algorithm
    return with_declared(config, name, algorithm.default_settings, algorithm.default_options), algorithm


def build(algorithm: type[Learner], config: Config, action_space: ActionSpace) -> Learner:
    """It gets only what cannot be swept, so that it cannot read one member's number for all of them."""
    usual = Config.with_defaults(Config.checked(algorithm.default_settings))
    for name in algorithm.fixed_settings:
        if (value := getattr(config, name)) != usual[name]:
            raise InputError(f"{name} {value} cannot go with {algorithm.__name__}, which needs {usual[name]}")
    listed = config.sweep | {name: numbers_of(values) for name, values in config.schedules.items()}
    for name, ends in algorithm.option_ranges.items():
        within, value = kinds.Real(*ends, "[]"), config.algo_options[name]
        varied = span_of(listed[OPTION_PREFIX + name])[:2] if OPTION_PREFIX + name in listed else ()
        for number in (*(value if isinstance(value, list) else [value]), *varied):
            within(OPTION_PREFIX + name, number)
    if not isinstance(action_space, algorithm.action_spaces):
        names = " or a ".join(kind.__name__ for kind in algorithm.action_spaces)
        raise InputError(
            f"{algorithm.__name__} acts in a {names}, and cannot in a {type(action_space).__name__}"
        )
    settings = {
        name: getattr(config, name) for name in algorithm.default_settings if not SETTINGS[name].traced
    }
    options = {name: value for name, value in config.algo_options.items() if not isinstance(value, float)}
    return algorithm(settings, options, action_space)


def with_declared(config: Config, algo: str, settings: Values, options: Values) -> Config:
    """What was given to `config`, over the algorithm's defaults. It refuses what that does not use."""
    try:
        settings, options = checked_settings(settings), kinds.Table(kinds.plain)("default_options", options)
    except InputError as error:
        raise InputError(f"in the defaults of algo {algo}: {error}") from error
    given = config.given()
    for name in (*given, *config.varied_numbers):
        if name in IF_DECLARED and name not in settings:
            raise InputError(f"{name} has no effect with algo {algo}; leave it out")
    swept = under(OPTION_PREFIX, config.varied_numbers)
    for name in (*config.algo_options, *swept):
        if name not in options:
            raise unknown(f"option of algo {algo}:", name, options)
        if name in swept and not isinstance(options[name], float):
            raise InputError(f"{OPTION_PREFIX}{name} cannot be swept or changed: its default is not a float")
    chosen = {
        name: _like(default, name, config.algo_options.get(name, default))
        for name, default in options.items()
    }
    complete = over(settings, given | {"algo": algo, "algo_options": chosen}, config.chosen())
    if "estimator" in settings:
        check_estimator(complete, settings["estimator"])
    if "total_steps" in settings.keys() - given.keys():  # it grows with the batch, as the usual one does
        return complete.replace(
            total_steps=max(complete.total_steps, FEWEST_ITERATIONS * complete.batch_size)
        )
    return complete


def _like(default: Value, name: str, value: object) -> Value:
    """`value` as the type of `default`: `intrinsic_coef=1` is a float."""
    kind_of: dict[type, kinds.Kind] = {
        bool: kinds.switch,
        int: kinds.Count(-(2**53), 2**53),
        float: kinds.any_number,
        str: kinds.text,
        list: lambda name, items: list(kinds.ListOf(kinds.plain)(name, items)),
    }
    return kind_of[type(default)](OPTION_PREFIX + name, value)
