"""Recordings as users have them."""

import json
import shutil
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from support import bags
from support.bags import Row, camera_rows, write_mcap, write_ros1, write_ros2

from evsr_ros.cli.main import main
from evsr_ros.errors import InputError
from evsr_ros.events.decoder import Decoder
from evsr_ros.events.encoder import Encoder
from evsr_ros.events.types import Packet, Triggers
from evsr_ros.frames.images import to_uint8
from evsr_ros.frames.types import Keyframe
from evsr_ros.recordings.reader import open_recording

ROWS, ROS1_ROWS = camera_rows(), camera_rows(ros1=True)
EXPECTED = [
    (row.log_ns, bytes(row.message.events if "events" in row.topic else row.message.data))
    for row in ROWS
]
KINDS = {
    "mcap": lambda path: write_ros2(path, ROWS),
    "mcap, file zstd": lambda path: write_ros2(path, ROWS, "MCAP", "FILE"),
    "mcap, small chunks": lambda path: write_mcap(path, ROWS),
    "mcap, chunk zstd": lambda path: write_mcap(path, ROWS, "ZSTD"),
    "mcap, chunk lz4": lambda path: write_mcap(path, ROWS, "LZ4"),
    "mcap, no chunks": lambda path: write_mcap(path, ROWS, use_chunking=False),
    "mcap, no statistics": lambda path: write_mcap(path, ROWS, use_statistics=False),
    "mcap, no types in the summary": lambda path: write_mcap(path, ROWS, repeat_schemas=False),
    "db3": lambda path: write_ros2(path, ROWS, "SQLITE3"),
    "db3, file zstd": lambda path: write_ros2(path, ROWS, "SQLITE3", "FILE"),
    "db3, message zstd": lambda path: write_ros2(path, ROWS, "SQLITE3", "MESSAGE"),
    "ros1": lambda path: write_ros1(path, ROS1_ROWS),
    "ros1, bz2": lambda path: write_ros1(path, ROS1_ROWS, "BZ2"),
    "ros1, lz4": lambda path: write_ros1(path, ROS1_ROWS, "LZ4"),
}


