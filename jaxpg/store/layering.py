"""From a preset, a file and flags to the settings of one run. `jaxpg train` and studies share these rules."""

from collections.abc import Collection

from jaxpg.config.fields import SETTINGS
from jaxpg.config.numbers import PARAM_PREFIX, under
from jaxpg.config.settings import FEWEST_ITERATIONS, POLICY_SHAPE, TASK, Config, giving_way, over
from jaxpg.errors import InputError
from jaxpg.store.folder import RunFolder
from jaxpg.store.members import chosen_member
from jaxpg.store.trust import check_trusted
from jaxpg.training.presets import preset_settings
from jaxpg.types import Value, Values

_IN_EVERY_STORED_CONFIG = {
    "env",
    "algo",
    "seed",
    "total_steps",
    "hidden_sizes",
    "init_from",
    "shard",
    "tensorboard",
}


def layered(file: Values, flags: Values, preset: str | bool, optional: Collection[str] = ()) -> Config:
    """`flags` over `file`, over what `init_from` brings, over the preset.

    An own algorithm is imported, for its parent's preset and its defaults.

    Args:
        file: Checked settings. A table among them replaces the preset's.
        flags: Checked settings. A table among them changes only the entries that it names.
        preset: The name of a variant of the preset, True for the usual one, or False for none.
        optional: The settings to leave out, and not to refuse, if the run has no use for them.
    """
    given = overlaid(file, flags)
    inherited = _inherited(given)
    if flags.get("initial_std", -1) == inherited.get("initial_std") and _has_learned_a_spread(
        given["init_from"]
    ):
        raise InputError(
            f"initial_std has no effect: {given['init_from']} began with {flags['initial_std']:g} too, "
            "and brings the spread that it has learned; another value starts that afresh"
        )
    env, algo = ((inherited | given).get(name, SETTINGS[name].default) for name in ("env", "algo"))
    variant = preset if isinstance(preset, str) else None
    without_preset = preset is False or (is_whole(file, env, algo) and not variant)
    base = ({} if without_preset else giving_way(preset_settings(env, algo, variant), given)) | inherited
    if "critic_hidden_sizes" not in inherited and (inherited or given.get("shared_torso")):
        base.pop("critic_hidden_sizes", None)  # a preset's would not fit the stored critic, or a shared one
    for name, value in flags.items():
        if value and isinstance(value, dict) and name not in file:
            given[name] = base.get(name, {}) | value
    base |= {name: value for name, value in given.items() if name in optional}
    config = over(base, {name: value for name, value in given.items() if name not in optional})
    if ":" in config.algo or config.algo_options:
        from jaxpg.training.algorithms import resolve  # which loads JAX, but does not start it

        config = resolve(config)[0]
    if "total_steps" not in given and given.keys() & {"num_envs", "rollout_length"}:
        # A preset's budget, meant for a smaller batch, would end the run after a few updates.
        return config.replace(total_steps=max(config.total_steps, FEWEST_ITERATIONS * config.batch_size))
    return config


def overlaid(lower: Values, upper: Values) -> dict[str, Value]:
    """`upper` over `lower`. A table changes the entries that it names, and an empty one clears them all."""
    settings = giving_way(lower, upper)
    for name, value in upper.items():
        settings[name] = settings.get(name, {}) | value if value and isinstance(value, dict) else value
    return settings


def is_whole(file: Values, env: str, algo: str) -> bool:
    """Whether `file` is a run's config. A preset must not add the settings that are newer than it."""
    return file.keys() >= _IN_EVERY_STORED_CONFIG and (file["env"], file["algo"]) == (env, algo)


def _has_learned_a_spread(run: str) -> bool:
    config = RunFolder.open(run).config()
    return config.teacher is None or config.eval_sample


def _inherited(given: dict[str, Value]) -> dict[str, Value]:
    """What `init_from` brings along: the shape of its policy, and its task unless another is given."""
    if not given.get("init_from"):
        return {}
    folder = RunFolder.open(given["init_from"])
    source, member = folder.config().settings(), chosen_member(folder, given.get("init_member"))
    if "env" in folder.manifest().get("own", ()):
        if "env" not in given:
            raise InputError(f"{folder.path} was trained on an object as its env; name one with --env")
    elif "env" not in given:
        check_trusted(folder.path, "env", source["env"], source["env_options"])
    task = TASK if given.get("env", source["env"]) == source["env"] else ()
    inherited = {name: source[name] for name in (*POLICY_SHAPE, "initial_std", *task) if name in source}
    inherited["init_member"] = member
    if task:
        varied = (name for setting in ("sweep", "schedules", "adjustable") for name in given.get(setting, ()))
        fixed = {*given.get("env_params", {}), *under(PARAM_PREFIX, varied)}  # these are no longer drawn
        if folder.config().traced_env_params():
            from jaxpg.store.policies import final_env_params  # which loads JAX, but does not start it

            taken = {*fixed, *given.get("env_ranges", ())}
            params = source["env_params"] | final_env_params(folder, member)
            inherited["env_params"] = {name: value for name, value in params.items() if name not in taken}
        inherited["env_ranges"] = {
            name: ends for name, ends in source["env_ranges"].items() if name not in fixed
        }
        if source["env_ranges"] and not inherited["env_ranges"]:
            inherited["redraw_ranges"] = False
        if given.get("env_ranges"):  # which cannot go with a pool
            inherited["reset_pool"] = 0
    return inherited
