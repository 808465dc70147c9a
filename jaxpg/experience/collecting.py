"""Which collector a task takes, and an iteration's experience from it."""

from jaxpg.envs.host.task import HostTask
from jaxpg.envs.wrappers.base import is_game
from jaxpg.experience.collector import Actors, Behaviour, Collector, Method
from jaxpg.experience.episodes import whole_episodes
from jaxpg.experience.games import GameCollector
from jaxpg.experience.host import HostCollector, HostTeamCollector
from jaxpg.experience.recording import Record
from jaxpg.experience.records import Rollout
from jaxpg.experience.setup import Setup
from jaxpg.experience.tally import Tally
from jaxpg.experience.teams import TeamCollector


def collector_for(setup: Setup, method: Method) -> Collector:
    if isinstance(setup.vector, HostTask):
        return (HostTeamCollector if setup.vector.agent_axis else HostCollector)(setup, method)
    if is_game(setup.vector.env):
        return GameCollector(setup, method)
    return (TeamCollector if setup.vector.agent_axis else Collector)(setup, method)


def gather(
    collector: Collector, behaviour: Behaviour, actors: Actors, record: Record | None
) -> tuple[Actors, Rollout, Tally]:
    """The compiled part of collecting, after `collector.play` has given `record`."""
    inner, first = collector.replaying(record, actors)
    if collector.settings.whole_episodes:
        last, rollout, tally = whole_episodes(inner, behaviour, first)
    else:
        last, rollout, tally = inner.rollout(behaviour, first)
    return collector.after_replay(actors, last), inner.as_learned(rollout), tally
