"""Write the three references from the source: `python -m docs.reference`.

They are committed, so that they can be read in the repository, and a test fails if they are stale.
"""

import argparse
import ast
import functools
import importlib
import inspect
import itertools
import operator
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import jaxpg
from jaxpg import kinds
from jaxpg.algorithms.settings import DEFAULTS
from jaxpg.cli.main import COMMANDS
from jaxpg.config.fields import SETTINGS, Fields, default_text
from jaxpg.setting import MAX_STEPS, Setting


def _page(title: str, *parts: str) -> str:
    notice = "<!-- Written from the source by `python -m docs.reference`. Do not edit. -->"
    return "\n\n".join(filter(None, [f"# {title}", notice, *parts])) + "\n"


def _table(header: str, rows: list[tuple[str, ...]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows]
    return "\n".join(f"| {line} |" for line in [header, " | ".join(["---"] * len(rows[0])), *lines])


# Settings

_SETTINGS_KEY = """\
A setting has [the same name](getting-started.md#change-the-settings) in TOML and in Python, and as a
flag with dashes: `--total-steps 1e6`, `--no-normalize-obs`, `--hidden-sizes 128 128`,
`--env-params g=9 l=1.2`.

**S** marks one that can be [swept](sweeps.md) and [scheduled](schedules.md), and **R** one that may change on
[resume](runs.md#stopping-and-resuming)."""


def _allowed(kind: kinds.Kind) -> str:
    match kind:
        case kinds.Choice(options):
            return ", ".join(options)
        case kinds.Real(low, high, ends):
            return f"{ends[0]}{low:g}, {high:g}{ends[1]}"
        case kinds.Count(low, high, auto):
            return f"{low} to {high:,}".replace(f"{MAX_STEPS:,}", "10¹⁵") + (", auto" if auto else "")
        case kinds.ListOf(item):
            return f"list of {_allowed(item)}"
        case kinds.Table():
            return "table"
    return "on, off" if kind is kinds.switch else "text"


def _reasons(setting: Setting) -> str:
    """Those that differ only in their last word are told as one."""
    words = [idle.reason.rpartition(" ") for idle in setting.idle]
    alike = itertools.groupby(words, key=lambda parts: parts[0])
    return ", or ".join(f"{start} {' or '.join(parts[2] for parts in group)}" for start, group in alike)


def _setting_row(setting: Setting) -> tuple[str, ...]:
    name, meaning = setting.name, f"{setting.help}."
    marks = (" **S**" if setting.traced else "") + (" **R**" if setting.role == "resumable" else "")
    users = [algo for algo, defaults in DEFAULTS.items() if name in defaults or not setting.if_declared]
    if len(users) < len(DEFAULTS):
        meaning += f" Only for {', '.join(users)}."
    if setting.idle:
        meaning += f" No effect {_reasons(setting)}."
    return f"`{name}`{marks}", meaning, default_text(name) or "empty", _allowed(setting.kind)


def settings_page() -> str:
    """Each group of settings is a section, under its docstring."""
    parts = []
    for group in dict.fromkeys(part for base in Fields.__bases__ for part in base.__mro__):
        if rows := [_setting_row(each) for each in vars(group).values() if isinstance(each, Setting)]:
            title, _, more = inspect.getdoc(group).partition(".")
            parts += [f"## {title}", more.strip(), _table("Setting | Meaning | Default | Range", rows)]
    return _page("Settings", _SETTINGS_KEY, *parts)


# Commands


def _option_row(action: argparse.Action) -> tuple[str, str]:
    value = action.metavar or "|".join(action.choices or ())
    spelling = f"{', '.join(action.option_strings)} {value}".strip()
    return f"`{spelling}{' ...' if action.nargs in ('+', '*') else ''}`", action.help.replace("%%", "%")


def commands_page() -> str:
    parts = []
    for name in COMMANDS:
        module = importlib.import_module(f"jaxpg.cli.{name.replace('-', '_')}")
        module.add_arguments(parser := argparse.ArgumentParser(add_help=False))
        actions = [action for action in parser._actions if action.help != argparse.SUPPRESS]
        takes_all = SETTINGS.keys() <= {action.dest for action in actions}
        rows = [_option_row(action) for action in actions if not (takes_all and action.dest in SETTINGS)]
        others = "It also takes every [setting](settings.md) as a flag." if takes_all else ""
        parts += [f"## jaxpg {name}", inspect.getdoc(module), _table("Argument | Meaning", rows), others]
    return _page("Commands", "`jaxpg COMMAND --help` prints the same. Defaults are in brackets.", *parts)


# The API

_API_KEY = """\
**Only what this page lists is kept stable.** Import it from `jaxpg` itself. The package's modules, and
the wording of errors, may change in any release. [As a library](library.md) has examples.

A shape has T steps of B environments, or in a minibatch N sequences of L steps. Read a named tuple's fields
by name, and change them with `_replace`."""

SECTIONS = {
    "Settings and runs": "Config preset configure Hosts train resume Change save InputError RunError",
    "Stored policies": "load_policy Policy evaluate plot render export",
    "Studies": "study compare",
    "The trainer": "make_trainer Trainer TrainState Hyper Metrics",
    "Algorithms": "PPO A2C REINFORCE TRPO SAC REPPO SHAC",
    "Writing an algorithm": "Learner Algorithm Iteration Head Outputs PerEnv ReplayBuffer ValueBins",
    "Experience": "reset rollout RolloutState Situation Rollout Batch Samples",
    "Environments and networks": "make_env Environment Transition Team Game Network",
    "Action spaces": "Discrete MultiDiscrete Box Dict Tuple ActionSpace",
    "Returns and losses": "gae n_step_advantages discounted_returns clipped_surrogate_loss surrogate_loss "
    "value_loss entropy_loss approximate_kl trajectory_log_weights natural_step Moments",
    "Distributions": "Categorical MultiCategorical Gaussian TanhGaussian Joint",
    "The exact solver": " ".join(f"exact.{name}" for name in jaxpg.exact.__all__),
}

ONLY = {
    "Config": "replace settings members num_members batch_size budget",
    "Policy": "act distribution step initial_carry recurrent frame_stack action_repeat params action_space "
    "obs_spec",
    "Trainer": "config hyper init step train policy close collect estimate improve finish gradient",
    "TrainState": "params algorithm hyper obs_moments iteration steps fault",
    "PPO": "policy_loss",
    "Algorithm": "estimate loss improve gradient",
    "ReplayBuffer": "empty add sample",
    "ValueBins": "empty after scaled mean cross_entropy",
    "RolloutState": "obs env_state carry close",
    "Box": "between squash",
    "ActionSpace": "segments distribution to_environment from_uniform zero from_environment "
    "nearest policy_size continuous_size random",
    **dict.fromkeys(("A2C", "REINFORCE", "TRPO", "SAC", "REPPO", "SHAC", "Discrete", "MultiDiscrete"), ""),
}
"""The public members of the classes that have many others. Any other class shows all that it documents."""

INTERNAL = {
    *("Hosts.check", "Hosts.join", "Metrics.by_name", "Moments.across", "Batch.obs_moments", "Samples.carry"),
    *("Rollout.carry", "Rollout.diverged", "Rollout.played", "Environment.ranges", "Environment.obs_starts"),
    *("MultiDiscrete.starts", "MultiDiscrete.array_shape", "MultiDiscrete.dtype"),
}
"""Single members that are not public. Nor is a member or an argument whose text begins with "Internal"."""

CALLED = (
    "Hosts Change Head PerEnv Batch Transition Network Discrete MultiDiscrete Dict Tuple Moments exact.MDP"
)
"""The classes, beside the distributions, whose constructor is public."""

_SECTION = re.compile(r"(?m)^(Args|Attributes|Options|Returns):\n((?:    .*\n?)+)")


def _entries(block: str) -> list[tuple[str, str]]:
    """The names and texts in a section of a docstring."""
    found = re.findall(r"(?m)^    (\S+): (.*(?:\n {8}.*)*)", block)
    return [(name, " ".join(text.split())) for name, text in found]


def _section(doc: str, title: str) -> dict[str, str]:
    return dict(_entries(dict(_SECTION.findall(doc)).get(title, "")))


def _markdown(doc: str, owner: object = None) -> str:
    """A docstring with its sections as lists. A class's attributes are left to `members`."""

    def listed(found: re.Match[str]) -> str:
        if found[1] == "Returns":
            return f"**Returns:** {' '.join(found[2].split())}\n"
        entries = [(name, text) for name, text in _entries(found[2]) if not text.startswith("Internal")]
        if found[1] == "Options":
            rows = [(f"`{name}`", str(owner.default_options[name]), text) for name, text in entries]
            return _table("Option | Default | Meaning", rows) + "\n"
        return "".join(f"- `{name}`: {text}\n" for name, text in entries if found[1] == "Args")

    return re.sub(r"\n{3,}", "\n\n", _SECTION.sub(listed, doc)).strip()


def _call(name: str, function: object, doc: str) -> str:
    """The signature without its annotations and its internal arguments."""
    texts = _section(doc, "Args")
    kept = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
        and f"{name}.{each.name}" not in INTERNAL
        and not texts.get(each.name, "").startswith("Internal")
    ]
    return f"{name}{inspect.Signature(kept)}"


