"""Frames to a file: a GIF with Pillow, or an MP4 with PyAV."""

import itertools
import os
from collections.abc import Callable, Iterable
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, NamedTuple

from PIL import Image, ImageOps

from jaxpg.errors import InputError, how_to_install
from jaxpg.store.output import check_suffix

FINAL_PAUSE_MS = 1000
_LONGEST_FRAME = 60  # seconds


class Format(NamedTuple):
    """A kind of file."""

    write: Callable[[Iterable[Image.Image], float, BinaryIO], None]
    """Takes RGB frames of one size, how many of them make a second, and the file."""

    max_fps: float
    """The most frames a second that players show at their true speed."""


def format_of(out: str | os.PathLike[str]) -> Format:
    """The format that the name `out` asks for, if it can be written here."""
    if check_suffix(out, (".gif", ".mp4")).suffix.lower() == ".gif":
        return Format(_write_gif, 50)  # browsers slow down a frame of under two hundredths of a second
    try:
        import av  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"writing {Path(out).name} needs PyAV; {how_to_install('video')}, or write a .gif"
        ) from error
    return Format(_write_mp4, 60)


def _write_gif(frames: Iterable[Image.Image], fps: float, file: BinaryIO) -> None:
    first, *rest = (frame.quantize(method=Image.Quantize.MAXCOVERAGE) for frame in frames)
    # GIF counts in hundredths of a second. Rounding the times, not the durations, keeps the speed true.
    times = [10 * round(100 * index * min(1 / fps, _LONGEST_FRAME)) for index in range(len(rest) + 1)]
    durations = [end - start for start, end in itertools.pairwise(times)] + [FINAL_PAUSE_MS]
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)


def _write_mp4(frames: Iterable[Image.Image], fps: float, file: BinaryIO) -> None:
    import av

    with av.open(file, "w", format="mp4") as container:
        rate = Fraction(max(fps, 1 / _LONGEST_FRAME)).limit_denominator(1000)
        stream = container.add_stream("h264", rate, pix_fmt="yuv420p")  # what every browser plays
        for index, frame in enumerate(frames):
            # H.264 needs even sides.
            even = ImageOps.expand(frame, (0, 0, frame.width % 2, frame.height % 2), "white")
            if index == 0:
                stream.width, stream.height = even.size
            container.mux(stream.encode(av.VideoFrame.from_image(even)))
        container.mux(stream.encode())
