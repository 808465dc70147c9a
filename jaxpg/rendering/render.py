"""A replay: the policy plays one episode, and its states become the frames of a GIF or an MP4."""

import contextlib
import itertools
import math
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import jax
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jaxpg.backends.tuning import TUNING
from jaxpg.config.fields import SETTINGS
from jaxpg.config.settings import Config
from jaxpg.envs.base import PLAYERS, Environment, Varied
from jaxpg.envs.host.pool import refusing_failures
from jaxpg.envs.host.task import HostTask
from jaxpg.envs.registry import EnvSource
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.base import Wrapped, Wrapper, unwrapped_env, unwrapped_state
from jaxpg.envs.wrappers.parameters import Redrawn
from jaxpg.errors import InputError
from jaxpg.evaluating.stage import Opponent, Stage, Subject, staged
from jaxpg.kinds import Count
from jaxpg.math.trees import at
from jaxpg.networks.custom import NetworkSource
from jaxpg.rendering.drawing import find_scene, refusing_failed_render, to_picture
from jaxpg.rendering.opengl import working_backend
from jaxpg.rendering.scenes import INK, Moment, Scene
from jaxpg.rendering.video import format_of
from jaxpg.store.output import writing
from jaxpg.training.policy import Policy
from jaxpg.training.rules import Rule
from jaxpg.types import EnvState

MAX_FRAMES = 20_000
"""Every frame of a GIF stays in memory until it is written."""

_WIDTHS = Count(200, 4096)  # the caption needs that much


def render(
    path: Subject,
    out: str | os.PathLike[str],
    member: int | None = None,
    *,
    checkpoint: str | int = "last",
    seed: int = 0,
    max_steps: int = 1000,
    sample: bool | None = None,
    width: int | None = None,
    camera: str | None = None,
    policy: Subject | None = None,
    opponent: Opponent = None,
    config: Config | None = None,
    env: EnvSource = None,
    network: NetworkSource | None = None,
    algorithm: object = None,
    allow_edits: bool = False,
) -> Moment:
    """Write a video of one episode of a policy, on the task that the run is evaluated on.

    Args:
        path: A run folder, a `Policy` or a function, as in `evaluate`; so are `policy` and `config`.
        out: The file to write, ending in .gif or .mp4.
        member: Which one plays, as in `load_policy`; so is `checkpoint`.
        seed: Of the episode's random draws.
        max_steps: Where a longer episode is cut.
        sample: As in `evaluate`; so is `allow_edits`.
        width: Of the picture, in pixels.
        camera: For Brax and Playground, one of the model's cameras, in place of one that follows the robot.
        opponent: In a game, as in `evaluate`.
        env: The run's own environment, if it was trained with one.
        network: The run's own network, if it was trained with one.
        algorithm: As in `load_policy`.

    Returns:
        The last moment drawn: its `step`, the `total` reward, and whether the episode `ended`.
    """
    format_of(out)  # refused before anything slow
    seed, max_steps = SETTINGS["seed"].kind("seed", seed), int(Count(1, MAX_FRAMES)("max_steps", max_steps))
    width = None if width is None else int(_WIDTHS("width", width))
    stage, player = staged(path, member, checkpoint, policy, config, env, network, algorithm, allow_edits)
    if sample is not None and not isinstance(player, Policy):
        raise InputError("sample has no effect with a function; to draw, let it take a key")
    ((vector, _),) = stage.arenas(player, {"": {}})
    played = play(stage, player, vector, seed, sample, opponent)
    name = stage.config.env if stage.env is None else "the environment"
    with _replay(vector, played, name, width, camera) as (moments, scene):
        held = player.action_repeat if isinstance(player, Policy) else stage.config.action_repeat
        per_action = scene._replace(fps=scene.fps / held)
        return write_video(itertools.islice(moments, max_steps + 1), per_action, Path(out), width)


@contextlib.contextmanager
def _replay(
    vector: VectorEnv, moments: Iterator[Moment], name: str, width: int | None, camera: str | None
) -> Iterator[tuple[Iterator[Moment], Scene]]:
    if isinstance(vector, HostTask):
        if camera is not None:
            raise InputError(f"{name} draws itself; choose its camera in env_options, when you train")
        with host_replay(vector, moments) as replay:
            yield replay
        return
    first, env = next(moments), unwrapped_env(vector.env)
    moments = itertools.chain([first], moments)
    if type(env).__module__ in ("jaxpg.envs.suites.brax", "jaxpg.envs.suites.playground"):
        from jaxpg.rendering.painter import robot_scene  # it needs their extras

        with robot_scene(env, first.varied, name, width, camera) as scene:  # type: ignore[arg-type]
            yield moments, scene
    elif camera is not None:
        raise InputError(f"{name} has no MuJoCo model, and so no camera to choose")
    else:
        yield moments, find_scene(env, name, first.varied)