def read(path, **topics):
    with open_recording(path, **topics) as recording:
        items = [
            (log_ns, bytes(item.data if isinstance(item, Packet) else to_uint8(item.image)))
            for log_ns, item in recording.timed()
        ]
        return items, " ".join(recording.problems)


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_bag_gives_the_same_items(kind, tmp_path):
    name = KINDS[kind](tmp_path / "bag").name
    path = (tmp_path / "bag").rename(tmp_path / "bag #1 é?")
    file = path / name if path.is_dir() else path
    before = snapshot(tmp_path)
    assert read(path) == read(file) == (EXPECTED, "")
    with open_recording(path) as recording:
        assert (recording.item_count, recording.frame_count) == (50, 10)
        assert len(list(recording.frames())) == 10
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "file" not in kind])
@pytest.mark.parametrize("zeros", [0, 5000])
def test_a_bag_cut_short_gives_what_is_there_and_says_so(kind, zeros, tmp_path):
    file = KINDS[kind](tmp_path / "bag")
    data = file.read_bytes()
    file.write_bytes(data[: len(data) * 3 // 4] + bytes(zeros))
    items, problems = read(tmp_path / "bag")
    assert "cut short" in problems and len(items) >= 20
    # Zeros in the middle of a message cannot be told from data.
    assert sum(item not in EXPECTED for item in items) <= bool(zeros)


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_compressed_file_cut_short(storage, tmp_path):
    file = write_ros2(tmp_path / "bag", camera_rows(400), storage, "FILE")
    file.write_bytes(file.read_bytes()[:-100_000])
    items, problems = read(file)
    assert items[:50] == EXPECTED and "cut short" in problems


def test_a_ros1_recorder_killed_inside_a_chunk(tmp_path):
    data = bytearray(write_ros1(tmp_path / "whole", ROS1_ROWS).read_bytes())
    index = data.index(b"index_pos=") + 10
    data[index : index + 8] = bytes(8)
    chunk = data.rindex(b"size=", 0, 30_000) + 5
    data[chunk : chunk + 8] = bytes(8)
    (tmp_path / "a.bag.active").write_bytes(data[: chunk + 3000])
    (tmp_path / "shorter").write_bytes(data[: chunk - 100])
    items, problems = read(tmp_path / "a.bag.active")
    assert items == EXPECTED[: len(items)] and "cut short" in problems
    assert len(items) > len(read(tmp_path / "shorter")[0])


def test_rows_left_in_a_write_ahead_log_are_read(tmp_path):
    file = write_ros2(tmp_path / "bag", ROWS, "SQLITE3")
    with closing(sqlite3.connect(file)) as database:
        database.executescript("PRAGMA journal_mode = WAL; UPDATE messages SET timestamp = 5;")
        shutil.copytree(file.parent, tmp_path / "crashed")
    assert read(tmp_path / "crashed")[0] == [(5, data) for _, data in EXPECTED]


@pytest.mark.parametrize("kind", ["mcap, small chunks", "mcap, chunk zstd", "ros1, bz2", "db3"])
def test_damage_in_the_middle_costs_only_the_messages_there(kind, tmp_path):
    file = KINDS[kind](tmp_path / "bag")
    data = bytearray(file.read_bytes())
    middle = len(data) * 6 // 10 // 4096 * 4096
    data[middle : middle + 100] = b"\xee" * 100
    file.write_bytes(data)
    items, problems = read(file)
    assert "damaged" in problems and len(items) >= 35
    assert set(items) < set(EXPECTED) and items[-1] == EXPECTED[-1]


@pytest.mark.parametrize("metadata", [None, b"", b"\xff{", b"rosbag2_bagfile_information: 3"])
def test_a_split_bag_without_usable_metadata(metadata, tmp_path):
    for n in range(13):
        write_mcap(tmp_path / f"run_{n}.mcap", ROWS[4 * n : 4 * n + 4])
    if metadata is not None:
        (tmp_path / "metadata.yaml").write_bytes(metadata)
    assert read(tmp_path) == (EXPECTED, "")


def test_a_split_bag_with_parts_missing_or_empty(tmp_path):
    write_mcap(tmp_path / "a_0.mcap", ROWS[:10])
    write_mcap(tmp_path / "a_2.mcap", ROWS[20:30])
    write_mcap(tmp_path / "other.mcap", ROWS)
    (tmp_path / "a_3.mcap").touch()
    names = [f"a/a_{n}.mcap" for n in range(4)]
    metadata = {"rosbag2_bagfile_information": {"relative_file_paths": names}}
    (tmp_path / "metadata.yaml").write_text(json.dumps(metadata))
    items, problems = read(tmp_path)
    assert items == EXPECTED[:10] + EXPECTED[20:30]
    assert "a_1.mcap is missing" in problems and "a_3.mcap is empty" in problems


def test_a_split_ros1_bag_but_not_a_folder_of_others(tmp_path):
    write_ros1(tmp_path / "run_2024-01-01-10-00-00_0.bag", ROS1_ROWS[:20])
    write_ros1(tmp_path / "run_2024-01-01-10-00-09_1.bag", ROS1_ROWS[20:])
    assert read(tmp_path) == (EXPECTED, "")
    write_ros1(tmp_path / "walk_2.bag", ROS1_ROWS)
    with pytest.raises(InputError, match="several recordings"):
        read(tmp_path)


@pytest.mark.parametrize("write", [write_mcap, write_ros1, lambda *a: write_ros2(*a, "SQLITE3")])
def test_a_bag_written_topic_by_topic_is_read_in_time_order(write, tmp_path):
    rows = sorted(ROS1_ROWS if write is write_ros1 else ROWS, key=lambda row: row.topic)
    assert read(write(tmp_path / "bag", rows)) == (EXPECTED, "")


def test_event_arrays_and_calibration_in_a_ros1_bag(tmp_path):
    events = bags.random_events(0, 20, bags.START_NS)
    rows = [
        Row("/dvs/camera_info", 1, bags.info_message(50, ros1=True)),
        Row("/dvs/events", 2, bags.array_message(events, ros1=True)),
        Row("/dvs/image_raw", 3, ROS1_ROWS[4].message),
    ]
    with open_recording(write_ros1(tmp_path / "a.bag", rows)) as recording:
        info, packet, keyframe = recording
    assert bags.as_tuples(Decoder().decode(packet).events) == bags.as_tuples(events)
    assert (info.k[0], keyframe.image.shape) == (50, (48, 64, 1))


@pytest.fixture
def stereo(tmp_path):
    rows = camera_rows(8, "/left") + camera_rows(4, "/right")
    rows += [Row(f"/{n}/camera_info", 0, bags.info_message(len(n))) for n in ("left", "right")]
    return write_mcap(tmp_path / "stereo.mcap", rows)


@pytest.mark.parametrize(
    "topic", [{"image_topic": "right/image_raw"}, {"event_topic": "/right/events"}]
)
def test_naming_one_topic_of_a_camera_chooses_its_others(stereo, topic):
    with open_recording(stereo, **topic) as recording:
        info, *others = recording
    assert (info.k[0], len(others)) == (5, 5)


def test_two_cameras_or_a_missing_topic_list_the_choices(stereo):
    with pytest.raises(InputError, match="/left/events, /right/events with --event-topic"):
        read(stereo)
    with pytest.raises(InputError, match="no image topic /up: it has /left/image_raw, /right/"):
        read(stereo, image_topic="/up")


def test_other_topics_do_not_get_in_the_way(tmp_path):
    edge = Triggers(np.array([5]), np.zeros(1, np.uint8), np.ones(1, np.uint8))
    trigger = Encoder("trigger").encode(bags.random_events(0, 0), 0, edge)
    others = {
        "/cam/trigger": bags.packet_message(trigger),
        "/cam/image_raw/compressed": bags.compressed_message(np.zeros(4, np.uint8), "jpeg"),
        "/temperature": bags.make("sensor_msgs/msg/Temperature", 0, 20.0, 0.0),
        "/truth": ROWS[4].message,
    }
    path = write_mcap(tmp_path / "a", [*(Row(n, 0, m) for n, m in others.items()), *ROWS])
    assert read(path, ignore=["truth"]) == ([(0, bytes(trigger.data)), *EXPECTED], "")


def test_unreadable_messages_are_skipped_and_counted_once(tmp_path):
    bad = Row("/cam/image_raw", 0, bags.image_message(np.zeros((2, 2), np.uint8), "rgb8"))
    with open_recording(write_mcap(tmp_path / "a", [bad, bad, *ROWS])) as recording:
        recording.require_frames()
        assert len(list(recording)) == 50
        (problem,) = recording.problems
    assert problem.startswith("messages on /cam/image_raw skipped: 2 (garbled image")


def test_a_recording_without_frames_says_why(tmp_path):
    depth = Row("/depth", 0, bags.image_message(np.zeros((2, 2), np.float32), "32FC1"))
    for rows, cause in (
        (ROWS[:3], "only /cam/events"),
        ([depth], "encoding '32FC1'"),
        ([], "no mes"),
    ):
        with (
            open_recording(write_mcap(tmp_path / "a", rows)) as recording,
            pytest.raises(InputError, match=f"no readable frames.*{cause}"),
        ):
            recording.require_frames()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"some notes", "not a bag"),
        (b"#!AER-DAT2.0\r\n", "AEDAT 4"),
        (b"SQLite format 3\0", "not a readable bag"),
    ],
)
def test_what_is_no_recording_is_refused(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "a")


