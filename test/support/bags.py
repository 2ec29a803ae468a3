"""Events, messages and bags for tests, serialised by `rosbags` and `mcap` and not by our code."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import mcap.writer
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from evsr_ros.events.encoder import Encoder
from evsr_ros.events.messages import ARRAY_TYPES, PACKET_TYPES
from evsr_ros.events.types import Events, Packet

START_NS = 1_700_000_000 * 10**9
STEP_NS = 10**7
_PACKET_MSG = Path(__file__).resolve().parents[2] / "scripts/event_camera_msgs/msg/EventPacket.msg"


class Row(NamedTuple):
    topic: str
    log_ns: int
    message: Any


def random_events(seed: int, count: int, start_ns: int = 0, span_ns: int = STEP_NS) -> Events:
    """Events of a 64x48 sensor at whole microseconds, in runs along a row as edges make them."""
    rng = np.random.default_rng(seed)
    run = np.cumsum(rng.random(count) < 0.4)
    t_ns = start_ns + np.sort(rng.integers(0, span_ns // 1000, count + 1))[run] * 1000
    x = (np.cumsum(rng.integers(1, 4, count)) % 64).astype(np.uint16)
    y, on = rng.integers(0, 48, count + 1)[run], rng.integers(0, 2, count + 1)[run]
    return Events(64, 48, t_ns, x, y.astype(np.uint16), on.astype(np.uint8))


def as_tuples(*batches: Events) -> list[tuple[int, int, int, int]]:
    """Time, x, y and polarity."""
    return [
        row
        for each in batches
        for row in zip(*(c.tolist() for c in (each.t_ns, each.x, each.y, each.on)), strict=True)
    ]


def stream(encoding: str, count: int, start_ns: int = 10**9) -> tuple[list[Events], list[Packet]]:
    """`count` packets, each stamped at its end, and the events in them."""
    encoder = Encoder(encoding)
    batches = [random_events(n, 50, start_ns + n * STEP_NS) for n in range(count)]
    stamps_ns = (START_NS + (n + 1) * STEP_NS for n in range(count))
    return batches, list(map(encoder.encode, batches, stamps_ns))


@cache
def store(ros1: bool = False) -> Any:
    types = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name in PACKET_TYPES:
        types.register(get_types_from_msg(_PACKET_MSG.read_text(), name))
    for name in ARRAY_TYPES:
        event = "uint16 x\nuint16 y\ntime ts\nbool polarity"
        array = "std_msgs/Header header\nuint32 height\nuint32 width\nEvent[] events"
        types.register(get_types_from_msg(event, name.removesuffix("Array")))
        types.register(get_types_from_msg(array, name))
    return types


def serialise(message: Any, ros1: bool = False) -> bytes:
    write = store(ros1).serialize_ros1 if ros1 else store().serialize_cdr
    return bytes(write(message, message.__msgtype__))


def _time(t_ns: int) -> Any:
    return store().types["builtin_interfaces/msg/Time"](*divmod(t_ns, 10**9))


def make(type_name: str, stamp_ns: int, *fields: Any, ros1: bool = False, frame_id="camera") -> Any:
    types = store(ros1).types
    header = types["std_msgs/msg/Header"](*[0] * ros1, _time(stamp_ns), frame_id)
    return types[type_name](header, *fields)


def packet_message(packet: Packet, type_name: str = PACKET_TYPES[0], **options: Any) -> Any:
    fields = packet.height, packet.width, packet.seq, packet.time_base_ns, packet.encoding
    return make(type_name, packet.stamp_ns, *fields, packet.is_bigendian, packet.data, **options)


def array_message(events: Events, type_name: str = ARRAY_TYPES[0], **options: Any) -> Any:
    event = store().types[type_name.removesuffix("Array")]
    rows = [event(x, y, _time(t_ns), bool(on)) for t_ns, x, y, on in as_tuples(events)]
    return make(type_name, START_NS, events.height, events.width, rows, **options)


def image_message(
    samples: np.ndarray,
    encoding: str,
    stamp_ns: int = START_NS,
    *,
    padding: int = 0,
    big_endian: bool = False,
    **options: Any,
) -> Any:
    height, width = samples.shape[:2]
    ordered = np.ascontiguousarray(samples, samples.dtype.newbyteorder(">" if big_endian else "<"))
    rows = np.pad(ordered.reshape(height, -1).view(np.uint8), ((0, 0), (0, padding)))
    fields = height, width, encoding, int(big_endian), rows.shape[1], rows.ravel()
    return make("sensor_msgs/msg/Image", stamp_ns, *fields, **options)


def compressed_message(data: np.ndarray, description: str, **options: Any) -> Any:
    return make("sensor_msgs/msg/CompressedImage", START_NS, description, data.ravel(), **options)


def info_message(focal_px: float, ros1: bool = False) -> Any:
    k = np.array([focal_px, 0, 32, 0, focal_px, 24, 0, 0, 1.0])
    roi = store(ros1).types["sensor_msgs/msg/RegionOfInterest"](1, 2, 3, 4, False)
    fields = 48, 64, "plumb_bob", np.zeros(5), k, np.eye(3).ravel(), np.zeros(12), 0, 0, roi
    return make("sensor_msgs/msg/CameraInfo", 0, *fields, ros1=ros1)


def camera_rows(count: int = 40, camera: str = "/cam", ros1: bool = False) -> list[Row]:
    """`count` packets, with a noisy frame after every fourth."""
    rows = []
    for n, packet in enumerate(stream("libcaer", count, START_NS)[1]):
        rows.append(Row(f"{camera}/events", packet.stamp_ns, packet_message(packet, ros1=ros1)))
        if n % 4 == 3:
            picture = np.random.default_rng(n).integers(0, 256, (48, 64), np.uint8)
            image = image_message(picture, "mono8", packet.stamp_ns, ros1=ros1)
            rows.append(Row(f"{camera}/image_raw", packet.stamp_ns + 1, image))
    return rows


def _fill(writer: Any, rows: Iterable[Row], ros1: bool) -> None:
    connections: dict[str, Any] = {}
    with writer:
        for topic, log_ns, message in rows:
            if topic not in connections:
                kind = message.__msgtype__
                connections[topic] = writer.add_connection(topic, kind, typestore=store(ros1))
            writer.write(connections[topic], log_ns, serialise(message, ros1))


def write_ros2(path: Path, rows: Iterable[Row], storage: str = "MCAP", mode: str = "") -> Path:
    """`mode` is the compression's: FILE, MESSAGE or STORAGE. Returns the one storage file."""
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    if mode:
        writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    _fill(writer, rows, False)
    return next(file for file in path.iterdir() if file.suffix != ".yaml")


def write_ros1(path: Path, rows: Iterable[Row], compression: str = "") -> Path:
    writer = rosbag1.Writer(path)
    writer.chunk_threshold = 4096
    if compression:
        writer.set_compression(writer.CompressionFormat[compression])
    _fill(writer, rows, True)
    return path


def write_mcap(path: Path, rows: Iterable[Row], compression: str = "NONE", **options: Any) -> Path:
    """A bare file, with small chunks and without message definitions."""
    options = {"chunk_size": 4096, **options}
    with path.open("wb") as file:
        writer = mcap.writer.Writer(
            file, compression=mcap.writer.CompressionType[compression], **options
        )
        writer.start("ros2")
        channels: dict[str, int] = {}
        for topic, log_ns, message in rows:
            if topic not in channels:
                schema = writer.register_schema(message.__msgtype__, "", b"")
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic], log_ns, serialise(message), log_ns)
        writer.finish()
    return path