@functools.cache
def _classes(module: str) -> dict[str, ast.ClassDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}


def _defined(kind: type) -> dict[str, str]:
    """What the class itself defines, with any text. Only the source has an attribute's docstring."""
    node, found = _classes(kind.__module__).get(kind.__name__), {}
    for line, after in itertools.pairwise([*(node.body if node else ()), None]):
        if isinstance(line, ast.FunctionDef):
            found[line.name] = ast.get_docstring(line) or ""
        elif isinstance(line, ast.AnnAssign | ast.Assign):
            name = ast.unparse(line.target if isinstance(line, ast.AnnAssign) else line.targets[0])
            found[name] = inspect.cleandoc(after.value.value) if isinstance(after, ast.Expr) else ""
    return found | _section(inspect.cleandoc(kind.__doc__ or ""), "Attributes")


def members(name: str) -> dict[str, str]:
    """The public members of a class, with their texts."""
    kind = operator.attrgetter(name)(jaxpg)
    if name in ONLY:
        bases = [base for base in reversed(kind.__mro__) if base.__module__.startswith("jaxpg.")]
        every = {member: text for base in bases for member, text in _defined(base).items()}
        return {member: every[member] for member in ONLY[name].split()}
    return {
        member: text
        for member, text in _defined(kind).items()
        if text and not (member[0] == "_" or f"{name}.{member}" in INTERNAL or text.startswith("Internal"))
    }


