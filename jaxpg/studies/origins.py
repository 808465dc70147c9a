"""Where a score comes from: the task that it was measured on, and the method that reached it."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxpg.config.numbers import PARAM_PREFIX, under
from jaxpg.config.results import RANDOM
from jaxpg.config.settings import RESUMABLE, Config
from jaxpg.kinds import numbers_of
from jaxpg.reports.curves import env_name
from jaxpg.store.folder import RunFolder, Summary
from jaxpg.studies.sameness import at_point
from jaxpg.types import Value, Values

_OWN_PARTS = {"algorithm": "algo", "network": "network", "optimizer": "optimizer"}
"""What the user may bring to a method, each with the name of its setting."""
_NOT_OF_THE_METHOD = (
    *("env", "env_options", "env_ranges", "redraw_ranges", "eval_opponents", "init_member", "log_info"),
    "eval_tasks",
    *(name for name in RESUMABLE if name != "total_steps"),
)


class Origin(NamedTuple):
    """What one member's score stands for.

    Attributes:
        env: The name of its environment, or of the object that it was given.
        task: What it changed in that, as of its final evaluation.
        defaults: That environment's other parameters, as far as the run recorded them.
        method: Its other settings that bear on the score.
        code: For the environment and each part of the method, the digests of the user's modules.
        eval_tasks: The variants of its task that it was also scored on.
    """

    env: str
    task: dict[str, Value]
    defaults: Mapping[str, float]
    method: dict[str, Value]
    code: Mapping[str, Mapping[str, str]]
    eval_tasks: Values = {}


def origins_of(folder: RunFolder, config: Config, summary: Summary) -> list[Origin]:
    """That of each member. The folder of a study's run that failed may hold nothing."""
    manifest = folder.manifest() if folder.holds_run() else {}
    identities = manifest.get("identities", {})
    own = {part: identities.get(part, f"your {part}") for part in manifest.get("own", ())}
    env = env_name(folder) if "env" in own else config.env
    code = {part: dict(manifest.get(f"{part}_sources", {})) for part in ("env", *_OWN_PARTS)}
    for part in identities.keys() & code.keys():  # an identity covers what the object needs of a script
        code[part].pop("__main__", None)
    if "env" in own and "env" not in identities:  # an earlier release kept no more of an object than this
        code["env"]["spaces"] = repr([manifest.get("frame", manifest["observation"]), manifest["action"]])

    shared = {"algo": own.get("algorithm", config.algo), "network": own.get("network", "built-in")} | {
        "optimizer": own.get("optimizer", config.optimizer),
        "total_steps": config.total_steps if summary.get("finished") else summary.get("steps"),
        "init_from": "a run" if config.init_from else "",  # each seed may go on from a run of its own
        "critic_hidden_sizes": config.critic_hidden_sizes or (),
    }
    moving = under(PARAM_PREFIX, config.moving_numbers)
    last_rows = {row["member"]: row for row in folder.rows()} if moving else {}
    origins = []
    for number, member in enumerate(config.members()):
        method = {
            name: value
            for name, value in at_point(config, member.settings).items()
            if name not in _NOT_OF_THE_METHOD and not name.startswith(PARAM_PREFIX)
        }
        reached = {} if summary.get("finished") else last_rows.get(number, {})
        logged = last_rows.get(number, {}) | _ends_of_schedules(config) | reached
        params = config.env_params | _params_in(member.settings) | _params_in(logged)
        task = _task(config, params | summary["members"][number].get("env_params", {}))
        origins.append(
            Origin(env, task, manifest.get("params", {}), method | shared, code, config.eval_tasks)
        )
    return origins


def with_code_marked(origins: Sequence[Origin]) -> list[Origin]:
    """Where one name stands for code that differs between runs, each gets a mark of its own version."""
    versions: dict[tuple[str, str], set[str]] = {}
    for origin in origins:
        for part, digests in origin.code.items():
            for module, digest in digests.items():
                versions.setdefault((_name_of(origin, part), module), set()).add(digest)

    def marked(origin: Origin, part: str) -> str:
        name = _name_of(origin, part)
        telling = [digest for module, digest in origin.code[part].items() if len(versions[name, module]) > 1]
        return f"{name} #{hashlib.sha256(repr(telling).encode()).hexdigest()[:6]}" if telling else name

    return [
        origin._replace(
            env=marked(origin, "env"),
            method=origin.method | {setting: marked(origin, part) for part, setting in _OWN_PARTS.items()},
        )
        for origin in origins
    ]


def task_names(origins: Sequence[Origin], given: Sequence[str]) -> list[str]:
    """A name for each one's task, which is the same only for the same task.

    It starts with the one that a study has `given` to that task, or else with the environment's, and goes
    on with whatever tells the tasks of that name apart.
    """
    changed = {(origin.env, name) for origin in origins for name in origin.task}
    tasks = [
        {"env": origin.env}
        | {name: in_words(value) for name, value in origin.defaults.items() if (origin.env, name) in changed}
        | {name: in_words(value) for name, value in origin.task.items()}
        for origin in origins
    ]
    keys = [tuple(sorted(task.items())) for task in tasks]
    in_studies = {key: name for key, name in reversed(list(zip(keys, given, strict=True))) if name}
    stems = [
        name or in_studies.get(key, task["env"]) for name, key, task in zip(given, keys, tasks, strict=True)
    ]
    distinct = {(stem, key): task for stem, key, task in zip(stems, keys, tasks, strict=True)}
    names = {}
    for (stem, key), task in distinct.items():
        others = [other for (theirs, _), other in distinct.items() if theirs == stem]
        telling = [name for name, value in key if any(other.get(name) != value for other in others)]
        start = stem
        if "env" in telling and task["env"].startswith(stem):
            start = task[telling.pop(telling.index("env"))]
        names[stem, key] = ", ".join([start, *(f"{name}={task[name]}" for name in telling)])
    return [names[stem, key] for stem, key in zip(stems, keys, strict=True)]


def in_words(value: Value) -> str:
    """A setting as a table shows it. A number has the digits that float32 keeps."""
    if isinstance(value, Mapping):
        return " ".join(f"{name}={in_words(entry)}" for name, entry in sorted(value.items())) or "none"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(in_words, value))}]" if value else "none"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"{value:,.0f}" if float(value).is_integer() else f"{value:.6g}"
    return str(value) or "none"


def _task(config: Config, params: Values) -> dict[str, Value]:
    ranges = {name: f"drawn from {in_words(ends)}" for name, ends in config.env_ranges.items()}
    opponent = (*config.eval_opponents, RANDOM)[0]  # the first gives the score
    return config.env_options | dict(params) | ranges | ({"opponent": opponent} if opponent != RANDOM else {})


def _ends_of_schedules(config: Config) -> dict[str, float]:
    return {name: numbers_of(values)[-1] for name, values in config.schedules.items()}


def _params_in(numbers: Values) -> dict[str, Value]:
    return {name: numbers[PARAM_PREFIX + name] for name in under(PARAM_PREFIX, numbers)}


def _name_of(origin: Origin, part: str) -> str:
    return origin.env if part == "env" else origin.method[_OWN_PARTS[part]]
