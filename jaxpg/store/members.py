"""Which member of a stored run is meant."""

import logging

from jaxpg.errors import InputError
from jaxpg.kinds import Choice, Count
from jaxpg.store.folder import RunFolder

_log = logging.getLogger("jaxpg")


def chosen_member(folder: RunFolder, member: object = None, checkpoint: str | int = "last") -> int:
    """`member` if the run has it. Left out, it is the `preferred_member`, and the log says why."""
    config = folder.config()
    if not str(checkpoint).isdecimal():
        Choice(("last", "best"))("checkpoint", checkpoint)
    if member is not None:
        member = int(Count(0, 2**31)("member", member))
        if member >= config.num_members:
            has = f"members 0 to {config.num_members - 1}" if config.num_members > 1 else "only member 0"
            raise InputError(f"there is no member {member}: {folder.path} has {has}")
        return member
    preferred = preferred_member(folder, checkpoint)
    if preferred is None:
        cause = "none is marked as the best" if folder.summary() else "it has not ended"
        raise InputError(
            f"{folder.path} has members with different settings, and {cause}.\n"
            f"Choose one of 0 to {config.num_members - 1}: --member, or --init-member (in Python, member=)"
        )
    if preferred[1]:
        _log.warning("%s: taking member %d, %s", folder.path, *preferred)
    return preferred[0]


def deployed_checkpoint(folder: RunFolder) -> str:
    """The last, unless the run has limits to keep, and so has chosen among its policies by those."""
    config = folder.config()
    return "best" if config.cost_limits and config.evaluates_periodically else "last"


def preferred_member(folder: RunFolder, checkpoint: str | int = "last") -> tuple[int, str] | None:
    """The member that the run's summary chose, and why. Seeds are not ranked, so of those it is the first."""
    config = folder.config()
    if config.num_members == config.num_seeds:
        return 0, ""
    match folder.summary(checkpoint):
        case {"chosen": {"member": int(member), "reason": str(reason)}}:
            return member, reason
        case {"chosen": _}:
            return None
        case {"winners": [int(member), *_]}:  # format 2
            return member, f"the winner of population-based training for seed {config.seed}"
    return None
