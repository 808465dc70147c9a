"""A peer in a process of its own: `python -m benchmarks.peers PEER WORKLOAD_JSON`.

It prints one JSON line once it is ready, and one more for each line that it reads: a timed run.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.workloads import Workload


def rejax_ppo(workload: Workload, **changes: Any) -> Any:
    """rejax's PPO at the workload's settings, with its evaluation off."""
    import gymnax
    import rejax
    from gymnax.wrappers import LegacyStepAPIWrapper

    class FiveValues(LegacyStepAPIWrapper):
        def __getattr__(self, name: str) -> Any:
            if name == "_env" or name.startswith("__"):  # rejax deep-copies it, and the stock one recurses
                raise AttributeError(name)
            return getattr(self._env, name)

    env, params = gymnax.make(workload.env)
    settings = {
        "num_envs": workload.num_envs,
        "num_steps": workload.rollout_length,
        "num_minibatches": workload.minibatches,
        "num_epochs": workload.epochs,
        "learning_rate": workload.learning_rate,
        "max_grad_norm": 0.5,
        "total_timesteps": workload.steps,
        "eval_freq": workload.steps,
        "skip_initial_evaluation": True,
        "agent_kwargs": {"activation": "tanh", "hidden_layer_sizes": (64, 64)},
    }
    ppo = rejax.PPO.create(env=FiveValues(env), env_params=params, **settings | changes)
    return ppo.replace(eval_callback=lambda *_: ())


def compile_rejax(workload: Workload) -> Callable[[], Any]:
    import jax

    ppo, keys = rejax_ppo(workload), jax.random.split(jax.random.PRNGKey(0), workload.num_seeds)
    # Initialisation stays out of the timing, as jaxpg's does; under vmap it can also hang the CPU.
    state = jax.jit(lambda keys: jax.lax.map(ppo.init_state, keys))(keys)

    def train(state: Any) -> Any:
        return ppo.train(train_state=state)[0]

    if workload.num_seeds == 1:
        state = jax.tree.map(lambda leaf: leaf[0], state)
    compiled = jax.jit(train if workload.num_seeds == 1 else jax.vmap(train)).lower(state).compile()
    return lambda: jax.block_until_ready(compiled(state))


def _plain(workload: Workload) -> Callable[[], Any]:
    import jax

    from benchmarks.plain_ppo import PlainPPO

    ppo, key = PlainPPO(workload), jax.random.key(0)
    state = jax.jit(ppo.init)(key)
    compiled = jax.jit(ppo.train).lower(state, key).compile()
    return lambda: jax.block_until_ready(compiled(state, key))


def sb3_ppo(library: str, env: Any, workload: Workload) -> Any:
    """The PPO of a `library` with Stable-Baselines3's interface, at the workload's settings."""
    return importlib.import_module(library).PPO(
        "MlpPolicy",  # separate 2×64 tanh networks
        env,
        n_steps=workload.rollout_length,
        batch_size=workload.batch_size // workload.minibatches,
        n_epochs=workload.epochs,
        learning_rate=workload.learning_rate,
        ent_coef=0.01,
        device="cpu",
    )


def _sb3(workload: Workload) -> Callable[[], Any]:
    from stable_baselines3.common.env_util import make_vec_env

    model = sb3_ppo("stable_baselines3", make_vec_env(workload.env, workload.num_envs), workload)
    return lambda: model.learn(workload.steps, reset_num_timesteps=False)


def main() -> None:
    module, prepare = {
        "rejax": ("rejax", compile_rejax),
        "plain": ("benchmarks.plain_ppo", _plain),
        "sb3": ("stable_baselines3", _sb3),
    }[sys.argv[1]]
    importlib.import_module(module)
    workload, started = Workload(**json.loads(sys.argv[2])), time.perf_counter()
    run = prepare(workload)
    print(json.dumps({"compile_seconds": time.perf_counter() - started}), flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        run()
        rate = workload.steps * workload.num_seeds / (time.perf_counter() - started)
        print(json.dumps({"steps_per_second": rate}), flush=True)


if __name__ == "__main__":
    main()