@pytest.fixture
def road(shared_data):
    return shared_data / "sensors/davis346_road.aedat4"


def test_aedat4(road):
    with open_recording(road) as recording:
        items, decoder = list(recording), Decoder()
        assert (len(items), recording.problems) == (recording.item_count, [])
    frames = [item for item in items if isinstance(item, Keyframe)]
    events = [decoder.decode(item).events for item in items if isinstance(item, Packet)]
    assert (len(frames), frames[0].image.shape, decoder.counts.events) == (
        59,
        (260, 346, 1),
        78_830,
    )
    assert frames[0].stamp_ns == 1_589_163_147_365_215_000
    assert events[0].t_ns[0] == 1_589_163_147_368_868_000


def aedat_parts(path):
    """The header, and each packet with its stream number and size."""
    data = path.read_bytes()
    start = end = 18 + struct.unpack_from("<I", data, 14)[0]
    packets = []
    for _ in range(708):
        size = 8 + struct.unpack_from("<I", data, end + 4)[0]
        packets.append(data[end : end + size])
        end += size
    return data[:start], packets


def test_aedat4_cut_short(road, tmp_path):
    (tmp_path / "a").write_bytes(road.read_bytes()[:3_000_000])
    items, problems = read(tmp_path / "a")
    assert len(items) > 100 and items == read(road)[0][: len(items)] and "cut short" in problems


