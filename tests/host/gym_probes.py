"""Tiny Gymnasium environments whose true values are known. Worker processes import this, so it has no JAX."""

import os
import signal

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """Step t pays t, and shows (the episode's length, t). Lengths are 1 to 6, and it terminates there.

    It writes every observation into one array, and refuses a step after an episode's end.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}
    observation_space, action_space = spaces.Box(0, 9, (2,), np.float64), spaces.Discrete(2, start=3)

    def __init__(self, render_mode=None, nan_at=-1):
        self.render_mode, self.nan_at, self.obs = render_mode, nan_at, np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[:] = self.np_random.integers(1, 7), 0
        return self.obs, {"cost": -100}

    def step(self, action):
        assert self.action_space.contains(action) and self.obs[1] < self.obs[0]
        self.obs[1] += 1
        length, time = self.obs
        info = {"cost": 2 * time, "nested": {"time": int(time)}, "text": "no number"}
        reward = np.nan if time == self.nan_at else time
        return self.obs, reward, time == length, False, info | ({"won": True} if time == length else {})

    def render(self):
        if self.render_mode == "rgb_array":
            return np.full((8, 8, 3), 40 * self.obs[1], np.uint8)
        return None


def corridor(limit=4, **options):
    return gymnasium.wrappers.TimeLimit(Corridor(**options), limit)


class Cue(gymnasium.Env):
    """Shows a side once, and pays 1 for naming it two steps later. A third action is never legal."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        cue=spaces.Discrete(3, start=-1),
        action_mask=spaces.MultiBinary(3),
        extra=spaces.Tuple([spaces.Box(0, 255, (4, 4, 1), np.uint8), spaces.MultiDiscrete([3, 3])]),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.time = int(self.np_random.integers(2)), 0
        return self._obs(self.side), {}

    def step(self, action):
        assert action != 2
        self.time += 1
        return self._obs(-1), float(self.time == 3 and action == self.side), self.time == 3, False, {}

    def _obs(self, cue):
        mask = np.array([1, 1, 0] if self.time < 3 else [0, 0, 0], np.int8)
        return {"cue": cue, "action_mask": mask, "extra": (np.zeros((4, 4, 1), np.uint8), [0, self.time % 3])}


def cue():
    return gymnasium.wrappers.TimeLimit(Cue(), 3)


class Echo(gymnasium.Env):
    """Gives `obs` always, and takes only actions that are in its space."""

    def __init__(self, action_space, observation_space=None, obs=0):
        self.action_space, self.observation_space, self.obs = action_space, observation_space, obs
        if observation_space is None:
            self.observation_space = spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.obs, 1, True, False, {}


class Failing(Corridor):
    """After `after` steps it raises, or kills its process. With `spare`, it does not in that process."""

    def __init__(self, after=50, dies=False, spare=0):
        super().__init__()
        self.left, self.dies, self.spare = after, dies, spare

    def step(self, action):
        self.left -= 1
        if self.left < 0 and os.getpid() != self.spare:
            if self.dies:
                os.kill(os.getpid(), signal.SIGKILL)
            raise ValueError("the motor burnt out")
        return super().step(action)


class Pump(gymnasium.Env):
    """Takes a nested action, and only as a plain dictionary of its space. Pays the watts and the mode."""

    action_space = spaces.Dict(
        mode=spaces.Discrete(3, start=-1),
        drive=spaces.Tuple([spaces.Box(0.1, 0.3, (), np.float64), spaces.Discrete(4)]),
        valves=spaces.MultiBinary(2),
    )
    mode, gear, valves = np.int8([1, 0, 1]), np.int8([0, 1, 1, 0]), np.int8([1, 0, 1, 1])
    masks = {
        "flat": np.concatenate([gear, mode, valves]),
        "by_part": {"mode": mode, "drive": {"1": gear}, "valves": valves},
        "as_sampled": {"mode": mode, "drive": (None, gear), "valves": np.int8([0, 2])},
        "too_wide": np.ones(12, np.int8),
        "misspelt": {"mood": mode},
        "dead_end": {"mode": 0 * mode},
    }

    def __init__(self, mask, strict=True, in_info=False):
        masked = {"action_mask": self.masks[mask]}
        self.strict, (self.shown, self.info) = strict, ({}, masked) if in_info else (masked, {})
        self.observation_space = spaces.Dict(level=spaces.Box(0, 1, (1,), float), **_switches(self.shown))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._obs(), self.info

    def step(self, action):
        assert type(action) is dict and type(action["drive"]) is tuple and self.action_space.contains(action)
        (watts, gear), mode = action["drive"], action["mode"]
        assert not self.strict or (self.mode[mode + 1] and self.gear[gear] and not action["valves"][0])
        return self._obs(), watts + mode, self.np_random.random() < 0.3, False, self.info

    def _obs(self):
        return {"level": self.np_random.random(1), **self.shown}


def _switches(masks):
    if isinstance(masks, dict):
        return spaces.Dict({name: _switches(mask) for name, mask in masks.items()})
    return spaces.MultiBinary(len(masks))


class Dial(gymnasium.Env):
    """Shows its pay, its weight, its offset and a random start. Two steps pay the pay and the offset."""

    action_space, offset, jackpot = spaces.Discrete(2), 0.0, 100.0

    def __init__(self, pay=1.0, padding=0, unused=0.0, windy=False):
        self.pay, self.padding, self.unused, self.windy = pay, padding, unused, windy
        self.mass, self.wind, self.start = 1.0, 1.0, 0.0
        self.weight = 10 * self.mass
        self.observation_space = spaces.Box(-np.inf, np.inf, (4 + padding,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.pay < 0:
            raise ValueError("nobody pays to work")
        self.start, self.time = self.np_random.random(), 0
        return self._obs(), {}

    def step(self, action):
        self.time += 1
        reward = self.pay + self.offset - (self.wind if self.windy else 0)
        reward += self.jackpot if self.start == 0.5 else 0
        return self._obs(), reward, self.time == 2, False, {"weight": self.weight}

    def _obs(self):
        return np.float32([self.pay, self.weight, self.offset, self.start, *[0] * self.padding])


def dial(**options):
    return gymnasium.wrappers.TimeLimit(Dial(**options), 2)
