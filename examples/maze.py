"""Procedural mazes of 7 × 7 cells, with a start and a goal. A level is a number, and always the same maze.

From this folder, with levels that training never meets as a held-out task:

    jaxpg train --env maze:Maze --env-params levels=64 --eval-sample \
        --eval-tasks unseen.env_params.first_level=1000000 unseen.env_params.levels=1000000
"""

import jax
import jax.numpy as jnp

import jaxpg

SIDE = 7
MOVES = jnp.array([[-1, 0], [0, 1], [1, 0], [0, -1]])  # north, east, south, west


class Maze(jaxpg.Environment):
    """The agent sees its place, where the goal lies, and the doors of the cells around it."""

    action_space, time_limit = jaxpg.Discrete(4), 48
    params = {"levels": 4096, "first_level": 0}

    def reset(self, key, varied):
        """`jax.random.key(n)` starts the n-th level, and a random key any of them."""
        params = self.params | varied
        number = (jax.random.key_data(key)[-1] % jnp.uint32(params["levels"])).astype(jnp.int32)
        draws = jax.random.uniform(jax.random.key(params["first_level"] + number), (SIDE**2 + 2,))
        start = jnp.int32(draws[-2] * SIDE**2)
        goal = (start + 1 + jnp.int32(draws[-1] * (SIDE**2 - 1))) % SIDE**2
        place, goal = (jnp.stack(jnp.divmod(cell, SIDE)) for cell in (start, goal))
        state = {
            "doors": doors(draws[:-2].reshape(SIDE, SIDE)),
            "place": place,
            "goal": goal,
            "level": number,
        }
        return self.observe(state), state

    def step(self, key, state, action, varied):
        row, column = state["place"] + 1
        is_open = state["doors"][row, column] >> action & 1
        state = state | {"place": state["place"] + is_open * MOVES[action]}
        arrived = (state["place"] == state["goal"]).all()
        return jaxpg.Transition(self.observe(state), state, arrived, arrived, info={"level": state["level"]})

    def observe(self, state):
        around = jax.lax.dynamic_slice(state["doors"], state["place"], (3, 3))
        bits = around.reshape(-1, 1) >> jnp.arange(4, dtype=jnp.uint8) & 1
        return jnp.concatenate(
            [bits.ravel(), state["place"], state["goal"] - state["place"]], dtype=jnp.float32
        )


def doors(draws):
    """A bit for each move that a cell allows, inside a border of solid cells.

    Each cell opens north or east, as its draw says. That joins any two cells by exactly one path.
    """
    rows, columns = jnp.indices((SIDE, SIDE))
    north = (rows > 0) & ((draws < 0.5) | (columns == SIDE - 1))
    east = ~north & (columns < SIDE - 1)
    south, west = jnp.roll(north, -1, 0), jnp.roll(east, 1, 1)
    return jnp.pad(north + 2 * east + 4 * south + 8 * west, 1).astype(jnp.uint8)