@pytest.mark.parametrize("emptied", [False, True])
def test_aedat4_with_a_damaged_packet(road, emptied, tmp_path):
    header, packets = aedat_parts(road)
    packets[300] = bytes(8) if emptied else packets[300][:8] + bytes(len(packets[300]) - 8)
    (tmp_path / "a").write_bytes(header + b"".join(packets))
    items, problems = read(tmp_path / "a")
    assert len(items) >= 294 and ("damaged" in problems or "cut short" in problems)


def test_aedat4_written_stream_by_stream(road, tmp_path):
    header, packets = aedat_parts(road)
    (tmp_path / "a").write_bytes(header + b"".join(sorted(packets, key=lambda data: data[0])))
    assert read(tmp_path / "a") == (sorted(read(road)[0]), "")


def run_info(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["info", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_info_counts_and_names_problems(tmp_path, capsys):
    path = write_mcap(tmp_path / "a", ROWS[:10] + ROWS[11:24] + ROWS[25:])
    status, out, _ = run_info(capsys, path, "--json")
    summary, batches = json.loads(out), bags.stream("libcaer", 40)[0]
    on = sum(int(batch.on.sum()) for batch in batches[:8] + batches[9:])
    assert (status, summary["events"]["on"], summary["events"]["off"]) == (0, on, 39 * 50 - on)
    assert (summary["frames"]["count"], summary["frames"]["rate_hz"]) == (9, 25)
    assert summary["problems"] == ["event packets lost: 1", "gaps between frames: 1"]
    assert "64x48, libcaer, 39 packets" in run_info(capsys, path)[1]


def test_info_lists_two_cameras_and_describes_the_one_named(stereo, capsys):
    status, out, _ = run_info(capsys, stereo, "--json")
    summary = json.loads(out)
    assert (status, summary["events"], summary["frames"], len(summary["topics"])) == (
        0,
        None,
        None,
        6,
    )
    assert "--event-topic" in summary["problems"][0]
    assert (
        "64x48, grey, calibrated" in run_info(capsys, stereo, "--image-topic", "/left/image_raw")[1]
    )


def test_info_fails_in_a_line_on_an_unknown_encoding(tmp_path, capsys):
    message = bags.packet_message(Packet("evt4", 4, 4, 0, np.zeros(4, np.uint8), seq=0))
    status, out, err = run_info(capsys, write_mcap(tmp_path / "a", [Row("/\x1b[2J", 0, message)]))
    assert status == 1 and "'evt4'" in err and err.count("\n") == 1 and "\x1b" not in out
