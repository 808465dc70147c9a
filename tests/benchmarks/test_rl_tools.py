"""rl-tools counts as a peer only when it learns and multiplies with BLAS, and the ratios are paired."""

import importlib.metadata

import pytest

import jaxpg
from benchmarks import rl_tools


def test_jaxpg_takes_the_settings_of_the_example():
    config = jaxpg.Config(**rl_tools.SETTINGS)
    assert (config.batch_size, config.batch_size / config.minibatches) == (4096, 256)


def test_the_ratio_is_the_median_of_the_pairs(capsys):
    rates = [(10, 20), (40, 10), (90, 30)]  # the ratio of the medians would be 2
    rl_tools.report(
        [
            (
                {"steps_per_second": ours, "eval_return": -150},
                {"steps_per_second": theirs, "eval_return": -170},
            )
            for ours, theirs in rates
        ]
    )
    assert capsys.readouterr().out.splitlines()[-1] == (
        f"| {importlib.metadata.version('jax')} | 40 | 20 | 3.00 (0.50 to 4.00) "
        "| -150 (-150 to -150) | -170 (-170 to -170) |"
    )


def test_a_missing_package_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.path", [])
    with pytest.raises(rl_tools.NoPeer, match=r"rltools is missing.*\[rltools\]"):
        rl_tools.build(tmp_path / "peer")


@pytest.mark.extras
@pytest.mark.slow
def test_the_peer_learns(tmp_path):
    run = rl_tools.run_peer(rl_tools.build(tmp_path / "peer"), 300_000, seed=0)
    assert run["steps"] == 74 * 4096
    assert run["eval_return"] > -300  # a random policy has about -1,200


@pytest.mark.extras
@pytest.mark.slow
def test_a_build_without_blas_is_refused(tmp_path):
    program = rl_tools.build(tmp_path / "peer", ["-std=c++17", "-O1"])
    with pytest.raises(rl_tools.NoPeer, match="did not multiply with BLAS"):
        rl_tools.run_peer(program, 1, seed=0)
