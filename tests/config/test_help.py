"""The help of the settings follows from their declarations."""

import pydoc

import jaxpg
from jaxpg.config.fields import SETTINGS, plain_help


def test_help_explains_every_setting_with_its_default():
    page = pydoc.render_doc(jaxpg.Config, renderer=pydoc.plaintext)
    words = " ".join(page.replace("|", " ").split())
    for name in SETTINGS:
        assert f" {name} [" in words and f"]: {plain_help(name)}." in words
        assert f" {name} []" not in words
    assert "gamma [0.99]: the discount. Can be swept." in words
    assert "num_envs [ppo, imitate, trpo: 32; a2c, reinforce, shac: 16; reppo: 128; sac: 4]" in words
    assert "memory ['none']: the recurrent cell. One of none, gru, lstm, mingru." in words
