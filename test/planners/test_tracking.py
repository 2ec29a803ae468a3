"""The example tracker's logic, with no ROS."""

import cv2
import numpy as np
import pytest

from evsr_ros.errors import InputError
from evsr_ros.evaluation.tracking import RED, direction, find_target
from evsr_ros.frames.types import CameraInfo
from evsr_ros.training.showcase import Showcase

K = (200.0, 0.0, 80.0, 0.0, 100.0, 60.0, 0.0, 0.0, 1.0)


def test_the_largest_patch_is_the_target_and_its_flow_is_its_velocity():
    image, flow = np.zeros((60, 80, 3), np.uint8), np.full((60, 80, 2), 999, np.float32)
    image[2:5, 3:6] = image[20:30, 40:46] = RED
    flow[20:30, 40:46] = 100, -50
    flow[20, 40] = 1e6  # An edge pixel that took the background's motion.
    sighting = find_target(image, flow)
    assert sighting.position_px.tolist() == [42.5, 24.5]
    assert sighting.after(0.1).tolist() == [52.5, 19.5]


def test_a_speck_or_another_colour_is_no_target():
    image = np.zeros((60, 80, 3), np.uint8)
    image[20:30, 40:50] = 0, 0, 255
    assert find_target(image) is None
    image[0, :3] = RED
    assert find_target(image) is None
    assert find_target(image, colour=(10, 10, 240), tolerance=20) is not None


def test_one_level_is_matched_by_brightness_alone():
    image = np.full((60, 80, 3), 200, np.uint8)
    image[20:30, 40:45], image[20:30, 45:50] = (0, 0, 120), (40, 0, 0)
    assert find_target(image, colour=(0,), tolerance=20).position_px.tolist() == [44.5, 24.5]


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_generated_scenes_disc(seed):
    scene = Showcase(160, 90, seed)
    sighting = find_target(np.rint(scene.image(0.3) * 255).astype(np.uint8))
    assert sighting.position_px == pytest.approx(scene.target(0.3), abs=0.3)


@pytest.mark.parametrize("d", [(), (-0.3, 0.1, 0.001, -0.002, 0.0)])
def test_the_direction_undoes_the_cameras_projection(d):
    ray, still = np.array([[0.3, -0.4, 1.0]]), np.zeros(3)
    pixel = cv2.projectPoints(ray, still, still, np.reshape(K, (3, 3)), np.array(d))[0].ravel()
    info = CameraInfo(160, 120, "plumb_bob" if d else "", d, K)
    assert direction(info, pixel) == pytest.approx(ray[0], abs=1e-5)


def test_an_uncalibrated_camera_gives_no_direction():
    with pytest.raises(InputError, match="no usable calibration"):
        direction(CameraInfo(160, 120), np.zeros(2))
