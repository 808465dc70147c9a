"""A policy gradient without a critic: episodes that share a start are each other's baseline.

Each episode's advantage is its return less the mean of the others in its group (Kool et al., 2019). A hard
start then counts as much as an easy one. From this folder:

    jaxpg train --env maze:Maze --algo group_baseline:GroupBaseline --eval-sample
"""

import jax
import jax.numpy as jnp

import jaxpg


class GroupBaseline(jaxpg.Algorithm):
    default_settings = {
        "num_envs": 128,
        "rollout_length": 8,
        "estimator": "trajectory",  # so that episodes are played to their ends
        "learning_rate": 3e-3,
        "epochs": 2,
        "minibatches": 4,
        "clip_eps": 0.2,
        "entropy_coef": 0.003,
        "max_grad_norm": 0.5,
    }
    fixed_settings = ("estimator",)
    default_options = {"episodes_per_start": 8}
    option_ranges = {"episodes_per_start": (2, 2**16)}

    def heads(self):
        return {"policy": super().heads()["policy"]}

    def groups(self, now):
        """That of each environment. A group may span devices."""
        return now.env_numbers // self.options["episodes_per_start"]

    def choose_starts(self, key, params, state, now):
        return state, jax.vmap(jax.random.fold_in, (None, 0))(key, self.groups(now))

    def estimate(self, key, params, state, rollout, now):
        """Only each environment's first episode counts, since short ones would be played more often."""
        first = rollout.counts & (rollout.time == jnp.arange(len(rollout.time))[:, None])
        returns, groups = rollout.reward.sum(0, where=first), self.groups(now)
        nothing = jnp.zeros(self.settings["num_envs"])
        totals, sizes = now.sum_over_devices((nothing.at[groups].add(returns), nothing.at[groups].add(1)))
        others = (totals[groups] - returns) / jnp.maximum(sizes[groups] - 1, 1)
        advantage = jnp.broadcast_to(returns - others, first.shape)
        return state, jaxpg.Batch(rollout._replace(used=first), advantage, jnp.zeros_like(advantage))

    def loss(self, outputs, samples, now):
        log_probs = outputs.policy.log_prob(samples.action), samples.log_prob
        terms = {
            "policy_loss": jaxpg.clipped_surrogate_loss(*log_probs, samples.advantage, now.hyper.clip_eps),
            "entropy": outputs.policy.entropy(),
        }
        return terms["policy_loss"] - now.hyper.entropy_coef * terms["entropy"], terms
