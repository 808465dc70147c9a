"""Settings as TOML."""

import math
import tomllib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jaxpg import Config, InputError, kinds
from jaxpg.algorithms import settings as algorithms
from jaxpg.config import variants
from jaxpg.config.fields import SETTINGS
from jaxpg.config.files import read_settings, to_toml
from jaxpg.learning.hyper import TRACED

FLOATS = st.floats(-1e30, 1e30)
SCALARS = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.text(max_size=6)


def values_of(kind):
    """Any value that `kind` accepts, leaning to the small counts that combine well."""
    match kind:
        case kinds.Count(low, high, auto):
            return st.sampled_from([low, 2, 4, 8, high] + ["auto"] * auto) | st.integers(low, high)
        case kinds.Real(low, high, ends):
            finite = st.floats(low, min(high, 1e30), exclude_min=ends[0] == "(", exclude_max=True)
            return finite | st.just(high) if ends[1] == "]" else finite
        case kinds.Choice(options):
            return st.sampled_from(options)
        case kinds.ListOf(item):
            return st.lists(values_of(item), max_size=3)
        case kinds.Table(item):
            return st.dictionaries(st.text(max_size=6), values_of(item), max_size=2)
    return {
        kinds.switch: st.booleans(),
        kinds.text: st.text(max_size=12),
        kinds.plain: SCALARS | st.lists(SCALARS, max_size=3),
        kinds.interval: st.tuples(FLOATS, FLOATS).map(sorted) | st.just("log:0.1:1e3"),
        algorithms.algorithm_name: st.sampled_from([*algorithms.DEFAULTS, "mine:Algorithm"]),
        algorithms.teacher_name: st.sampled_from(["runs/a b", "mine:rule"]),
        variants.checked_variant: st.builds(lambda g: {"env_params": {"g": g}}, SCALARS),
    }[kind]


AXES = st.sampled_from([[0.1, 0.5], "0.25,0.75", 0.3, "log:1e-4:0.1", "uniform:0.1:0.9"])
VALUES = {name: values_of(setting.kind) for name, setting in SETTINGS.items()}
VALUES["sweep"] = st.dictionaries(st.sampled_from(list(TRACED)), AXES, max_size=3)
VALUES["schedules"] = st.dictionaries(
    st.sampled_from([*TRACED, "env_params.g"]),
    st.sampled_from([[0.5, 0.1], "0.1:0.2:0.2", "log:0.1:1e-4"]),
    max_size=2,
)


@settings(derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_any_valid_config_round_trips_through_toml(data):
    config = Config(algo=data.draw(VALUES["algo"]))
    for name in data.draw(st.lists(st.sampled_from(list(SETTINGS)), min_size=10, max_size=25)):
        try:
            config = config.replace(**{name: data.draw(VALUES[name])})
        except InputError:
            continue
    restored = Config(**tomllib.loads(to_toml(config)))
    assert restored == config
    assert to_toml(restored) == to_toml(config)
    if config.num_members <= 64:
        assert restored.members() == config.members()


def test_a_file_from_a_windows_editor_reads(tmp_path):
    text = 'env = "Café:Task"\r\ntotal_steps = 1e6\r\ntarget_kl = inf\r\n[sweep]\r\ngamma = [0.9, 1]\r\n'
    (path := tmp_path / "run.toml").write_bytes(text.encode("utf-8-sig"))
    expected = {"env": "Café:Task", "total_steps": 10**6, "target_kl": math.inf, "sweep": {"gamma": (0.9, 1)}}
    assert read_settings(path) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed = 1\ngamma 0.9\n", "line 2"),
        (b"seed = 1\nhidden_sizes = [64,", "line 2"),
        ("gamma = 0.9\nseed =\u00a01\n".encode(), r"line 2.*'seed =\\xa01'"),
        (b"```toml\nseed = 1\n```\n", "line 1.*```toml"),
        (b"seed = 1\nseed = 2\n", "line 2"),
        (b"seed = 1\n# caf\xe9\n", "line 2 is not UTF-8"),
        ("seed = 1\n".encode("utf-16"), "not UTF-8"),
        (b"gama = 0.9\n", "did you mean 'gamma'"),
        (b"[ppo]\nseed = 1\n", "unknown setting 'ppo'"),
        (b"seed = 2020-01-01\n", "seed must be a number"),
        (None, "cannot read"),
    ],
)
def test_a_broken_file_is_named_with_its_fault(tmp_path, content, message):
    path = tmp_path / "run.toml"
    if content:
        path.write_bytes(content)
    with pytest.raises(InputError, match=message) as refusal:
        read_settings(path)
    assert str(path) in str(refusal.value)
