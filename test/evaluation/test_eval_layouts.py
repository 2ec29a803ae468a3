import shutil

import numpy as np
import pytest
from support.bags import Row, array_message, image_message, write_ros1
from support.scoring import (
    START_NS,
    filmed,
    pictures,
    refusal,
    scores,
    write_bag,
    write_frames,
    write_video,
)

from evsr_ros.evaluation.protocols import Protocol, expand
from evsr_ros.events.types import Events
from evsr_ros.frames.images import to_uint8
from evsr_ros.frames.types import Keyframe
from evsr_ros.recordings.sequences import find_sequences


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The score of the same frames and events as a ROS 2 bag."""
    bag = write_bag(tmp_path_factory.mktemp("layouts") / "bag", filmed(9))
    return scores(bag, "--factor", 4)["between"]


def runs(result):
    return [(r["protocol"]["factor"], r["between"]["frames"]) for r in result["results"]]


def test_gopro_takes_the_sharp_test_split(tmp_path):
    for folder in ("test/GOPR1/sharp", "test/GOPR1/blur", "test/GOPR2/sharp", "train/GOPR3/sharp"):
        write_frames(tmp_path / folder, 9, first=1)
    result = scores(tmp_path, "--protocol", "evtaylor")
    assert list(result["sequences"]) == ["test/GOPR1/sharp", "test/GOPR2/sharp"]
    assert (result["protocol"]["factor"], result["protocol"]["scale"]) == (8, 4)
    assert (result["center"]["frames"], result["average"]["frames"]) == (4, 16)


def test_adobe240_videos_are_chosen_by_a_list_and_short_ones_reported(tmp_path):
    for name, count in (("IMG_1", 9), ("IMG_2", 9), ("IMG_3", 3)):
        write_video(tmp_path / "videos" / f"{name}.mkv", count, 240)
    (names := tmp_path / "test.txt").write_bytes(b"\xef\xbb\xbfIMG_2\r\n\r\nIMG_3.mkv \r\n")
    result = scores(tmp_path / "videos", "--sequences", names, model="hold")
    assert list(result["sequences"]) == ["IMG_2.mkv"]
    assert "IMG_3.mkv has 3 frames" in result["problems"][0]
    names.write_text("IMG_4")
    assert "no sequence IMG_4" in refusal("eval", tmp_path / "videos", "--sequences", names)


@pytest.mark.parametrize(
    ("prefix", "count", "expected"), [("tri", 3, [(2, 1)]), ("sep", 7, [(2, 3), (4, 3)])]
)
def test_vimeo90k_follows_its_test_list(tmp_path, prefix, count, expected):
    for clip in ("00001/0001", "00001/0002"):
        write_frames(tmp_path / "sequences" / clip, count, "im{}.png", first=1)
    (tmp_path / f"{prefix}_testlist.txt").write_text("00001/0002\n\n")
    (tmp_path / f"{prefix}_trainlist.txt").write_text("00001/0001\n")
    result = scores(tmp_path, "--protocol", "proxywarp", model="hold")
    assert list(result["sequences"]) == ["00001/0002"]
    assert result["protocol"]["channels"] == "rgb"
    assert runs(result) == expected


def test_middlebury_pairs_find_their_middle_frame(tmp_path):
    data = write_frames(tmp_path / "other-data/Beanbags", 3, "frame{}.png", first=10)
    (answers := tmp_path / "other-gt-interp/Beanbags").mkdir(parents=True)
    (data / "frame11.png").rename(answers / "frame10i11.png")
    (data / "frame12.png").rename(data / "frame11.png")
    (sequence,) = find_sequences(tmp_path)
    assert np.array_equal(list(sequence.read()), pictures(3))
    assert runs(scores(tmp_path, "--protocol", "proxywarp", model="hold")) == [(2, 1)]


def test_frames_go_by_their_numbers_and_strays_are_ignored(tmp_path):
    folder = write_frames(tmp_path / "frames", 12, "f{}.png")
    for stray in ("._f3.png", "preview1.png"):
        shutil.copy(folder / "f0.png", folder / stray)
    (sequence,) = find_sequences(folder)
    assert np.array_equal(list(sequence.read()), pictures(12))
    (folder / "f5.png").write_bytes(b"")
    assert "f5.png is not a readable picture" in refusal("eval", folder, "--model", "hold")


def write_timelens(sequence, beam_splitter):
    names = ("images", "events") if beam_splitter else ("images_corrected", "events_aligned")
    images, events = write_frames(sequence / names[0], 9), sequence / names[1]
    items = filmed(9)
    stamps_us = [(item.stamp_ns - START_NS) / 1e3 for item in items if isinstance(item, Keyframe)]
    np.savetxt(images / "timestamp.txt", stamps_us)
    events.mkdir()
    for number, batch in enumerate(item for item in items[2:] if isinstance(item, Events)):
        t_us, file = (batch.t_ns - START_NS) // 1000, events / f"{number:06d}.npz"
        if beam_splitter:
            np.savez(file, timestamp=t_us, x=batch.x * 32, y=batch.y * 32, polarity=batch.on)
        else:
            np.savez(file, t=t_us, x=batch.x.astype(np.float32), y=batch.y, p=batch.on)
    return events


@pytest.mark.parametrize("beam_splitter", [False, True])
def test_time_lens_scores_as_the_same_data_in_a_bag(tmp_path, reference, beam_splitter):
    events = write_timelens(tmp_path / "close/test/spin", beam_splitter)
    assert scores(tmp_path, "--factor", 4)["between"] == pytest.approx(reference)
    assert runs(scores(tmp_path, "--protocol", "proxywarp", model="hold")) == [(6, 5), (8, 7)]
    (events / "000002.npz").write_text("damaged")
    assert "000002.npz is not a file of events" in refusal("eval", tmp_path, "--model", "physics")


def write_dvs_bag(path, images, events):
    """`images` are lists of keyframes by topic."""
    rows = [
        Row("/dvs/events", int(batch.t_ns[-1]), array_message(batch, ros1=True))
        for batch in filter(len, events)
    ]
    for topic, frames in images.items():
        for frame in frames:
            message = image_message(to_uint8(frame.image), "rgb8", frame.stamp_ns, ros1=True)
            rows.append(Row(topic, frame.stamp_ns, message))
    return write_ros1(path, sorted(rows, key=lambda row: row.log_ns))


def test_hqf_is_a_folder_of_ros1_bags(tmp_path, reference):
    items = filmed(9)
    bag = write_dvs_bag(tmp_path / "boxes.bag", {"/dvs/image_raw": items[1::2]}, items[::2])
    shutil.copy(bag, tmp_path / "desk.bag")
    result = scores(tmp_path, "--factor", 4)
    assert list(result["sequences"]) == ["boxes.bag", "desk.bag"]
    assert result["sequences"]["desk.bag"]["between"] == pytest.approx(reference)


def test_truth_may_be_another_topic_of_the_same_bag(tmp_path, reference):
    items = filmed(9)
    bag = write_dvs_bag(
        tmp_path / "a.bag", {"/slow": items[1::8], "/fast": items[1::2]}, items[::2]
    )
    assert scores(bag, "--truth-topic", "/fast")["between"] == pytest.approx(reference)


def test_unseen_scales_are_the_nine_of_the_papers_table():
    plain = Protocol("hold-back", 8, 1, "interpolate", "simulated")
    table = [(each.factor, each.scale) for each in expand(plain, "evtaylor-unseen", "footage")]
    assert table == [(time, space) for time in (6, 12, 16) for space in (4, 6, 12)]
