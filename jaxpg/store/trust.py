"""Which names in a stored folder jaxpg imports. The folder may be someone else's.

A suite's plain id imports nothing of its choosing. Any other name is imported only if this user
has trained with it, or names it again. Training leaves a receipt, outside every run folder.
"""

import contextlib
import json
import os
import shlex
import sys
from collections.abc import Collection, Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path

import platformdirs

from jaxpg.algorithms.settings import names_a_function
from jaxpg.config.settings import Config
from jaxpg.config.variants import source_of
from jaxpg.errors import InputError
from jaxpg.store.modules import module_digest, module_in, text_digest
from jaxpg.store.output import replace_file
from jaxpg.types import Value, Values


def check_trusted(where: Path, setting: str, name: str, options: Values | None = None) -> None:
    """Refuse the `env` or `algo` that `where` names, unless this user has trained with it and `options`."""
    if ":" in name and not _has_trained_with(name, options or {}):
        arguments = f" with the env_options {dict(options)}" if options else ""
        keyword = "algorithm" if setting == "algo" else setting
        raise InputError(
            f"{where} names the {setting} {name}{arguments}, which you have not trained with here.\n"
            f"If you trust it, name it yourself: --{setting} {shlex.quote(name)} (in Python, {keyword}=)"
        )


def check_others_trusted(
    where: Path, settings: Values, vouched: Collection[str] = (), advice: str = ""
) -> None:
    """Likewise for what the other `settings` import, but for those that the user has `vouched` for."""
    for setting, name, options in _other_imports(settings):
        if setting not in vouched and ":" in name and not _has_trained_with(name, options):
            flag = shlex.join([f"--{setting.replace('_', '-')}", *_as_words(settings[setting])])
            raise InputError(
                f"{where} names {name} in {setting}, which you have not trained with here.\n"
                f"If you trust it, {advice or f'give that setting yourself: {flag}'}"
            )


def _other_imports(settings: Values) -> Iterator[tuple[str, str, Values]]:
    if names_a_function(settings.get("teacher", "")):
        yield "teacher", settings["teacher"], {}
    for variant in settings.get("eval_tasks", {}).values():
        if variant.keys() & {"env", "env_options"}:
            yield "eval_tasks", *source_of(settings, variant)


def _as_words(value: Value, name: str = "") -> list[str]:
    if isinstance(value, Mapping):
        return [word for key, item in value.items() for word in _as_words(item, f"{name}.{key}".lstrip("."))]
    return [f"{name}={json.dumps(value)}" if name else value]


def remember(config: Config, env: object = None) -> None:
    """Note that this user trains with `config`, or with `env` in place of its own."""
    env = config.env if env is None else env
    others = (imported[1:] for imported in _other_imports(config.settings()))
    for name, options in ((env, config.env_options), (config.algo, {}), *others):
        if isinstance(name, str) and ":" in name:
            home = _home(module := module_in(name))
            with contextlib.suppress(OSError):  # then they are asked to name it
                (receipts := _receipts(name, options)).mkdir(parents=True, exist_ok=True)
                note = json.dumps([home, module_digest(module)]).encode()
                replace_file(receipts / text_digest(os.fsencode(home)), note)


def _has_trained_with(name: str, options: Values) -> bool:
    """The current folder may be theirs, so a module in it must be the very one, or that one moved."""
    home = _home(module := module_in(name))
    for receipt in _receipts(name, options).glob("*"):
        with contextlib.suppress(OSError, TypeError, ValueError):
            old_home, digest = json.loads(receipt.read_bytes())
            has_moved = digest and digest == module_digest(module) and not _holds(old_home, module)
            if home != os.getcwd() or home == old_home or has_moved:
                return True
    return False


def _receipts(name: str, options: Values) -> Path:
    call = json.dumps([name, dict(options)], sort_keys=True).encode()
    return platformdirs.user_state_path("jaxpg") / "trained" / text_digest(call)


def _home(module: str) -> str:
    """The first folder that holds `module`, among those that `make_env` searches."""
    folders = map(os.path.realpath, (os.getcwd(), *sys.path))
    return next((folder for folder in folders if _holds(folder, module)), "")


def _holds(folder: str, module: str) -> bool:
    return PathFinder.find_spec(module.partition(".")[0], [folder]) is not None
