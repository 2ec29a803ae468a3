"""What a replay plays to the node and to the scorer, with no ROS."""

import numpy as np
import pytest
from support.bags import Row, camera_rows, image_message, write_ros2
from support.scoring import START_NS, STEP_NS, filmed, pictures, write_bag, write_video

from evsr_ros.errors import EvsrError
from evsr_ros.evaluation.replay import Replay
from evsr_ros.frames.images import to_uint8
from evsr_ros.frames.types import Keyframe


def camera(replay):
    with replay.open() as recording:
        return list(replay.camera(recording))


def keyframe_numbers(timed):
    stamps_ns = [item.stamp_ns for _, item in timed if isinstance(item, Keyframe)]
    return [(stamp_ns - START_NS) // STEP_NS for stamp_ns in stamps_ns]


def test_held_back_frames_reach_only_the_scorer_and_every_packet_the_node(tmp_path):
    replay = Replay(bag=str(write_bag(tmp_path / "bag", filmed(11))), factor="4")
    assert (replay.scale, replay.factor, replay.period_s) == (1, 4, 0.02)
    assert keyframe_numbers(camera(replay)) == [0, 4, 8]
    assert keyframe_numbers(replay.truths()) == list(range(9))
    with replay.open() as recording:
        assert len(camera(replay)) == recording.item_count - 8


def test_a_video_sets_the_nodes_scale_and_factor(tmp_path):
    bag = write_bag(tmp_path / "bag", filmed(9, every=4, scale=2))
    replay = Replay(bag=str(bag), truth=str(write_video(tmp_path / "true.avi", 12)))
    assert (replay.scale, replay.factor) == (2, 4)
    assert keyframe_numbers(camera(replay)) == [0, 4, 8]
    assert np.array_equal([to_uint8(frame.image) for _, frame in replay.truths()], pictures(9))


def test_a_truth_topic_is_played_on_the_recorders_clock(tmp_path):
    rows = camera_rows(12)
    stamps_ns = [row.log_ns for row in rows if row.topic == "/cam/events"][3:]
    large = np.zeros((144, 192), np.uint8)
    rows += [Row("/true", t_ns, image_message(large, "mono8", t_ns)) for t_ns in stamps_ns]
    rows = [row._replace(log_ns=row.log_ns + 10**12) for row in sorted(rows, key=lambda r: r[1])]
    write_ros2(tmp_path / "bag", rows)
    replay = Replay(bag=str(tmp_path / "bag"), truth_topic="/true")
    assert (replay.scale, replay.factor) == (3, 4)
    keyframes_ns = [log_ns for log_ns, item in camera(replay) if isinstance(item, Keyframe)]
    assert [log_ns for log_ns, _ in replay.truths()][::4] == keyframes_ns


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"bag": ""}, "bag:=PATH"),
        ({"speed": "0"}, "speed '0' is not valid"),
        ({"factor": "many"}, "factor 'many' is not valid"),
        ({"factor": "8"}, "factor 8 needs 9"),
        ({"fps": "240"}, "need a truth"),
        ({"truth": "true.mp4", "fps": "240", "factor": "2"}, "not both"),
    ],
)
def test_a_bad_argument_is_named(tmp_path, values, cause):
    with pytest.raises(EvsrError, match=cause):
        Replay(**{"bag": str(write_bag(tmp_path / "bag", filmed(3))), **values})
