from dataclasses import replace

import pytest
from support import bags

from evsr_ros.frames.camera_info import from_message, rescaled
from evsr_ros.frames.types import CameraInfo
from evsr_ros.recordings.messages import camera_info_bytes

INFO = CameraInfo(
    640,
    480,
    "plumb_bob",
    d=(0.1, 0.2, 0, 0, 0),
    k=(500, 0, 319.5, 0, 400, 199.5, 0, 0, 1),
    r=(1, 0, 0, 0, 1, 0, 0, 0, 1),
    p=(500, 0, 319.5, -50, 0, 400, 199.5, 0, 0, 0, 1, 0),
)


@pytest.mark.parametrize(
    ("change", "input_size", "output_size", "expected"),
    [
        ({}, (480, 640), (960, 1280), (1000, 639.5, 800, 399.5)),
        ({}, (480, 640), (720, 960), (750, 479.5, 600, 299.5)),
        ({"binning_x": 2, "binning_y": 4}, (120, 320), (240, 640), (500, 319.5, 200, 99.5)),
        ({"roi": (100, 50, 200, 100)}, (100, 200), (200, 400), (1000, 439.5, 800, 299.5)),
        (
            {"roi": (100, 50, 200, 100), "binning_x": 2, "binning_y": 2},
            (50, 100),
            (100, 200),
            (500, 219.5, 400, 149.5),
        ),
        ({}, (240, 320), (480, 640), (500, 319.5, 400, 199.5)),
    ],
    ids=["twice", "fraction", "binning", "roi", "both", "resized"],
)
def test_the_result_describes_the_outputs_own_pixels(change, input_size, output_size, expected):
    fx, cx, fy, cy = expected
    result = rescaled(replace(INFO, **change), input_size, output_size)
    k, p = (fx, 0, cx, 0, fy, cy, 0, 0, 1), (fx, 0, cx, -fx / 10, 0, fy, cy, 0, 0, 0, 1, 0)
    assert result == replace(INFO, height=output_size[0], width=output_size[1], k=k, p=p)


def test_an_uncalibrated_camera_stays_uncalibrated():
    assert rescaled(CameraInfo(0, 0), (26, 35), (52, 70)) == CameraInfo(70, 52)


def test_messages_of_both_versions_of_ros():
    info = from_message(bags.info_message(50))
    assert (info.k[:3], info.roi) == ((50, 0, 32), (1, 2, 4, 3))
    assert from_message(bags.info_message(50, ros1=True)) == info
    assert camera_info_bytes(0, "camera", info) == bags.serialise(bags.info_message(50))
