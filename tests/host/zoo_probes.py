"""A tiny parallel environment whose true values are known. Worker processes import this, so it has no JAX."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

AGENTS = ["first", "second", "late", "never"]


class Relay(ParallelEnv):
    """Each episode has a delay of 0 or 1. An agent sees (its seat + 1, the time, the delay).

    `first` is terminated by step 2 + delay, and `second` truncated by step 3. `late` joins in step 1 + delay,
    and is the last to leave, in step 5: terminated if there was a delay, and else truncated. Step t pays
    `pay` · seat + t + the action. The action (time + seat) mod 3 is illegal, where there is a mask.

    If it is `curt`, an agent that is terminated is only missing from the dictionaries.
    """

    metadata, possible_agents, max_cycles = {"render_modes": ["rgb_array"]}, AGENTS, 5

    def __init__(self, mask=None, continuous=False, curt=False, pay=10.0):
        self.mask, self.continuous, self.curt, self.pay = mask, continuous, curt, pay

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,), np.float64) if self.continuous else spaces.Discrete(3)

    def observation_space(self, agent):
        own = spaces.Box(np.float32([1, 0, 0]), 9)
        return spaces.Dict(observation=own, action_mask=spaces.MultiBinary(3)) if self.mask == "obs" else own

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.time, self.delay = AGENTS[:2], 0, int(self.random.integers(2))
        return self._shown(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action) and (not self.mask or self._legal(agent)[action])
        self.time += 1
        if self.time == 1 + self.delay:
            self.agents = [*self.agents, "late"]
        ends = {"first": self.time == 2 + self.delay, "late": self.time == 5 and self.delay == 1}
        cuts = {"second": self.time == 3, "late": self.time == 5 and self.delay == 0}
        told = [agent for agent in self.agents if not (self.curt and ends.get(agent))]
        rewards = {
            one: self.pay * AGENTS.index(one) + self.time + np.sum(actions.get(one, 0)) for one in told
        }
        self.agents = [agent for agent in self.agents if not (ends.get(agent) or cuts.get(agent))]
        obs, infos = self._shown(told)
        flags = ({agent: each.get(agent, False) for agent in told} for each in (ends, cuts))
        return obs, rewards, *flags, infos | {"common": {"time": self.time}}

    def state(self):
        return np.float32([self.time, len(self.agents)])

    def render(self):
        return np.full((8, 8, 3), 40 * self.time, np.uint8)

    def _shown(self, agents):
        obs = {agent: np.float32([AGENTS.index(agent) + 1, self.time, self.delay]) for agent in agents}
        infos = {agent: {"seat": AGENTS.index(agent)} for agent in agents}
        for agent in agents:
            if self.mask in ("obs", "undeclared"):
                obs[agent] = {"observation": obs[agent], "action_mask": self._legal(agent)}
            elif self.mask == "info":
                infos[agent]["action_mask"] = self._legal(agent)
        return obs, infos

    def _legal(self, agent):
        return np.int8((np.arange(3) != (self.time + AGENTS.index(agent)) % 3) & (agent in self.agents))


class Stateless(Relay):
    state = ParallelEnv.state


class Unequal(Relay):
    def action_space(self, agent):
        return spaces.Discrete(3 + (agent == "late"))


class Unlisted(Relay):
    possible_agents = AGENTS[:2]


class Sharing(Relay):
    """All its instances keep one purse."""

    purse = [0]

    def reset(self, seed=None, options=None):
        self.purse[0] = 0
        return super().reset(seed, options)

    def step(self, actions):
        obs, rewards, *others = super().step(actions)
        self.purse[0] += 1
        return obs, dict.fromkeys(rewards, self.purse[0]), *others
