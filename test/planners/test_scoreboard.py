"""The scorer node's logic, with no ROS."""

import json
import threading

import numpy as np
import pytest

from evsr_ros.errors import InputError
from evsr_ros.evaluation import scoreboard
from evsr_ros.evaluation.scoreboard import RestartError, Scoreboard, describe

START_NS = 1_400_000_000 * 10**9


def flat(level, channels=3, height=16):
    return np.full((height, 24, channels), level, np.uint8)


@pytest.mark.parametrize("speed", [1, 0.25])
def test_quality_rate_and_age_of_an_old_bag(speed):
    board = Scoreboard()
    for number in range(9):
        stamp_ns, shown_s = START_NS + number * 10**7, 500 + number * 0.01 / speed
        board.add_truth()
        if number % 4 == 0:
            board.add_keyframe(stamp_ns, shown_s)
        if number != 5:
            board.add_output(stamp_ns, shown_s + 0.045)
            board.add_pair(stamp_ns, flat(110 if number % 4 else 101, 1), flat(100, 1))
    result = json.loads(json.dumps(board.finish(), allow_nan=False))
    assert result["age_ms"] == pytest.approx({"median": 45, "p99": 45}, abs=0.01)
    assert result["rate_hz"] == pytest.approx(7 / 0.08 * speed)
    assert result["between"]["psnr"] == pytest.approx(20 * np.log10(255 / 10))
    assert result["keyframes"]["psnr"] == pytest.approx(20 * np.log10(255))
    assert (result["between"]["frames"], result["keyframes"]["frames"]) == (5, 3)
    assert "8 of the 9 true frames" in describe(result)[0]


def test_one_grey_frame_and_no_keyframes_still_give_a_report():
    board = Scoreboard()
    board.add_output(START_NS, 1.0)
    board.add_pair(START_NS, flat(100, 1)[..., 0], flat(100))
    result = board.finish()
    assert (result["rate_hz"], result["age_ms"]) == (None, None)
    assert describe(result)[1:] == ["between: PSNR 100.00 dB, SSIM 1.0000 over 1 frames"]


def test_slow_scoring_holds_up_no_receipt_and_keeps_few_frames(monkeypatch):
    all_in = threading.Event()
    monkeypatch.setattr(scoreboard, "ssim", lambda *_: float(all_in.wait(60)))
    board = Scoreboard(backlog=3)
    for number in range(10):
        board.add_output(number, number)
        board.add_pair(number, flat(0), flat(0))
    all_in.set()
    result = board.finish()
    assert (result["paired_frames"], result["between"]["frames"]) == (10, 3)
    assert result["between"]["ssim"] == 1


def test_what_cannot_be_scored_is_named():
    board = Scoreboard()
    board.add_keyframe(START_NS, 0)
    with pytest.raises(RestartError):
        board.add_keyframe(START_NS - 1, 1)
    with pytest.raises(InputError, match="output is 24x32 and the truth 24x16"):
        board.add_pair(START_NS, flat(0, height=32), flat(0))
    with pytest.raises(InputError, match="1 keyframes, 0 outputs and 0 true frames"):
        board.finish()
