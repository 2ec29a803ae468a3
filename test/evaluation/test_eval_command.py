import shutil
import sys
from dataclasses import replace
from statistics import fmean

import pytest
from support.scoring import (
    between,
    evsr,
    evsr_json,
    filmed,
    pictures,
    refusal,
    scores,
    write_bag,
    write_frames,
    write_video,
)

from evsr_ros import __version__
from evsr_ros.evaluation.metrics import psnr
from evsr_ros.frames.types import Keyframe

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    """Four intervals at factor 4, and two frames over."""
    return write_bag(tmp_path_factory.mktemp("eval") / "bag", filmed(19))


@pytest.fixture(scope="module")
def small_bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("eval") / "small", filmed(17, every=4, scale=2))


def test_each_group_holds_the_frames_that_the_papers_score(bag):
    result = scores(bag, "--factor", 4, model="hold")
    truth = pictures(19)
    for group, numbers in {
        "between": [n for n in range(17) if n % 4],
        "keyframes": range(0, 17, 4),
        "center": range(0, 16, 2),
        "average": range(16),
    }.items():
        assert result[group]["frames"] == len(numbers)
        expected = fmean(psnr(truth[n - n % 4], truth[n]) for n in numbers)
        assert result[group]["psnr"] == pytest.approx(expected)
        assert 0 < result[group]["ssim"] <= 1


def test_a_result_records_its_protocol_model_and_version(bag):
    result = scores(bag, "--factor", 4, "--scale", 2, "--mode", "predict")
    assert (result["model"], result["version"]) == ("physics", __version__)
    assert result["protocol"] == {
        "name": "hold-back",
        "factor": 4,
        "scale": 2,
        "mode": "predict",
        "events": "recorded",
        "channels": "y",
        "truth": None,
    }


@pytest.mark.parametrize("scale", [1, 1.5, 2])
def test_events_beat_every_baseline_also_when_shrunk(bag, scale):
    found = between(evsr_json("eval", bag, "--model", "physics", "--factor", 4, "--scale", scale))
    assert list(found) == ["physics", "hold", "crossfade", "dis"]
    assert found.pop("physics") > max(found.values()) + 6


def test_predict_is_compared_only_with_causal_baselines(bag):
    found = between(
        evsr_json("eval", bag, "--model", "physics", "--factor", 4, "--mode", "predict")
    )
    assert list(found) == ["physics", "hold"]
    assert found["physics"] > found["hold"] + 6


def test_withheld_events_take_the_gain_away(bag):
    result = scores(bag, "--factor", 4, "--no-events", "--model", "crossfade")
    assert result["protocol"]["events"] == "withheld"
    assert between(result)["physics"] == pytest.approx(between(result)["crossfade"], abs=0.2)


def test_a_video_gets_simulated_events(tmp_path):
    result = scores(write_video(tmp_path / "fast.mkv", 17), "--factor", 4, "--model", "crossfade")
    assert result["protocol"]["events"] == "simulated"
    assert between(result)["physics"] > between(result)["crossfade"] + 4


def test_max_frames_is_the_same_as_a_shorter_recording(bag, tmp_path):
    short = scores(write_bag(tmp_path / "short", filmed(9)), "--factor", 4)
    assert scores(bag, "--factor", 4, "--max-frames", 9)["between"] == short["between"]


