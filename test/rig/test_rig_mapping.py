"""Events of one sensor on the pixels of another."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.rigs import lens, random_rig

from evsr_ros.errors import InputError
from evsr_ros.events.types import Events
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.lens import Camera, pixel_centres
from evsr_ros.rig.mapping import EventMap


def events_of(counts):
    """Events whose net count in each pixel is `counts`."""
    pixel = np.repeat(np.arange(counts.size), np.abs(counts).ravel())
    y, x = np.array(np.divmod(pixel, counts.shape[1]), np.uint16)
    on = (counts.ravel()[pixel] > 0).astype(np.uint8)
    return Events(*counts.shape[::-1], np.arange(len(x)), x, y, on)


def picture(rig, counts):
    size = rig.frame_camera.size
    mapped = EventMap(counts.shape, size, rig).apply(events_of(counts))
    assert (np.diff(mapped.t_ns) >= 0).all()
    return np.bincount(mapped.pixel, mapped.weight, size[0] * size[1]).reshape(size)


def shifted(size, x, y):
    camera = Camera.of_size(size)
    homography = (1, 0, x, 0, 1, y, 0, 0, 1)
    return Calibration(event_camera=camera, frame_camera=camera, homography=homography)


@pytest.mark.parametrize("rig", [None, shifted((2, 3), 0, 0)])
def test_the_same_grid_keeps_each_event_whole(rig):
    mapping = EventMap((2, 3), (2, 3), rig)
    mapped = mapping.apply(events_of(np.array([[0, 1, 0], [0, 0, -2]])))
    assert (mapped.pixel.tolist(), mapped.weight.tolist()) == ([1, 5, 5], [1, -1, -1])
    assert mapping.coverage is None


def test_a_sub_pixel_shift_gives_bilinear_weights():
    counts, expected = np.zeros((2, 6, 6))
    counts[2, 2] = -1
    expected[2:4, 3:5] = -np.outer([0.5, 0.5], [0.75, 0.25])
    assert picture(shifted((6, 6), 1.25, 0.5), counts.astype(int)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("size", "method"), [((4, 6), cv2.INTER_AREA), ((8, 12), cv2.INTER_AREA), ((36, 54), 1)]
)
def test_the_same_view_is_resampled_as_opencv_does(size, method):
    counts = np.random.default_rng(0).integers(-3, 4, (12, 18))
    expected = cv2.resize(counts.astype(float), size[::-1], interpolation=method)
    rig = Calibration.scaled(counts.shape, size)
    assert picture(rig, counts) == pytest.approx(expected, abs=1e-4)


sizes = st.tuples(st.integers(8, 40), st.integers(8, 40))


@given(st.integers(0, 1000), sizes, sizes, st.booleans(), st.floats(-180, 180))
def test_one_threshold_everywhere_stays_one_wherever_the_sensor_sees(
    seed, event_size, frame_size, mirror, degrees
):
    rig = random_rig(seed, event_size, frame_size, mirror=mirror, degrees=degrees)
    coverage = EventMap(event_size, frame_size, rig).coverage
    expected = np.ones(frame_size) if coverage is None else coverage.astype(float)
    assert picture(rig, np.ones(event_size, int)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("model", ["plumb_bob", "equidistant"])
def test_both_calibrations_bring_a_point_of_the_scene_to_its_place(model):
    cameras = lens((60, 80), -0.2, model), lens((90, 120), 0.1, model)
    turn, shift_m = np.array([0.03, -0.05, 0.1]), np.array([0.06, 0.0, 0.01])
    rig = Calibration(
        event_camera=cameras[0],
        frame_camera=cameras[1],
        rotation=cv2.Rodrigues(turn)[0],
        translation_m=shift_m,
        distance_m=2,
    )
    scene = np.array([[[-0.5, 0.3, 2], [0.6, -0.4, 2], [0, 0, 2]]], float)
    project = (cv2.fisheye if model == "equidistant" else cv2).projectPoints
    in_sensor, in_frame = (
        project(
            scene, *pose, np.reshape(c.camera_matrix, (3, 3)), np.array(c.distortion_coefficients)
        )[0].reshape(-1, 2)
        for c, pose in zip(cameras, (np.zeros((2, 3)), (turn, shift_m)), strict=True)
    )
    assert rig.to_frame(in_sensor) == pytest.approx(in_frame, abs=1e-3)
    assert rig.to_sensor(in_frame) == pytest.approx(in_sensor, abs=1e-3)

    x, y = np.rint(in_sensor[1]).astype(int)
    counts = np.zeros((60, 80), int)
    counts[y, x] = 1
    centroid = np.average(pixel_centres((90, 120)), 0, picture(rig, counts).ravel())
    assert centroid == pytest.approx(rig.to_frame(np.array([[x, y]], float))[0], abs=0.15)


def test_a_resized_rig_maps_the_same_places():
    rig = random_rig(0, (40, 60), (80, 100), mirror=True, degrees=20)
    points = np.array([[10.0, 5.0], [44.0, 31.0]])
    halved = rig.resized((20, 30), (40, 50)).to_frame((points + 0.5) / 2 - 0.5)
    assert halved == pytest.approx((rig.to_frame(points) + 0.5) / 2 - 0.5)


@pytest.mark.parametrize(
    ("frame_size", "rig", "message"),
    [
        ((8, 12), None, "events are 6x4 and images 12x8, with no calibration: run `evsr calibrate"),
        ((8, 12), shifted((4, 6), 0, 0), "the calibration is for 6x4 and 6x4: run `evsr calibrate"),
        ((4, 6), shifted((4, 6), 50, 0), "no event inside the frame"),
    ],
)
def test_a_rig_that_does_not_fit_is_refused(frame_size, rig, message):
    with pytest.raises(InputError, match=message):
        EventMap((4, 6), frame_size, rig)
