"""Environment parameters: overrides keep their type, and ranges are drawn from."""

import jax
import numpy as np
import pytest

from jaxpg import InputError
from jaxpg.envs.params import checked_params, draw_params

DEFAULTS = {"mass": 1.0, "size": 3, "windy": False, "goal": (0.0, 0.0), "gains": np.ones(2, np.float32)}


def test_an_override_takes_the_type_of_its_default():
    given = checked_params(DEFAULTS, {"mass": 2, "size": 1e2, "windy": True, "goal": [1, 2], "gains": 3})
    assert given.pop("gains").tolist() == [3, 3]
    assert repr(given) == repr({"mass": 2.0, "size": 100, "windy": True, "goal": (1.0, 2.0)})
    assert checked_params(DEFAULTS, {"size": 2.5}) == {"size": 2.5}
    with pytest.raises(InputError, match="windy must be true or false"):
        checked_params(DEFAULTS, {"windy": 1})


def test_draws_fill_their_ranges_independently():
    ranges = {"mass": (2, 4), "size": (1, 3), "gains": (2, 4)}
    draw = jax.jit(jax.vmap(lambda seed: draw_params(jax.random.key(seed), DEFAULTS, ranges)))
    drawn = jax.device_get(draw(np.arange(2000)))
    assert set(drawn["size"]) == {1, 2, 3}
    np.testing.assert_allclose(np.quantile(drawn["mass"], [0, 0.5, 1]), [2, 3, 4], atol=0.1)
    np.testing.assert_allclose(np.corrcoef([drawn["mass"], *drawn["gains"].T]), np.eye(3), atol=0.1)
