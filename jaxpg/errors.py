"""The two exceptions that jaxpg raises on purpose, and what they say of a name that does not exist."""

import difflib
import os
import site
import sysconfig
import traceback
from collections.abc import Iterable, Mapping

NOT_THE_USERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    os.path.dirname(__file__) + os.sep,
    "<",
)
"""How the names of files begin that are Python's, a library's or jaxpg's."""
_OF_THE_COMMANDS = {
    "episodes": "eval_episodes n_eval_episodes num_episodes",
    "out": "output output_dir log_dir logdir exp_name",
}
"""Other trainers' names for the flags that are no settings."""

_NO_COUNTERPART = {
    "batch_size minibatch_size": "a batch is num_envs × rollout_length steps, cut into minibatches",
    "num_updates num_iterations": "the budget is total_steps, in environment steps",
    "episode_length max_episode_steps max_steps_in_episode time_limit": (
        "the time limit is max_steps_in_episode, an entry of env_params"
    ),
}

_TYPING_SLIP = 0.8  # any less alike, and names match by one shared word: action_scale, action_bounds


class InputError(ValueError):
    """A setting, file, environment or folder that cannot be used. The command line exits 2."""


class RunError(RuntimeError):
    """A run that started and then failed, from a NaN or a failed write. The command line exits 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    by_lower = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if nearest:
        return InputError(f"unknown {kind} '{name}'; did you mean '{by_lower[nearest[0]]}'?")
    choices = f"; choose from {', '.join(by_lower.values())}" if 0 < len(by_lower) <= 12 else ""
    return InputError(f"unknown {kind} '{name}'{choices}")


def how_to_install(extra: str) -> str:
    return f'in a clone of jaxpg, run: pip install ".[{extra}]"'


def describe(error: BaseException) -> str:
    """Someone else's exception in one line, with the innermost line of the user's code that led to it.

    Where it has no message, as from a bare `assert`, the line that raised it is quoted.
    """
    frames = traceback.extract_tb(error.__traceback__)
    places = [frame for frame in frames if not frame.filename.startswith(NOT_THE_USERS)]
    words = next(iter(str(error).strip().splitlines()), "")
    if frames and not words:
        words, places = frames[-1].line or "no message", places or frames
    place = f" ({places[-1].filename}:{places[-1].lineno})" if places else ""
    return f"{type(error).__name__}: {words}{place}"


def unknown_setting(kind: str, name: str, known: Iterable[str], elsewhere: Mapping[str, str]) -> InputError:
    """The error for `name`, with a hint only if it is a slip for one of `known`, or its name `elsewhere`."""
    ours = {_plain(option): option for option in known}
    hints = {other: advice for others, advice in _NO_COUNTERPART.items() for other in others.split()}
    for setting, spelt in ours.items():
        for other in (setting, *(_OF_THE_COMMANDS | dict(elsewhere)).get(setting, "").split()):
            hints[other] = f"did you mean '{spelt}'?"
    wanted = _plain(name)
    nearest = difflib.get_close_matches(wanted, hints, n=1, cutoff=_TYPING_SLIP)
    shortened = [option for option in ours if wanted in option.split("_")]
    if not nearest and len(shortened) == 1:
        nearest = shortened
    return InputError(f"unknown {kind} '{name}'" + (f"; {hints[nearest[0]]}" if nearest else ""))


def _plain(name: str) -> str:
    return name.lstrip("-").replace("-", "_").lower()
