import shutil
from dataclasses import replace
from itertools import count, product

import cv2
import numpy as np
import pytest
from support.scoring import evsr, evsr_json, filmed, refusal, scores, write_bag, write_video

from evsr_ros.evaluation import throughput
from evsr_ros.evaluation.bench import pictures, rates, timing, workloads
from evsr_ros.evaluation.bench.sections import Check
from evsr_ros.evaluation.clips import hold_back
from evsr_ros.evaluation.methods import Method, load_methods, model_method
from evsr_ros.events.types import Events
from evsr_ros.models.load import load_model
from evsr_ros.pipeline.settings import Settings

SETTINGS = Settings(model="physics", factor=4)


@pytest.fixture(scope="module")
def physics():
    return load_model("physics", "cpu")


@pytest.fixture(scope="module")
def clip():
    return hold_back(workloads.held("texture", filmed(13)), 4, 1)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("bench") / "bag", filmed(17, every=4, scale=2))


def spoiled(method, spoil):
    """`method`, with `spoil` applied to each of its frames."""

    def start(clip):
        runner = method.start(clip)
        frames = runner.frames
        runner.frames = lambda: map(spoil, frames())
        return runner

    return Method("spoiled", start)


def verdicts(section):
    return [check.is_met for check in section.checks]


def test_peers_are_timed_scored_and_cleaned_up_after(tmp_path):
    bag = write_bag(tmp_path / "bag", filmed(17, every=4))
    truth = "--truth", write_video(tmp_path / "truth.mkv", 17), "--factor", 4
    (scratch := tmp_path / "scratch").mkdir()
    options = "--model=physics", "--scale=1", "--rounds=1", "--scratch", scratch
    table, stages = evsr_json("bench", bag, *truth, *options)["suites"]["peers"]
    rows = {row["method"]: row for row in table["rows"]}
    assert list(rows) == ["physics", *(["ffmpeg"] if shutil.which("ffmpeg") else []), "dis"]
    assert all(row["ms/frame"] > 0 for row in rows.values()) and "17 frames" in table["title"]
    assert rows["physics"]["PSNR dB"] == scores(bag, *truth)["between"]["psnr"]
    assert rows["physics"]["peak MB"] > rows["dis"]["peak MB"] > 10
    measured = [
        stage for stage, ms in stages["rows"][0].items() if isinstance(ms, float) and ms > 0
    ]
    assert measured == ["read", "events", "keyframe", "render", "write"]
    assert not list(scratch.iterdir())


def test_a_full_ram_disk_is_told_before_the_run(bag, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "--scratch" in refusal("bench", bag, "--model=physics", "--scratch", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "does not exist"),
        (["--suite", "other"], "'other' is not one of"),
        (["bag", "--suite", "grid"], "makes its own input"),
        (["--truth", "a.mp4"], "needs an INPUT"),
    ],
)
def test_bad_options_get_one_line(arguments, cause):
    assert cause in refusal("bench", "--model=physics", *arguments)


def test_a_recordings_own_packets_are_decoded(bag):
    status, out, _ = evsr("bench", bag, "--suite=events", "--rounds=1")
    assert status == 0 and "M events/s" in out and "(at least 100)" in out


def test_nested_stages_are_counted_once(monkeypatch):
    monkeypatch.setattr(timing.time, "perf_counter", count().__next__)
    watch = timing.Stopwatch()
    with watch.stage("outer"):
        assert list(watch.iterating("inner", "ab")) == ["a", "b"]
    assert watch.seconds == {"inner": 3, "outer": 4}


def test_a_target_can_be_missed():
    met = [Check("", 1, relation, 1).is_met for relation in ("at most", "at least", "above")]
    assert met == [True, True, False]
    assert not Check("", float("nan"), "at most", 1).is_met


def test_growth_tells_a_sum_from_a_product():
    grid = list(product(rates.SIZES, rates.RATES_PER_S))
    assert rates.growth({(s, r): 5e3 + s[0] * s[1] + r / 100 for s, r in grid}) == pytest.approx(1)
    assert rates.growth({(s, r): s[0] * s[1] * r for s, r in grid}) > 10


def test_traffic_has_the_rate_that_was_asked_for():
    batches = [item for item in workloads.traffic((48, 64), 1e6, 2) if isinstance(item, Events)]
    t_ns = np.concatenate([batch.t_ns for batch in batches])
    assert len(t_ns) == 80_000 and (np.diff(t_ns) >= 0).all()


def test_the_rate_suites_fill_their_tables(physics, monkeypatch):
    monkeypatch.setattr(rates, "RATES_PER_S", (1e4, 1e5))
    (grid,) = rates.grid([physics], SETTINGS, 1, [(36, 48), (48, 64)], 1)
    assert [list(row) for row in grid.rows] == [["input", "0.01 M", "0.1 M"]] * 2
    decoding, tensors = rates.events([physics], SETTINGS, 1, (48, 64), 1)
    assert [row["stream"] for row in decoding.rows] == list(rates.ENCODINGS)
    assert [row["mode"] for row in tensors.rows] == ["interpolate", "predict"]


def test_the_picture_checks_catch_what_they_look_for(clip):
    crossfade, hold = load_methods(["crossfade", "hold"], SETTINGS)
    blinks = spoiled(hold, lambda f: replace(f, image=f.image + np.uint8(2 * f.is_keyframe)))
    softens = spoiled(
        hold, lambda f: f if f.is_keyframe else replace(f, image=cv2.blur(f.image, (7, 7)))
    )
    blurs = spoiled(hold, lambda f: replace(f, image=cv2.blur(f.image, (5, 5))))
    assert verdicts(pictures.flicker([hold, blinks], clip, SETTINGS)) == [True, False]
    assert verdicts(pictures.pulsing([hold, softens], [], clip)) == [True, False]
    assert verdicts(pictures.scales([blurs], hold, clip)) == [False]
    same = replace(crossfade, name="same")
    darkens = spoiled(crossfade, lambda f: replace(f, image=f.image // 2))
    assert verdicts(pictures.no_events([same, darkens], crossfade, clip)) == [True, False]


def test_flow_is_measured_against_the_scenes_motion(physics):
    section = pictures.flow([model_method(physics, SETTINGS)], SETTINGS, seeds=1, intervals=2)
    errors = {row["flow"]: row["mean"] for row in section.rows}
    assert errors["dis"] < errors["zero"] / 3
    assert section.checks[0].value == pytest.approx(errors["physics"] / errors["zero"])


def test_confidence_bands_account_for_every_pixel(physics, clip):
    rows = pictures.confidence([model_method(physics, SETTINGS)], clip).rows
    assert sum(row["% pixels"] for row in rows) == pytest.approx(100)
    low, high = np.eye(256)[[10, 200]]
    found = [pictures.separation(*pair) for pair in ((low, high), (low, low), (high, low))]
    assert found == [1, 0.5, 0]


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
def test_throughput_renders_whole_intervals(physics, mode):
    intervals = throughput.make_intervals((36, 64), 1)
    result = throughput.measure(physics, mode, intervals, (72, 128), seconds=0)
    assert result.frames == throughput.FACTOR and result.events_per_s > 0
    assert result.frames_per_s * result.ms_per_frame == pytest.approx(1000)
