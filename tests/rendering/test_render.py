import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxpg
from jaxpg.envs.base import Environment, Transition
from jaxpg.evaluating.stage import Stage
from jaxpg.networks.agent import make_agent
from jaxpg.rendering.drawing import find_scene
from jaxpg.rendering.render import play as play_on
from jaxpg.rendering.render import write_video
from jaxpg.rendering.scenes import Moment, Scene
from jaxpg.spaces.box import Box
from jaxpg.spaces.observations import Field
from jaxpg.training.policy import Policy
from jaxpg.training.task import make_task


class Adder(Environment):
    """Pays the action, and ends once they add up to `goal`. It draws their sum as a shade of red."""

    action_space = Box.between(-np.inf, np.inf, ())
    time_limit = 5

    def __init__(self, goal):
        self.goal = goal

    def reset(self, key, varied):
        return jnp.zeros(1), jnp.float32(0)

    def step(self, key, state, action, varied):
        return Transition(jnp.zeros(1), state + action, action, state + action >= self.goal)

    def render(self, state):
        return np.full((4, 4, 3), [10 * state, 0, 0], np.uint8)


def task(env, **settings):
    return make_task(jaxpg.Config(**settings), env)


def play(policy, vector, seed, sample):
    return play_on(Stage(jaxpg.Config(), 0, None, {}), policy, vector, seed, sample)


@pytest.fixture(scope="module")
def counter():
    """A policy with memory, whose greedy actions are 1, 2, 3, ..."""

    def apply(params, carry, obs, episode_start):
        carry = jnp.where(episode_start[0, :, None], 0, carry) + 1
        return carry, ((carry[None], jnp.zeros(1)), jnp.zeros(episode_start.shape))

    network = jaxpg.Network(lambda key, obs: {}, lambda batch: jnp.zeros((batch, 1)), apply)
    return Policy(make_agent(jaxpg.Config(), Field((1,), "float32"), Adder.action_space, network), {}, {})


@pytest.mark.parametrize(("goal", "sums"), [(6, [0, 1, 3, 6]), (99, [0, 1, 3, 6, 10, 15])])
def test_a_frame_for_each_state_up_to_termination_or_the_time_limit(counter, tmp_path, goal, sums):
    env = Adder(goal)
    last = write_video(
        play(counter, task(env), 0, sample=False), find_scene(env, "Adder"), tmp_path / "a.gif"
    )
    assert (last.step, last.total, last.ended) == (len(sums) - 1, sums[-1], True)
    with Image.open(tmp_path / "a.gif") as gif:
        reds = [
            gif.seek(frame) or gif.convert("RGB").getpixel((200, 200))[0] for frame in range(gif.n_frames)
        ]
    assert reds == pytest.approx([10 * total for total in sums], abs=3)


def test_sampled_episodes_follow_the_seed(counter):
    first, again, other = (
        [m.total for m in play(counter, task(Adder(99)), seed, sample=True)] for seed in (1, 1, 2)
    )
    assert first == again != other


def test_an_action_is_held_as_in_training_and_the_state_is_the_environments_own(counter):
    moments = list(play(counter, task(Adder(99), action_repeat=2, on_divergence="reset"), 0, sample=False))
    assert [moment.state for moment in moments] == [0, 2, 6, 9]  # the time limit falls inside the third


@pytest.mark.parametrize("redraw", [False, True])
def test_each_seed_draws_the_ranges_and_the_moments_say_what_it_drew(counter, redraw):
    class Gain(Adder):
        params = {"gain": 1.0}

        def step(self, key, state, action, varied):
            return super().step(key, state, varied["gain"] * action, varied)

    ranged = task(Gain(1), env_ranges={"gain": (2, 3)}, redraw_ranges=redraw)
    lasts = [list(play(counter, ranged, seed, sample=False))[-1] for seed in (0, 1)]
    assert all(2 <= last.total == last.varied["gain"] <= 3 for last in lasts)
    assert lasts[0].total != lasts[1].total


def fading(count, fps):
    """`count` steps, each a little redder, in a picture whose sides are odd."""
    moments = [Moment(step, 0.0, step, step == count) for step in range(count + 1)]
    return moments, Scene(lambda step: Image.new("RGB", (201, 51), (step, 0, 0)), fps)


@pytest.mark.parametrize("fps", [8, 30, 50.000001, 125])
def test_a_gif_lasts_as_long_as_the_episode(tmp_path, fps):
    write_video(*fading(30, fps), tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        durations = [gif.seek(frame) or gif.info["duration"] for frame in range(gif.n_frames)]
    assert len(durations) == (31 if fps < 51 else 11) and min(durations) >= 20
    assert sum(durations[:-1]) == pytest.approx(30_000 / fps, abs=5)


@pytest.mark.extras
def test_an_mp4_lasts_as_long_as_the_episode_and_ends_on_its_last_state(tmp_path):
    import av

    write_video(*fading(250, 125), tmp_path / "a.mp4")
    with av.open(tmp_path / "a.mp4") as video:
        frames = list(video.decode(video=0))
    assert frames[-1].time == pytest.approx(2, abs=0.03)
    assert frames[-1].to_image().getpixel((100, 25)) == pytest.approx((250, 0, 0), abs=6)


def test_a_scene_shows_the_parameters_that_the_episode_drew():
    env = jaxpg.make_env("CartPole-v1")
    _, start = env.reset(jax.random.key(0), {})
    drawn = find_scene(env, "pole", {"length": 1.0}).draw(start)

    def pixels_unlike(params):
        fixed = find_scene(jaxpg.make_env("CartPole-v1", params), "pole").draw(start)
        return (np.asarray(drawn) != np.asarray(fixed)).any(axis=-1).sum()

    assert pixels_unlike({"length": 1}) == 0 < pixels_unlike({})