def _member_items(name: str, kind: type) -> Iterator[str]:
    for member, doc in members(name).items():
        value, label = getattr(kind, member, None), f"{name}.{member}"
        if inspect.isfunction(value) or inspect.ismethod(value):
            label = _call(label, value, doc)
        yield f"- **`{label}`**: {textwrap.indent(_markdown(doc), '  ').lstrip()}"


def _entry(name: str) -> Iterator[str]:
    thing = operator.attrgetter(name)(jaxpg)
    doc = inspect.cleandoc(thing.__doc__ or "")
    yield f"### {name}"
    if thing is jaxpg.Config:
        yield "```python\njaxpg.Config(**settings)\n```"
        doc = f"{doc.partition('Defaults are in')[0]}[Settings](settings.md) lists them."
    elif not inspect.isclass(thing) or name in f"{CALLED} {SECTIONS['Distributions']}".split():
        call = f"jaxpg.{_call(name, thing, doc)}"
        yield "\n".join(["```python", *textwrap.wrap(call, 80, subsequent_indent="    "), "```"])
    yield _markdown(doc, thing)
    if inspect.isclass(thing):
        if (base := thing.__base__.__name__) in {*jaxpg.__all__} - {name}:
            yield f"It has the members of [`{base}`](#{base.lower()})."
        yield "\n".join(_member_items(name, thing))


def api_page() -> str:
    parts = []
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(part for name in names.split() for part in _entry(name))]
    return _page("API", _API_KEY, *parts)


PAGES = {"settings.md": settings_page, "commands.md": commands_page, "api.md": api_page}

if __name__ == "__main__":
    for file, write in PAGES.items():
        Path(__file__).with_name(file).write_text(write(), "utf-8")