def write_video(moments: Iterable[Moment], scene: Scene, out: Path, width: int | None = None) -> Moment:
    """Write a frame for each moment, with its step and the return so far.

    Where moments come faster than the format can show, it keeps every second or third, and the last.

    Args:
        moments: One at least, in order.
        scene: How to draw each.
        out: The file to write.
        width: What to scale the pictures to.

    Returns:
        The last moment.
    """
    write, max_fps = format_of(out)
    stride = math.ceil(round(scene.fps / max_fps, 3)) or 1  # 50.000001, from a float32's dt, is 50
    last: Moment

    def kept() -> Iterator[Moment]:
        nonlocal last
        for last in moments:
            if last.step % stride == 0:
                yield last
        if last.step % stride:
            yield last

    def frames() -> Iterator[Image.Image]:
        size = None
        for moment in kept():
            picture = scene.draw(moment.state)
            if size is None:  # that of the first picture holds for all
                size = (width, math.ceil(picture.height * width / picture.width)) if width else picture.size
            yield _frame(picture.resize(size), f"step {moment.step}    return {moment.total:.5g}")

    with writing(out) as file:
        write(frames(), scene.fps / stride, file)
    return last


def play(
    stage: Stage,
    player: Policy | Rule,
    vector: VectorEnv,
    seed: int,
    sample: bool | None,
    opponent: Opponent = None,
) -> Iterator[Moment]:
    """Every moment of one episode in `vector`, from the reset to the final state."""
    seat = seed % PLAYERS  # so a game's policy has either seat, by the seed
    numbers = seat + np.arange(vector.episodes_at_once(1, 1), dtype=np.int32)
    evaluator, contestant = stage.entrant(player, vector, sample, opponent, TUNING["plain"])
    deal = stage.deal(jax.random.key(seed), numbers, numbers == seat)
    for step, (so_far, moved) in enumerate(evaluator.watch(contestant, deal)):
        returns = so_far.returns[:, seat] if evaluator.opponents.names else so_far.mean_returns
        batch = jax.device_get((returns, so_far.playing, moved.state, so_far.envs.varied))
        total, playing, state, varied = at(batch, (0, ...))
        varied = {**varied, **_redrawn(vector.env, state)}
        yield Moment(step, float(total), unwrapped_state(state), not playing, varied)


def _redrawn(env: Environment, state: EnvState) -> Varied:
    """The parameters that a wrapper drew for this episode, and keeps in its state."""
    while isinstance(env, Wrapper):
        if isinstance(env, Redrawn) and isinstance(state, Wrapped):  # one on the host has no state here
            return state.own
        env, state = env.inner, state.inner if isinstance(state, Wrapped) else state
    return {}


def _frame(picture: Image.Image, caption: str) -> Image.Image:
    frame = Image.new("RGB", (max(picture.width, 200), picture.height + 24), "white")
    frame.paste(picture, ((frame.width - picture.width) // 2, 0))
    ImageDraw.Draw(frame).text((8, picture.height + 4), caption, INK, ImageFont.load_default(14))
    return frame


@contextlib.contextmanager
def host_replay(task: HostTask, played: Iterator[Moment]) -> Iterator[tuple[Iterator[Moment], Scene]]:
    """The moments that are `played`, each with its picture as its `state`, and how to draw them."""
    task.draws, label = True, task.host.label

    def picture() -> Image.Image:
        with refusing_failed_render(label):
            if task.in_play and (drawn := task.in_play.pool.render()) is not None:
                return to_picture(drawn)
        raise InputError(
            f'cannot draw {label}: its render method gave nothing; it needs render_mode="rgb_array"'
        )

    def moments() -> Iterator[Moment]:
        for moment in played:
            if not (moment.ended and task.host.in_lockstep):  # a vector environment may have reset already
                latest = picture()
            yield moment._replace(state=latest)

    with contextlib.closing(task), _opengl_without_a_display(task), refusing_failures(label):
        yield moments(), Scene(lambda picture: picture, task.host.metadata.get("render_fps") or 30)


@contextlib.contextmanager
def _opengl_without_a_display(task: HostTask) -> Iterator[None]:
    """Gymnasium's MuJoCo tasks would try to open a window first, and crash where there is no display."""
    has_a_way = any(map(os.environ.get, ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")))
    if has_a_way or sys.platform != "linux" or not task.host.draws_with_mujoco:
        yield
        return
    os.environ["MUJOCO_GL"] = working_backend()
    try:
        yield
    finally:
        del os.environ["MUJOCO_GL"]
