"""Calibration files, lens files and the presets."""

import shutil
from pathlib import Path

import pytest
from support.rigs import random_rig

from evsr_ros.errors import SettingsError
from evsr_ros.pipeline.settings import load_settings
from evsr_ros.rig.calibration import Calibration, load_lens

CONFIG = Path(__file__).parents[2] / "config"
TEXT = """\
format_version: 1
event_camera: {image_width: 640, image_height: 480}
frame_camera: {image_width: 1280, image_height: 720}
homography: [[1.5, 0, 20], [0, 1.5, -3], [0.0001, 0, 1]]
time_offset_ms: -2.5
"""
ROS_LENS = """\
image_width: 640
image_height: 480
camera_name: left
camera_matrix: {rows: 3, cols: 3, data: [500, 0, 320, 0, 500, 240, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.3, 0.1, 0, 0, 0]}
rectification_matrix: {rows: 3, cols: 3, data: [1, 0, 0, 0, 1, 0, 0, 0, 1]}
projection_matrix: {rows: 3, cols: 4, data: [450, 0, 320, 0, 0, 450, 240, 0, 0, 0, 1, 0]}
"""


def load(folder, text, encoding="utf-8"):
    (folder / "rig.yaml").write_bytes(text.encode(encoding))
    return Calibration.load(folder / "rig.yaml")


def test_a_saved_calibration_loads_the_same(tmp_path):
    rig = random_rig(0, (48, 64), (72, 96), mirror=True, degrees=30)
    rig = rig.model_copy(update={"time_offset_ms": 3.25, "contrast_on": 0.2, "contrast_off": 0.3})
    rig.save(tmp_path / "rig.yaml")
    assert Calibration.load(tmp_path / "rig.yaml") == rig


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TEXT.replace("\n", "\r\n"), "utf-8-sig"),
        (TEXT, "utf-16"),
        (TEXT.replace("0.0001", "1e-4").replace("-2.5", '"-2.5"'), "utf-8"),
        (TEXT.replace("], [", ", "), "utf-8"),
    ],
)
def test_it_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    rig = load(tmp_path, text, encoding)
    assert rig.homography == (1.5, 0, 20, 0, 1.5, -3, 0.0001, 0, 1)
    assert (rig.time_offset_ns, rig.frame_camera.size) == (-2_500_000, (720, 1280))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", "has format_version 2; this release reads 1"),
        ("format_version: 1", "", "it has no format_version"),
        ("time_offset_ms", "time_offset", "time_offset: Extra inputs"),
        ("-2.5", "-2,5", "time_offset_ms: Input should be a valid number"),
        ("-2.5", ".nan", "time_offset_ms"),
        (", [0.0001, 0, 1]", "", "homography: .* at least 9"),
        ("[0, 1.5, -3]", "[3, 0, 40]", "has no inverse"),
        ("time_offset_ms: -2.5", "contrast_on: 0.2", "both contrast_on and contrast_off"),
        ("time_offset_ms: -2.5", "distance_m: 2", "go with a rotation"),
        ("homography", "rotation", "not a rotation matrix"),
        ("]]", "]", "not valid YAML"),
        ("-2.5", "-2.5 #" + "x" * 70_000, "is over 65536 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, old, new, message):
    with pytest.raises(SettingsError, match=message) as refusal:
        load(tmp_path, TEXT.replace(old, new))
    assert "\n" not in str(refusal.value)


def test_a_ros_camera_file_is_a_lens(tmp_path):
    (tmp_path / "left.yaml").write_text(ROS_LENS)
    camera = load_lens(tmp_path / "left.yaml")
    assert (camera.size, camera.distortion_coefficients[:2]) == ((480, 640), (-0.3, 0.1))
    with pytest.raises(SettingsError, match="cannot read lens file"):
        load_lens(tmp_path / "right.yaml")


def test_the_presets_are_valid_and_find_the_calibration_beside_them(tmp_path):
    davis = load_settings(CONFIG / "davis346.yaml")
    assert (davis.clock, davis.calibration) == ("shared", "")
    rig = load(tmp_path, TEXT)
    prophesee = load_settings(shutil.copy(CONFIG / "prophesee.yaml", tmp_path))
    assert prophesee.clock == "estimated"
    assert Calibration.load(prophesee.calibration) == rig
