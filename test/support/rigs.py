"""Generated rigs: two cameras that watch one scene, and drivers with clocks of their own."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np

from evsr_ros.events.encoder import Encoder
from evsr_ros.events.types import Events, Packet, Triggers
from evsr_ros.frames.types import Keyframe
from evsr_ros.pipeline.core import Pipeline
from evsr_ros.pipeline.settings import Settings
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.lens import Camera, Size, pixel_centres, resizing, transform
from evsr_ros.training.showcase import Showcase
from evsr_ros.training.simulator import EventSimulator, SensorModel

MS = 10**6
START_NS = 1_700_000_000 * 10**9
PERIOD_NS = 40 * MS
EVT3_WRAP_NS = 1000 << 24


@dataclass(frozen=True)
class Take:
    """What both cameras saw, on the true clock. Events begin before the frames and end after."""

    keyframes: list[Keyframe]
    events: Events
    picture: Callable[[int], np.ndarray]
    """The frame camera's view at any stamp."""


def random_rig(seed: int, event_size: Size, frame_size: Size, *, mirror: bool, degrees: float):
    """An event camera that is turned, zoomed, shifted and tilted against the frame camera."""
    random = np.random.default_rng(seed)
    zoom = random.uniform(0.75, 1.15) * frame_size[1] / event_size[1]
    spin = zoom * np.exp(1j * np.radians(degrees))
    centre = np.array(frame_size[::-1]) * random.uniform(0.43, 0.57, 2)
    flip = -1 if mirror else 1
    outward = [[flip * spin.real, -spin.imag, centre[0]], [flip * spin.imag, spin.real, centre[1]]]
    tilt = np.eye(3)
    tilt[2, :2] = random.uniform(-0.1, 0.1, 2) / event_size[1]
    inward = np.array([[1, 0, -event_size[1] / 2], [0, 1, -event_size[0] / 2], [0, 0, 1]])
    return Calibration(
        event_camera=Camera.of_size(event_size),
        frame_camera=Camera.of_size(frame_size),
        homography=np.vstack([outward, [0, 0, 1]]) @ tilt @ inward,
    )


def lens(size: Size, k1: float, model: str = "plumb_bob") -> Camera:
    height, width = size
    return Camera(
        image_width=width,
        image_height=height,
        camera_matrix=(width, 0, width / 2, 0, width, height / 2, 0, 0, 1),
        distortion_model=model,
        distortion_coefficients=(k1, 0.05, 0, 0),
    )


