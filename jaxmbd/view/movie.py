"""`animate`: a run as a film, for a notebook, a window or a file."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxmbd.core.atomic import replacing
from jaxmbd.core.errors import ModelError
from jaxmbd.core.extras import needing
from jaxmbd.fe.checks import positive, whole
from jaxmbd.solve.run import Run
from jaxmbd.view.drawing import Drawing, times_reached

MAX_FRAMES = 2000  # a GIF's are all held in memory


class Movie:
    """It plays in a notebook as the last value of a cell."""

    def __init__(self, drawing: Drawing, fps: float):
        from matplotlib import pyplot

        self._drawing, self._fps = drawing, fps
        # A layout for each frame would be slow and would jitter.
        drawing.figure.draw_without_rendering()
        drawing.figure.set_layout_engine("none")
        pyplot.close(drawing.figure)  # or a notebook would show a still copy too

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a ``.gif``, or an ``.mp4``, which needs ffmpeg or the ``video`` extra."""
        import matplotlib

        suffix = Path(path).suffix.lower()
        if suffix not in (".gif", ".mp4"):
            raise ModelError(f"A film's name must end in .gif or .mp4, not {Path(path).name!r}.")
        writer = "pillow" if suffix == ".gif" else "ffmpeg"
        settings: Any = {"animation.ffmpeg_path": _ffmpeg()} if writer == "ffmpeg" else {}
        with (
            replacing(path) as file,
            tempfile.TemporaryDirectory() as folder,
            matplotlib.rc_context(settings),
        ):
            self._animation().save(draft := Path(folder, f"film{suffix}"), writer=writer)
            file.write(draft.read_bytes())

    def show(self) -> None:
        """Play it in a window, from a script."""
        from matplotlib import pyplot

        window = pyplot.figure(self._drawing.figure)
        self._playing = self._animation()  # it stops once nothing refers to it
        pyplot.show()
        pyplot.close(window)

    def _repr_html_(self) -> str:
        import matplotlib

        with matplotlib.rc_context({"animation.embed_limit": np.inf}):  # or it drops late frames
            return self._animation().to_jshtml()

    def __repr__(self) -> str:
        return f"Movie of {len(self._drawing.times)} frames. Call its save(path) or show()."

    def _animation(self) -> Any:
        from matplotlib.animation import FuncAnimation

        drawing: Any = self._drawing
        return FuncAnimation(
            drawing.figure, drawing.show, len(drawing.times), interval=1000 / self._fps
        )


def animate(
    run: Run,
    path: str | os.PathLike[str] | None = None,
    *,
    signals: Iterable[str] = (),
    magnify: float = 1.0,
    frames: int = 100,
    fps: float = 20,
) -> Movie:
    """Play `run` as `draw` shows it. A failed run plays up to its failure.

    Args:
        path: A ``.gif`` or ``.mp4`` file to write.
        signals, magnify: As for `draw`.
        frames: The most to show. They are the output times nearest to evenly spaced ones.
        fps: Frames a second.
    """
    if not isinstance(run, Run):
        raise ModelError(f"animate needs a run, not a {type(run).__name__}. mb.draw shows a model.")
    if whole(frames, "frames", least=1) > MAX_FRAMES:
        raise ModelError(f"frames is {frames}, and the limit is {MAX_FRAMES}.")
    times, fps = times_reached(run), positive(fps, "fps")
    places = np.interp(np.linspace(times[0], times[-1], frames), times, np.arange(len(times)))
    rows = np.unique(places.round().astype(int))
    movie = Movie(Drawing.of_run(run, rows, signals, magnify), fps)
    if path is not None:
        movie.save(path)
    return movie


def _ffmpeg() -> str:
    import matplotlib

    if found := shutil.which(matplotlib.rcParams["animation.ffmpeg_path"]):
        return found
    with needing("imageio-ffmpeg", "Without ffmpeg, MP4 files"):
        import imageio_ffmpeg
    return imageio_ffmpeg.get_ffmpeg_exe()
