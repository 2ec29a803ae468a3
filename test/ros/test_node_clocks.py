"""An evt3 sensor with a clock of its own, through the node."""

import threading

import numpy as np
import pytest

pytest.importorskip("rclpy")

from support.live import running
from support.rigs import SHARED, Driver, by_stamp, film, psnr

from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.lens import Camera
from evsr_ros.ros.trials.listener import picture_of


@pytest.mark.parametrize(("clock", "used"), [("auto", "estimated"), ("trigger", "trigger")])
def test_evt3_is_as_good_as_a_shared_clock(loop, clock, used):
    camera = Camera.of_size((60, 80))
    take = film(Calibration(event_camera=camera, frame_camera=camera, homography=np.eye(3)), 20)
    keyframes_ns = [keyframe.stamp_ns for keyframe in take.keyframes]
    with running(loop, {"clock": clock, "scale": 1}) as bench:
        items = by_stamp(take.keyframes, Driver().packets(take))
        player = threading.Thread(
            target=bench.player.play, args=([(item.stamp_ns, item) for item in items], 0.25)
        )
        player.start()
        bench.wait(lambda: keyframes_ns[-1] in bench.listener.stamps_ns)
        player.join()
        bench.wait(lambda: bench.listener.values["clock"] == used)
    errors = [
        np.mean((picture_of(raw) / 255 - take.picture(stamp_ns)) ** 2)
        for stamp_ns, raw in bench.frames
        if stamp_ns not in keyframes_ns
    ]
    shared_db = psnr(take, take.keyframes, SHARED.packets(take, "libcaer"))
    assert len(errors) > 100
    assert np.mean(-10 * np.log10(errors)) > shared_db - 0.3
