"""Arrays as callers have them, checked and put in the form that the compiled loops rely on."""

from __future__ import annotations

import numpy as np

from evsr_ros.errors import InputError
from evsr_ros.events.columns import MAX_SENSOR_SIDE
from evsr_ros.events.types import Events
from evsr_ros.frames.types import Keyframe


def checked_keyframe(keyframe: Keyframe) -> Keyframe:
    """Also takes 8 or 16 bits, and grey with no channel axis."""
    if not isinstance(keyframe.stamp_ns, int | np.integer):
        raise InputError(f"a stamp must be whole nanoseconds, not {keyframe.stamp_ns!r}")
    image = np.asarray(keyframe.image)
    image = image[..., None] if image.ndim == 2 else image
    if image.ndim != 3 or image.shape[2] not in (1, 3) or not image.size:
        raise InputError(f"an image must be (height, width, 1 or 3), not {image.shape}")
    if image.dtype in (np.uint8, np.uint16):
        image = np.divide(image, 256**image.itemsize - 1, dtype=np.float32)
    elif image.dtype.kind != "f" or not -0.001 <= image.min() <= image.max() <= 1.001:
        raise InputError("an image must be uint8, uint16, or floating point from 0 to 1")
    image = np.array(image, np.float32, order="C")  # A copy, as a camera may reuse its buffer.
    return Keyframe(int(keyframe.stamp_ns), image, keyframe.frame_id)


def checked_events(events: Events) -> Events:
    """Also takes other integer types, and polarities that are bool or -1 and 1."""
    width, height = int(events.width), int(events.height)
    t_ns, x, y, on = map(np.asarray, (events.t_ns, events.x, events.y, events.on))
    if not t_ns.shape == x.shape == y.shape == on.shape == (len(t_ns),):
        raise InputError("the events' t_ns, x, y and on must be flat, and of one length")
    if any(column.dtype.kind not in "iu" for column in (t_ns, x, y)):
        raise InputError("the events' t_ns, x and y must be integers")
    if max(width, height) > MAX_SENSOR_SIDE:
        raise InputError(f"a {width}x{height} sensor is over the limit of {MAX_SENSOR_SIDE} a side")
    if min(x.min(), y.min()) < 0 or x.max() >= width or y.max() >= height:
        raise InputError(f"there are events outside the {width}x{height} sensor")
    return Events(
        width,
        height,
        np.array(t_ns, np.int64),
        np.array(x, np.uint16),
        np.array(y, np.uint16),
        (on > 0).view(np.uint8),
    )
