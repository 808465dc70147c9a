"""A suite that is not installed names the command that installs it."""

import sys

import pytest

from jaxpg.cli.main import main

PACKAGES = {
    "brax": "brax",
    "playground": "mujoco_playground",
    "craftax": "craftax",
    "jumanji": "jumanji",
    "pgx": "pgx",
}


@pytest.mark.parametrize("suite", PACKAGES)
def test_a_missing_extra_names_its_install_command(suite, monkeypatch, capsys):
    # None in sys.modules makes an import fail, whether or not the package is here.
    for module in [
        PACKAGES[suite],
        *(name for name in sys.modules if name.startswith(f"{PACKAGES[suite]}.")),
    ]:
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"jaxpg.envs.{suite}", raising=False)
    assert main(["check-env", f"{suite}/anything"]) == 2
    assert f'pip install ".[{suite}]"' in capsys.readouterr().err
