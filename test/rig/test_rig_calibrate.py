"""`evsr calibrate` on generated rigs. EVSR_RIGS=16 tries more of them, and -s prints the errors."""

import os
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from support.rigs import (
    MS,
    PERIOD_NS,
    SHARED,
    START_NS,
    Driver,
    Take,
    by_stamp,
    film,
    lens,
    psnr,
    random_rig,
    restamped,
)

from evsr_ros.cli.main import main
from evsr_ros.errors import InputError
from evsr_ros.events.decoder import Decoder
from evsr_ros.pipeline.settings import Settings
from evsr_ros.recordings.writer import open_camera_bag
from evsr_ros.rig.calibrate.pairs import sample_pairs
from evsr_ros.rig.calibrate.search import find_rig
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.lens import inside, pixel_centres
from evsr_ros.training.simulator import SensorModel

SIZES = ((120, 160), (180, 240)), ((180, 320), (120, 160)), ((180, 240), (270, 480))
SMALL = 72, 96
ONE_SENSOR = Calibration.scaled(SMALL, SMALL)


def worst_error_px(found, rig):
    centres = pixel_centres(rig.event_camera.size)
    truth = rig.to_frame(centres)
    return np.hypot(
        *(found.to_frame(centres) - truth)[inside(truth, rig.frame_camera.size)].T
    ).max()


def calibrated(keyframes, packets, max_offset_ms=20):
    pairs = sample_pairs(by_stamp(keyframes, packets), "auto", max_offset_ms * MS, Decoder())
    return find_rig(pairs, max_offset_ms * MS).rig


def evsr(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["calibrate", *map(str, arguments)])
    return ended.value.code


def record(path, *topics):
    with open_camera_bag(path) as bag:
        for item in by_stamp(*topics):
            bag.write(item)
    return path


@pytest.mark.parametrize("seed", range(100, 100 + int(os.environ.get("EVSR_RIGS", 1))))
def test_any_turn_mirror_and_offset_is_found_within_half_a_pixel_and_a_millisecond(seed):
    random = np.random.default_rng(seed)
    degrees, late_ms = random.uniform(-180, 180), random.uniform(-180, 180)
    on, off = random.uniform(0.15, 0.35, 2).tolist()
    rig = random_rig(seed, *SIZES[seed % 3], mirror=seed % 2 == 0, degrees=degrees)
    take = film.__wrapped__(rig, 30, seed, SensorModel(on, off, hot_share=1e-3))
    keyframes = restamped(take.keyframes, round(late_ms * MS))
    found = calibrated(keyframes, SHARED.packets(take, "libcaer"), 200)
    error_px, error_ms = worst_error_px(found, rig), found.time_offset_ms - late_ms
    ratios = found.contrast_on / on, found.contrast_off / off
    print(f"{error_px:.2f} px, {error_ms:+.2f} ms, thresholds x{ratios[0]:.2f} x{ratios[1]:.2f}")
    assert error_px < 0.5
    assert abs(error_ms) < 1
    assert ratios == pytest.approx((1, 1), abs=0.15)


