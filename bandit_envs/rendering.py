"""The ``rgb_array`` frame: a bar chart of the actions' mean rewards."""

import numpy as np
from numpy.typing import NDArray

from .validation import Floats

Frame = NDArray[np.uint8]

HEIGHT, WIDTH, _MARGIN = 240, 400, 12
BACKGROUND, AXIS, OTHER = (255, 255, 255), (60, 60, 60), (190, 190, 190)
BEST, PLAYED = (0, 114, 178), (230, 159, 0)
_MAX_BARS = 100


def draw_bar_chart(values: Floats, played: int | None) -> Frame:
    """One bar an action: the played one orange, the best one blue if it was not played."""
    best = int(values.argmax())
    sample = np.linspace(0, len(values) - 1, min(len(values), _MAX_BARS)).round().astype(int)
    shown = sorted({*sample.tolist(), best, best if played is None else played})
    low, high = min(values.min(), 0.0), max(values.max(), 0.0)
    pixels_per_unit = (HEIGHT - 2 * _MARGIN) / (high - low or 1.0)
    zero = HEIGHT - _MARGIN + round(low * pixels_per_unit)
    edges = np.linspace(_MARGIN, WIDTH - _MARGIN, len(shown) + 1).round().astype(int)

    frame = np.full((HEIGHT, WIDTH, 3), BACKGROUND, dtype=np.uint8)
    for action, left, right in zip(shown, edges, edges[1:], strict=False):
        top, bottom = sorted([zero, zero - round(values[action] * pixels_per_unit)])
        color = PLAYED if action == played else BEST if action == best else OTHER
        frame[top - 2 : bottom + 3, left : right - 1] = color  # padded, so that a value of 0 is visible
    frame[zero, _MARGIN:-_MARGIN] = AXIS
    return frame