def test_every_form_of_separate_truth_gives_the_same_score(small_bag, tmp_path):
    frames = [item for item in filmed(17) if isinstance(item, Keyframe)]
    late = [replace(frame, stamp_ns=frame.stamp_ns + 7 * 10**9) for frame in frames]
    results = [
        scores(small_bag, "--truth", *truth)
        for truth in (
            [write_video(tmp_path / "truth.mkv", 20)],
            [write_video(tmp_path / "slow.mkv", 20, rate_hz=30), "--factor", 4],
            [write_frames(tmp_path / "frames", 17), "--fps", 200],
            [write_bag(tmp_path / "bag", frames)],
            [write_bag(tmp_path / "late", late), "--truth-offset-ms", -7000],
        )
    ]
    assert results[0]["protocol"]["scale"] == 2
    assert results[0]["between"]["frames"] == 12 and results[0]["between"]["psnr"] > 25
    assert all(result["between"] == results[0]["between"] for result in results)
    shifted = scores(small_bag, "--truth", tmp_path / "truth.mkv", "--truth-first", 1)
    assert shifted["between"]["psnr"] < results[0]["between"]["psnr"] - 5
    assert "--fps" in refusal("eval", small_bag, "--model=hold", "--truth", tmp_path / "slow.mkv")
    assert "-7000.0 ms" in refusal("eval", small_bag, "--model=hold", "--truth", tmp_path / "late")


def test_a_frame_with_a_wild_stamp_is_left_out_and_reported(tmp_path):
    items = filmed(10)
    items[9] = replace(items[9], stamp_ns=10**15)
    result = scores(write_bag(tmp_path / "bag", items), "--factor", 4, model="hold")
    assert result["keyframes"]["frames"] == 3
    assert "1 frames left out" in result["problems"][0]


@needs_ffmpeg
@pytest.mark.parametrize("variant", ["ffmpeg", "ffmpeg-bidir"])
def test_ffmpegs_frames_are_paired_with_the_right_truth(bag, variant):
    result = scores(bag, "--factor", 4, model=variant)
    assert (result["keyframes"]["frames"], result["between"]["frames"]) == (5, 12)
    assert result["keyframes"]["psnr"] > 45 > result["between"]["psnr"]


def test_the_table_has_a_row_for_each_method(bag):
    status, out, _ = evsr("eval", bag, "--model", "hold", "--factor", 4)
    rows = [line.split() for line in out.splitlines()]
    assert status == 0 and "time x4" in out
    assert [row[0] for row in rows[2:6]] == ["hold", "crossfade", "dis", "physics"]
    assert rows[2][1] == f"{scores(bag, '--factor', 4, model='hold')['between']['psnr']:.2f}"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--factor", 0], "factor 0"),
        (["--factor", 40], "has 19 frames"),
        (["--scale", 13], "scale 13"),
        (["--fps", "nan"], "fps nan"),
        (["--model", "missing"], "no model"),
        (["--model", "dis", "--mode", "predict"], "next keyframe"),
        (["--protocol", "other"], "unknown protocol"),
        (["--protocol", "evtaylor", "--factor", 2], "sets the factor"),
        (["--truth", "missing.mp4"], "does not exist"),
        (["--truth-first", 3], "need --truth"),
        (["--image-topic", "/missing"], "/missing"),
    ],
)
def test_bad_options_get_one_line(bag, arguments, cause):
    assert cause in refusal("eval", bag, "--model", "hold", "--no-baselines", *arguments)


def test_a_recording_without_events_says_how_to_score_it(tmp_path):
    bag = write_bag(tmp_path / "bag", [item for item in filmed(9) if isinstance(item, Keyframe)])
    assert "--no-events" in refusal("eval", bag, "--model", "hold")
    assert scores(bag, "--no-events")["between"]["frames"] == 7


def test_lpips_says_what_to_install(bag, monkeypatch):
    monkeypatch.setitem(sys.modules, "lpips", None)
    assert "[lpips]" in refusal("eval", bag, "--model", "hold", "--lpips")


def test_baselines_reproduce_scores_that_were_taken_independently(shared_data):
    road = shared_data / "sensors/davis346_road.aedat4"
    found = between(scores(road, "--factor", 4, "--model=crossfade", "--model=dis", model="hold"))
    assert found == pytest.approx({"hold": 29.50, "crossfade": 31.95, "dis": 38.09}, abs=0.05)
    cups = shared_data / "validation/cups"
    truth = "--truth", f"{cups}.mp4", "--truth-first", 40, "--factor", 8
    result = scores(cups.with_name("cups_bag"), *truth, model="crossfade")
    assert result["between"]["psnr"] == pytest.approx(22.42, abs=0.01)
