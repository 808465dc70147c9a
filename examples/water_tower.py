"""A town's water tower over one day, in physical units, from its operators' rule to a constrained policy.

The reward is minus the electricity bill. The cost is how far, and for how long, the level is below the
reserve that is kept for fires. From this folder, with the onnx extra: python water_tower.py
"""

import jax
import jax.numpy as jnp

import jaxpg

SECONDS, DAY = 1800.0, 86_400.0
AREA, HEIGHT, RESERVE, LIFT = 120.0, 8.0, 3.0, 40.0  # m², and then m
MOST_FLOW = 0.06  # m³/s


class Tower(jaxpg.Environment):
    action_space, time_limit = jaxpg.Box.between(0.0, MOST_FLOW, ()), 48
    params = {"efficiency": 0.7, "peak_price": 0.32}

    def reset(self, key, varied):
        level, thirst = jax.random.uniform(key, (2,))
        state = {"level": RESERVE + 2 * level, "thirst": 0.014 + 0.012 * thirst, "time": jnp.float32(0)}
        return self.observe(state, self.params | varied), state

    def step(self, key, state, flow, varied):
        params = self.params | varied
        seen = self.observe(state, params)
        drawn = seen["demand_m3_per_s"] * (1 + 0.2 * jax.random.normal(key))
        level = jnp.clip(state["level"] + (flow - drawn) * SECONDS / AREA, 0, HEIGHT)
        head = LIFT + level + 4000 * flow**2  # the last is the pipe's friction
        kilowatts = 9.81 * flow * head / params["efficiency"]
        bill = kilowatts * SECONDS / 3600 * seen["price_per_kwh"]
        shortfall = jnp.maximum(RESERVE - level, 0) * SECONDS / 3600  # metre-hours
        state = state | {"level": level, "time": state["time"] + SECONDS}
        midnight = state["time"] >= DAY
        return jaxpg.Transition(
            self.observe(state, params), state, -bill, midnight, info={"shortfall": shortfall}
        )

    def observe(self, state, params):
        hour = state["time"] / 3600
        is_peak = ((hour >= 7) & (hour < 11)) | ((hour >= 17) & (hour < 21))
        return {
            "level_m": state["level"],
            "hour": hour,
            "demand_m3_per_s": state["thirst"] * (1 - 0.6 * jnp.cos(2 * jnp.pi * (hour - 2) / 24)),
            "price_per_kwh": jnp.where(is_peak, params["peak_price"], 0.11),
        }


def rule(obs):
    """Pump what the town draws, and steer the level to just above the reserve."""
    return obs["demand_m3_per_s"] + (RESERVE + 0.2 - obs["level_m"]) * AREA / SECONDS


if __name__ == "__main__":
    task = jaxpg.Config(env="water_tower:Tower")
    jaxpg.configure(task)
    jaxpg.train(task.replace(algo="imitate", teacher=rule), "runs/clone", progress=True)
    jaxpg.train(
        task.replace(init_from="runs/clone", cost_limits={"shortfall": 0.5}), "runs/tower", progress=True
    )
    saving = jaxpg.evaluate("runs/tower", checkpoint="best", against=rule, seed=1)
    print(f"It saves {saving.mean():.2f} a day against the rule")
    jaxpg.export("runs/tower", "tower.onnx")
