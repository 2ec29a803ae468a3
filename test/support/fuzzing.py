"""Feeds damaged input to the decoders and readers. `scripts/fuzz` runs it.

Input may be refused with an InputError. Any other exception, a result that breaks its type's
promises, or a decoder that does not recover is a finding. Compiled code shows no coverage, so the
cases are mutations of valid input.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

import cv2
import numba
import numpy as np
from support import bags

from evsr_ros.errors import InputError
from evsr_ros.events.decoder import ENCODINGS, Decoded, Decoder
from evsr_ros.events.messages import EVENT_TYPES, packet_from_bytes
from evsr_ros.events.types import Packet
from evsr_ros.frames.images import ImageReader
from evsr_ros.recordings.reader import open_unselected
from evsr_ros.recordings.summary import select_what_is_clear, summarise

_SENT = ("evt3", "libcaer_cmp", "libcaer", "mono")
_FIELD_BITS = {"width": 32, "height": 32, "stamp_ns": 61, "time_base_ns": 64, "seq": 64}
_stream = cache(bags.stream)


def _number(rng: Random, bits: int) -> int:
    power = 2 ** rng.randrange(bits + 1)
    return min(rng.choice((0, power - 1, power, rng.randrange(power))), 2**bits - 1)


def _mutate(rng: Random, original: bytes) -> bytes:
    data = bytearray(original)
    for _ in range(rng.choice((1, 1, 2, 4, 16))):
        at, size = rng.randrange(len(data) + 1), rng.choice((1, 2, 2, 4, 8, 16, 208))
        match rng.randrange(7):
            case 0 if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
            case 1:
                data[at : at + size] = rng.randbytes(size)
            case 2:
                data[at : at + size] = _number(rng, size * 8).to_bytes(size, "little")
            case 3:
                del data[at : at + size]
            case 4:
                del data[at - at % size :]
            case 5:  # Long runs of one word push vector addresses and counts to their ends.
                data[at - at % 2 : at - at % 2] = rng.randbytes(2) * rng.choice((4, 400, 6000))
            case 6:
                data[at:at] = data[rng.randrange(len(data) + 1) :][:size]
    return bytes(data)


def _check(packet: Packet, decoded: Decoded) -> None:
    events, triggers = decoded.events, decoded.triggers
    assert len(events.t_ns) == len(events.x) == len(events.y) == len(events.on)
    assert len(triggers.t_ns) == len(triggers.channel) == len(triggers.level)
    if len(events):
        assert events.x.max() < packet.width and events.y.max() < packet.height
        assert events.on.max() <= 1
    assert decoded.reached_ns is None or abs(decoded.reached_ns) < 2**63


def packets(rng: Random) -> None:
    """A stream whose first packets are damaged, lost, repeated and swapped."""
    batches, clean = _stream(rng.choice(_SENT), 48)
    decoder = Decoder()
    for index in range(8):
        packet = clean[index if rng.random() < 0.8 else rng.randrange(8)]
        if rng.random() < 0.6:
            data = _mutate(rng, packet.data.tobytes())
            packet = replace(packet, data=np.frombuffer(data, np.uint8))
        while rng.random() < 0.25:
            name, bits = rng.choice(list(_FIELD_BITS.items()))
            packet = replace(packet, **{name: _number(rng, bits)})
        if rng.random() < 0.1:
            packet = replace(packet, encoding=rng.choice(ENCODINGS))
        with suppress(InputError):
            _check(packet, decoder.decode(packet))
    *_, last = map(decoder.decode, clean[8:])
    assert not last.late and np.array_equal(last.events.x, batches[-1].x)
    # evt3's time has an arbitrary number of whole periods in it.
    assert not ((last.events.t_ns - batches[-1].t_ns) % (2**24 * 1000)).any()


@cache
def _message(type_name: str, ros1: bool, variant: int) -> bytes:
    options = {"ros1": ros1, "frame_id": "x" * variant}
    if type_name in bags.ARRAY_TYPES:
        message = bags.array_message(bags.random_events(variant, variant**2), type_name, **options)
    else:
        message = bags.packet_message(_stream(_SENT[variant % 4], 1)[1][0], type_name, **options)
    return bags.serialise(message, ros1)


def messages(rng: Random) -> None:
    """EventArray and EventPacket messages, as ROS 1 and ROS 2 bytes."""
    type_name, ros1, decoder = rng.choice(EVENT_TYPES), rng.random() < 0.5, Decoder()
    for _ in range(16):
        raw = _mutate(rng, _message(type_name, ros1, rng.randrange(8)))
        with suppress(InputError):
            packet = packet_from_bytes(type_name, raw, ros1)
            _check(packet, decoder.decode(packet))


def images(rng: Random) -> None:
    """Images whose fields and data disagree, and damaged compressed ones."""
    reader = ImageReader()
    shape = rng.randrange(1, 9), rng.randrange(1, 9), rng.choice((1, 3, 4))
    samples = np.random.default_rng(rng.getrandbits(32)).integers(0, 256, shape, np.uint8)
    layouts = ("mono", "rgb", "bgra", "bayer_rggb")
    names = [f"{layout}{bits}" for layout in layouts for bits in (8, 16)]
    encoding = rng.choice([*names, "yuv422", "yuyv", "nv12", "nv24", "16UC1"])
    if rng.random() < 0.3:
        _, data = cv2.imencode(rng.choice((".png", ".jpg", ".tiff")), samples)
        data = np.frombuffer(_mutate(rng, data.tobytes()), np.uint8)
        message = bags.compressed_message(data, f"{encoding}; png compressed bgr8")
    else:
        message = bags.image_message(samples, encoding, padding=rng.randrange(40))
        while rng.random() < 0.4:
            setattr(message, rng.choice(("width", "height", "step")), _number(rng, 32) >> 16)
    with suppress(InputError):
        image = reader.keyframe(message).image
        assert image.shape[2] in (1, 3) and image.flags.c_contiguous
        assert image.min() >= 0 and image.max() <= 1


@cache
def _files() -> list[bytes]:
    rows, ros1_rows = bags.camera_rows(12), bags.camera_rows(12, ros1=True)
    rows.append(bags.Row("/cam/camera_info", 0, bags.info_message(50)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = [
            bags.write_mcap(folder / "plain.mcap", rows, enable_crcs=False),
            bags.write_mcap(folder / "unchunked.mcap", rows, use_chunking=False),
            *(bags.write_mcap(folder / kind, rows, kind) for kind in ("ZSTD", "LZ4")),
            *(
                bags.write_ros2(folder / f"_{m}", rows, "SQLITE3", m)
                for m in ("", "FILE", "MESSAGE")
            ),
            *(bags.write_ros1(folder / f"{c}.bag", ros1_rows, c) for c in ("", "BZ2", "LZ4")),
        ]
        return [file.read_bytes() for file in files]


def files(rng: Random) -> None:
    """Damaged bags of every kind, read as `evsr info` reads them."""
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        path = Path(folder, "damaged")
        path.write_bytes(_mutate(rng, rng.choice(_files())))
        with open_unselected(path) as recording:
            summarise(recording, select_what_is_clear(recording, None, None), lambda: None)


TARGETS: dict[str, Callable[[Random], None]] = {
    target.__name__: target for target in (packets, messages, images, files)
}


def _bounds_are_checked() -> bool:
    with suppress(IndexError):
        numba.njit(lambda array: array[1])(np.zeros(2)[:1])
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser("scripts/fuzz", description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="the number of the first case")
    parser.add_argument("--target", action="append", choices=TARGETS, help="all by default")
    options = parser.parse_args()
    if not _bounds_are_checked():
        parser.error("numba's bounds checks are off")
    cases, findings = Counter[str](), Counter[tuple[str, str]]()
    spent_s = dict.fromkeys(options.target or TARGETS, 0.0)
    while not cases or sum(spent_s.values()) < options.seconds:
        name = min(spent_s, key=spent_s.__getitem__)
        seed, start_s = options.seed + cases[name], time.monotonic()
        try:
            TARGETS[name](Random(seed))
        except Exception as error:
            place = name, str(traceback.extract_tb(error.__traceback__)[-1])
            if not findings[place]:
                traceback.print_exc()
                print(f"Repeat it: scripts/fuzz --target {name} --seed {seed} --seconds 0")
            findings[place] += 1
        cases[name] += 1
        spent_s[name] += time.monotonic() - start_s
    print(*(f"{name}: {count:,} cases" for name, count in cases.items()), sep="\n")
    print(f"{findings.total():,} findings in {time.process_time():.0f} s of processor time")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())
