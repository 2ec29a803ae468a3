"""The node `evsr_replayer`: plays a recording to the node, and the true frames to the scorer."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor

from evsr_ros.errors import EvsrError
from evsr_ros.evaluation.replay import Replay, ReplayOptions
from evsr_ros.ros.player import Player, as_published
from evsr_ros.ros.session import interrupted, open_node, ros_session

_START_UP_S = 300.0
"""A model's first start compiles it."""
_LEAD_S = 0.5
"""For both streams to read their first message."""
_LINGER_S = 1.0
"""For the node's last frames to reach the scorer, which is stopped when this ends."""
_NOTABLY_LATE_S = 0.02


def run() -> None:
    with ros_session(), open_node("evsr_replayer") as node:
        replay = Replay(
            **{name: node.declare_parameter(name, value).value for name, value in ReplayOptions()}
        )
        for problem in replay.problems:
            node.get_logger().warning(problem)
        camera, truth = Player(node), Player(node, "/truth")
        # Only the node takes events, and it subscribes when it is warm.
        deadline_s = time.monotonic() + _START_UP_S
        while not (camera.events.get_subscription_count() and truth.wait_for_subscriber(0)):
            if interrupted.wait(0.05) or time.monotonic() > deadline_s:
                raise EvsrError(f"the node or the scorer did not start within {_START_UP_S:.0f} s")

        speed = replay.options.speed
        zero_ns = time.monotonic_ns() + round(_LEAD_S * 1e9 - replay.start_ns / speed)
        # The truth has its own thread: decoding it must not hold up the camera.
        with replay.open() as recording, ThreadPoolExecutor(1) as pool:
            playing = pool.submit(truth.play, replay.truths(), speed, zero_ns)
            late_s = camera.play(as_published(recording, replay.camera(recording)), speed, zero_ns)
            playing.result()
        if late_s > _NOTABLY_LATE_S:
            node.get_logger().warning(
                f"the camera's messages went out up to {late_s * 1e3:.0f} ms late; "
                "a lower speed would keep up"
            )
        truth.flush()
        interrupted.wait(replay.period_s / speed + _LINGER_S)
