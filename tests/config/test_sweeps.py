"""From sweeps to members."""

import numpy as np
import pytest

from jaxpg import Config, InputError


def test_a_grid_is_crossed_with_seeds():
    config = Config(seed=5, num_seeds=2, sweep={"gamma": "0.9,0.99", "clip_eps": np.array([0.1, 0.2, 0.3])})
    expected = [
        (s, {"gamma": g, "clip_eps": c}) for g in (0.9, 0.99) for c in (0.1, 0.2, 0.3) for s in (5, 6)
    ]
    assert config.members() == expected
    assert config.num_members == 12


def test_draws_are_seeded_and_spread_on_their_scale():
    config = Config(sweep={"learning_rate": "log:1e-5:1e-1", "gamma": "uniform:0.5:1"}, sweep_draws=1000)
    rates, gammas = np.array([list(member.settings.values()) for member in config.members()]).T
    np.testing.assert_allclose(np.quantile(np.log10(rates), [0, 0.5, 1]), [-5, -3, -1], atol=0.2)
    np.testing.assert_allclose(np.quantile(gammas, [0, 0.5, 1]), [0.5, 0.75, 1], atol=0.03)
    assert abs(np.corrcoef(np.log(rates), gammas)[0, 1]) < 0.1
    assert config.replace(sweep_draws=3).members() == config.members()[:3]
    assert config.replace(sweep_seed=1).members() != config.members()


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"num_envs": [8, 16]}, "num_envs cannot be swept: it sets a shape"),
        ({"seed": [1, 2]}, "num_seeds"),
        ({"gama": [0.9]}, "did you mean 'gamma'"),
        ({"gamma": [0.9, 2]}, "gamma must be in"),
        ({"gamma": []}, "at least one value"),
        ({"gamma": [0.9, 0.9]}, "none twice"),
        ({"gamma": "log:0:1"}, "above 0 for log"),
        ({"gamma": "uniform:0.9:0.1"}, "LOW below HIGH"),
        ({"gamma": "normal:0:1"}, "uniform:LOW:HIGH"),
        ({"max_kl": [0.1, 0.2]}, "max_kl has no effect with algo ppo"),
        (dict.fromkeys(["gamma", "gae_lambda"], np.linspace(0, 1, 300)), "90,000 members"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused(sweep, message):
    with pytest.raises(InputError, match=message):
        Config(sweep=sweep)
