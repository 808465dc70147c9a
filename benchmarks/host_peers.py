"""A peer on Gymnasium, in a process of its own, which speaks as those of `benchmarks.peers` do."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.peers import sb3_ppo
from benchmarks.workloads import Workload

_LIBRARIES = {"sb3": "stable_baselines3", "sbx": "sbx"}
# SBX's critics give one number. With a last layer of 51, they take the products that jaxpg's 51 bins do.
_CRITICS = {"sbx-sac": [256, 256, 51], "sbx-sac-without-bins": [256, 256]}


def _learning(name: str, workload: Workload) -> Callable[[], float]:
    """Each run starts from new weights, as jaxpg's does: what a step costs depends on the policy."""
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env

    class Clock(BaseCallback):
        def __init__(self) -> None:
            super().__init__()
            self.rollout_starts: list[float] = []

        def _on_rollout_start(self) -> None:
            self.rollout_starts.append(time.perf_counter())

        def _on_step(self) -> bool:
            return True

    def rate() -> float:
        env = make_vec_env(workload.env.removeprefix("gym/"), workload.num_envs)
        model = (
            _sac(env, workload, _CRITICS[name])
            if name in _CRITICS
            else sb3_ppo(_LIBRARIES[name], env, workload)
        )
        model.learn(workload.steps, callback=(clock := Clock()))
        return (workload.steps - 2 * workload.batch_size) / (time.perf_counter() - clock.rollout_starts[2])

    return rate


def _sac(env: Any, workload: Workload, critic_sizes: list[int]) -> Any:
    """The work of jaxpg's defaults, but that its actor has no LayerNorm."""
    return importlib.import_module("sbx").SAC(
        "MlpPolicy",
        env,
        learning_starts=0,
        batch_size=128,
        train_freq=workload.rollout_length,
        gradient_steps=workload.rollout_length,
        policy_delay=2,
        policy_kwargs={"net_arch": {"pi": [128, 128], "qf": critic_sizes}, "layer_norm": True},
    )


def _bare(workload: Workload) -> Callable[[], float]:
    """Gymnasium's own vector of the environments, in one process, on actions drawn beforehand."""
    import gymnasium

    def rate() -> float:
        env = gymnasium.make_vec(workload.env.removeprefix("gym/"), workload.num_envs, "sync")
        env.reset(seed=0)
        actions = [env.action_space.sample() for _ in range(workload.steps // workload.num_envs)]
        started = time.perf_counter()
        for action in actions:
            env.step(action)
        return workload.steps / (time.perf_counter() - started)

    return rate


def main() -> None:
    name, workload = sys.argv[1], Workload(**json.loads(sys.argv[2]))
    rate = _bare(workload) if name == "bare" else _learning(name, workload)
    print("{}", flush=True)
    for _ in sys.stdin:
        print(json.dumps({"steps_per_second": rate()}), flush=True)


if __name__ == "__main__":
    main()