def test_the_command_calibrates_an_evt3_rig_with_lenses_and_the_pipeline_gains(tmp_path, capsys):
    homography = random_rig(7, (90, 120), (96, 128), mirror=True, degrees=6).homography
    cameras = {"event_camera": lens((90, 120), -0.3), "frame_camera": lens((96, 128), -0.1)}
    rig, driver = Calibration(homography=homography, **cameras), Driver(jitter_ns=MS // 2)
    take, options = film(rig, 16, 7, speed=3), ["--max-offset-ms", 80]
    keyframes, packets = restamped(take.keyframes, 60 * MS), driver.packets(take)
    bag, output = record(tmp_path / "bag", keyframes, packets), tmp_path / "new" / "rig.yaml"
    for name, camera in cameras.items():
        (tmp_path / name).write_text(yaml.safe_dump(camera.model_dump(mode="json")))
        options += [f"--{name[:5]}-lens", tmp_path / name]

    assert evsr(bag, output, *options) == 0
    found = Calibration.load(output)
    assert worst_error_px(found, rig) < 0.5
    assert found.time_offset_ms == pytest.approx(60 - driver.latency_ns / MS, abs=1)
    assert f"{found.time_offset_ms:+.2f} ms" in capsys.readouterr().out
    assert cv2.imread(str(output.with_suffix(".png"))).std() > 20

    ours = psnr(take, keyframes, packets, Settings(calibration=str(output)))
    shared = SHARED.packets(take, "libcaer")
    assert ours > psnr(take, take.keyframes, shared, calibration=rig) - 0.3
    unaligned = Calibration.scaled((90, 120), (96, 128))
    assert ours > psnr(take, take.keyframes, shared, calibration=unaligned) + 2
    with pytest.raises(InputError, match="with no calibration: run `evsr calibrate"):
        psnr(take, keyframes, packets)

    assert evsr(bag, output) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Calibration.load(output) == found


def test_one_sensor_keeps_its_pixels_though_the_exposure_flickers():
    take = film(ONE_SENSOR, 25)
    gains = np.random.default_rng(0).uniform(0.8, 1, 25).astype(np.float32)
    keyframes = [replace(k, image=k.image * g) for k, g in zip(take.keyframes, gains, strict=True)]
    found = calibrated(restamped(keyframes, 7 * MS), SHARED.packets(take, "libcaer"))
    assert found.homography == ONE_SENSOR.homography
    assert found.time_offset_ms == pytest.approx(7, abs=1)


def test_sensors_of_one_size_that_are_a_pixel_apart_are_told_apart():
    rig = ONE_SENSOR.model_copy(update={"homography": (1, 0, 0.8, 0, 1, -0.6, 0, 0, 1)})
    take = film(rig, 16)
    assert worst_error_px(calibrated(take.keyframes, SHARED.packets(take, "libcaer")), rig) < 0.5


def test_motion_in_one_corner_confirms_one_sensor_but_gives_no_homography():
    take, random = film(ONE_SENSOR, 25), np.random.default_rng(0)
    events = take.events[(take.events.x < 40) & (take.events.y < 30)]
    keyframes = []
    for keyframe in take.keyframes[:16]:
        image = take.keyframes[0].image.copy()
        image[:30, :40] = keyframe.image[:30, :40]
        image += random.normal(0, 0.01, image.shape)
        keyframes.append(replace(keyframe, image=image.clip(0, 1)))
    found = calibrated(keyframes, SHARED.packets(replace(take, events=events), "libcaer"))
    assert found.homography == ONE_SENSOR.homography
    moved = replace(take, events=replace(events, x=events.x + 2))
    with pytest.raises(InputError, match=r"match in only \d+% of the view"):
        calibrated(keyframes, SHARED.packets(moved, "libcaer"))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("another scene", "events and frames match in"),
        ("still", "too little moves"),
        ("another clock", "clocks cannot be reconciled"),
        ("no events", "holds no events"),
    ],
)
def test_a_useless_recording_is_refused_and_nothing_is_written(tmp_path, capsys, fault, message):
    take = film(ONE_SENSOR, 25)
    keyframes, packets = take.keyframes[:10], SHARED.packets(take, "libcaer")
    if fault == "another scene":
        keyframes = film(ONE_SENSOR, 10, 5).keyframes
    elif fault == "still":
        keyframes = [replace(keyframe, image=keyframes[0].image) for keyframe in keyframes]
    elif fault == "another clock":
        keyframes = restamped(keyframes, -3600_000 * MS)
    bag = record(tmp_path / "bag", keyframes, packets * (fault != "no events"))
    assert evsr(bag, tmp_path / "rig.yaml", "--max-offset-ms", 20) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert list(tmp_path.iterdir()) == [bag]


def test_a_long_recording_gives_a_bounded_number_of_pairs_from_all_over_it():
    take = film(ONE_SENSOR, 25)
    keyframes = [
        replace(take.keyframes[index % 2], stamp_ns=START_NS + index * PERIOD_NS)
        for index in range(300)
    ]
    t_ns = np.linspace(0, 300 * PERIOD_NS, 3000).astype(np.int64) + START_NS
    events = replace(take.events[:3000], t_ns=t_ns)
    packets = replace(SHARED, packet_ns=PERIOD_NS).packets(Take(keyframes, events, None), "libcaer")
    pairs = sample_pairs(by_stamp(keyframes, packets), "auto", 20 * MS, Decoder())
    assert 16 <= len(pairs) <= 32
    assert np.diff([START_NS, *(pair.start_ns for pair in pairs), t_ns[-1]]).max() < 40 * PERIOD_NS


def test_a_real_davis_has_one_set_of_pixels_and_one_clock(shared_data, tmp_path):
    road = shared_data / "sensors" / "davis346_road.aedat4"
    assert evsr(road, tmp_path / "rig.yaml", "--max-offset-ms", 20) == 0
    found = Calibration.load(tmp_path / "rig.yaml")
    assert found.homography == ONE_SENSOR.homography
    assert abs(found.time_offset_ms) < 10
