"""First guesses at a rig, from features that the change between frames and the events share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from evsr_ros.rig.calibrate.pairs import Pair, Picture
from evsr_ros.rig.lens import Camera, Points, resizing, transform

_SIDE = 320
_PAIRS = 6
_FEATURES = 300
_RATIO = 0.85
"""A match counts if it is this much nearer than the runner-up."""
_TOLERANCE = 0.015
"""As a share of the frame's longer side. It allows for tilt, and for a lag that is not exact."""
_LEAST_MATCHES = 6


class Guess(NamedTuple):
    homography: NDArray[np.float64]
    lag_ns: int
    matches: int


_Features = tuple[Points, NDArray[np.float32]]


def guesses(
    pairs: Sequence[Pair], lags_ns: Sequence[int], event_camera: Camera, frame_camera: Camera
) -> list[Guess]:
    """A turn, zoom and shift for each lag, plain and mirrored. The best supported comes first."""
    pairs = pairs[:: -(-len(pairs) // _PAIRS)]
    # Features do not survive a mirror, and a beam splitter has one.
    in_frames = {
        mirror: [_describe(pair.change(), frame_camera, mirror) for pair in pairs]
        for mirror in (False, True)
    }
    found = []
    for lag_ns in lags_ns:
        in_events = [_describe(pair.crossed(lag_ns), event_camera, False) for pair in pairs]
        for mirror, targets in in_frames.items():
            matches = np.concatenate(list(map(_match, in_events, targets)), axis=1)
            if matches.shape[1] < _LEAST_MATCHES:
                continue
            flip = np.diag([-1.0 if mirror else 1.0, 1.0, 1.0])
            similarity, agree = cv2.estimateAffinePartial2D(
                matches[0],
                transform(flip, matches[1]),
                ransacReprojThreshold=_TOLERANCE * max(frame_camera.size),
                maxIters=5000,
            )
            if similarity is not None and agree.sum() >= _LEAST_MATCHES:
                homography = flip @ np.vstack([similarity, (0, 0, 1)])
                found.append(Guess(homography, lag_ns, int(agree.sum())))
    return sorted(found, key=lambda guess: -guess.matches)


def _describe(change: Picture, camera: Camera, mirror: bool) -> _Features:
    """Undistorted places and SIFT descriptors."""
    zoom = min(_SIDE / max(camera.size), 2)
    size = max(round(camera.size[0] * zoom), 1), max(round(camera.size[1] * zoom), 1)
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
    small = cv2.resize(np.nan_to_num(change), size[::-1], interpolation=method)
    small = small - np.median(small)
    # The level that a typical edge reaches, however few pixels changed.
    level = 2 * np.sum(small**2) / max(np.abs(small).sum(), 1e-6) + 1e-6
    picture = (128 + 127 * np.tanh(small / level)).astype(np.uint8)
    sift = cv2.SIFT.create(_FEATURES, contrastThreshold=0.02)
    points, descriptors = sift.detectAndCompute(cv2.flip(picture, 1) if mirror else picture, None)
    if len(points) < 2:
        return np.empty((0, 2)), np.empty((0, 128), np.float32)
    places = np.array([point.pt for point in points])
    if mirror:
        places[:, 0] = size[1] - 1 - places[:, 0]
    places = camera.undistort(transform(resizing(size, camera.size), places))
    return places, np.asarray(descriptors, np.float32)


def _match(source: _Features, target: _Features) -> NDArray[np.float64]:
    """(2, n, 2): places in the source and in the target."""
    if not (len(source[0]) and len(target[0])):
        return np.empty((2, 0, 2))
    # One source for each target, or RANSAC would favour shrinking everything to a point.
    clear = {
        best.trainIdx: best.queryIdx
        for best, second in cv2.BFMatcher().knnMatch(source[1], target[1], k=2)
        if best.distance < _RATIO * second.distance
    }
    return np.stack([source[0][list(clear.values())], target[0][list(clear)]])