@cache
def film(
    rig: Calibration,
    frames: int,
    seed: int = 0,
    sensor: SensorModel = SensorModel(),  # noqa: B008
    speed: float = 1.0,
) -> Take:
    """The showcase scene, which fills the frame, through both cameras."""
    frame_size, event_size = rig.frame_camera.size, rig.event_camera.size
    fine = max(1, round(1.5 * event_size[1] / frame_size[1]))
    scene = Showcase(frame_size[1] * fine, frame_size[0] * fine, seed)
    # Two by two samples in each event pixel, so that it has an area.
    doubled = 2 * event_size[0], 2 * event_size[1]
    places = rig.to_frame(transform(resizing(doubled, event_size), pixel_centres(doubled)))
    places = transform(resizing(frame_size, (scene.height, scene.width)), places)
    places = places.astype(np.float32).reshape(*doubled, 2)

    def view(stamp_ns: int) -> np.ndarray:
        return scene.image((stamp_ns - START_NS) * 1e-9 * speed)

    @cache
    def picture(stamp_ns: int) -> np.ndarray:
        image = cv2.resize(view(stamp_ns), frame_size[::-1], interpolation=cv2.INTER_AREA)
        return np.rint(image * 255) / np.float32(255)

    simulator, parts = EventSimulator(sensor, seed), []
    for stamp_ns in range(START_NS - PERIOD_NS, START_NS + frames * PERIOD_NS + 1, 4 * MS):
        seen = cv2.remap(view(stamp_ns), places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        seen = cv2.resize(seen, event_size[::-1], interpolation=cv2.INTER_AREA)
        parts.append(simulator.step(seen, stamp_ns))
    columns = (np.concatenate([getattr(p, c) for p in parts]) for c in ("t_ns", "x", "y", "on"))
    stamps_ns = range(START_NS, START_NS + frames * PERIOD_NS, PERIOD_NS)
    keyframes = [Keyframe(stamp_ns, picture(stamp_ns), "camera") for stamp_ns in stamps_ns]
    return Take(keyframes, Events(*event_size[::-1], *columns), picture)


@dataclass(frozen=True)
class Driver:
    """An evt3 driver: a drifting sensor clock, and packets that arrive late by varying times."""

    latency_ns: int = 3 * MS
    jitter_ns: int = 2 * MS
    drift_ppm: float = 80
    origin_ns: int = EVT3_WRAP_NS - 300 * MS
    """Sensor time at `START_NS`."""
    packet_ns: int = 4 * MS
    exposure_ns: int = 8 * MS
    lost_edges: Collection[int] = ()
    """Frame i has the edges 2i and 2i + 1."""
    start_level: int = 1
    seed: int = 0

    def sensor_ns(self, true_ns):
        since_ns = np.rint((true_ns - START_NS) * (1 - self.drift_ppm * 1e-6)).astype(np.int64)
        return self.origin_ns + since_ns

    def packets(self, take: Take, encoding: str = "evt3") -> list[Packet]:
        random, encoder, events = np.random.default_rng(self.seed), Encoder(encoding), take.events
        middles_ns = np.array([keyframe.stamp_ns for keyframe in take.keyframes])
        edges_ns = (middles_ns[:, None] + [-self.exposure_ns // 2, self.exposure_ns // 2]).ravel()
        numbers = np.setdiff1d(np.arange(len(edges_ns) * (encoding == "evt3")), self.lost_edges)
        packets, stamp_ns = [], 0
        for end_ns in range(events.t_ns[0], events.t_ns[-1] + self.packet_ns, self.packet_ns):
            span_ns = end_ns - self.packet_ns, end_ns
            part = events[slice(*events.t_ns.searchsorted(span_ns, side="right"))]
            ours = numbers[slice(*edges_ns[numbers].searchsorted(span_ns, side="right"))]
            levels = (self.start_level ^ ours % 2).astype(np.uint8)
            triggers = Triggers(self.sensor_ns(edges_ns[ours]), np.zeros_like(levels), levels)
            delay_ns = self.latency_ns + round(random.exponential(self.jitter_ns))
            stamp_ns = max(stamp_ns + 1000, end_ns + delay_ns)
            part = replace(part, t_ns=self.sensor_ns(part.t_ns))
            reached_ns = int(self.sensor_ns(np.int64(end_ns)))
            packets.append(encoder.encode(part, stamp_ns, triggers, reached_ns=reached_ns))
        return packets


SHARED = Driver(drift_ppm=0, origin_ns=START_NS)
"""With a libcaer encoding: events on the images' clock."""


def restamped(keyframes: list[Keyframe], late_ns: int, jitter_ns: int = 0) -> list[Keyframe]:
    """Frames stamped on arrival, as many cameras' drivers do."""
    delays_ns = late_ns + np.random.default_rng(1).uniform(-1, 1, len(keyframes)) * jitter_ns
    return [
        replace(keyframe, stamp_ns=keyframe.stamp_ns + round(delay_ns))
        for keyframe, delay_ns in zip(keyframes, delays_ns.tolist(), strict=True)
    ]


def by_stamp(*topics: list) -> list:
    return sorted((item for topic in topics for item in topic), key=lambda item: item.stamp_ns)


def pipeline(settings: Settings | None = None, calibration: Calibration | None = None) -> Pipeline:
    """At scale 1, where a slip of the clock shows most. EVSR_MODEL names another model."""
    model = os.environ.get("EVSR_MODEL", "physics")
    return Pipeline((settings or Settings()).changed(model=model, scale=1), calibration=calibration)


def psnr(take: Take, keyframes: list[Keyframe], packets: list[Packet], *args, **kwargs) -> float:
    """The mean of the frames between `keyframes`, which are the take's, perhaps stamped late."""
    late_ns, scores = keyframes[0].stamp_ns - START_NS, []
    for frame in pipeline(*args, **kwargs).run(by_stamp(keyframes, packets)):
        if not frame.is_keyframe and frame.stamp_ns < keyframes[-1].stamp_ns:
            error = frame.image / np.float32(255) - take.picture(frame.stamp_ns - late_ns)
            scores.append(-10 * np.log10(np.mean(error**2)))
    return float(np.mean(scores))
