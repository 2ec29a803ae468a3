"""Each encoding against its layout, and against the drivers' own recordings."""

from dataclasses import replace
from itertools import pairwise
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import bags, fuzzing
from support.bags import as_tuples, random_events

from evsr_ros.errors import InputError
from evsr_ros.events.columns import MAX_PACKET_BYTES, MAX_PACKET_EVENTS
from evsr_ros.events.decoder import Decoder
from evsr_ros.events.encoder import Encoder
from evsr_ros.events.evt3 import PERIOD_NS
from evsr_ros.events.messages import ARRAY_TYPES, PACKET_TYPES, packet_from_bytes
from evsr_ros.events.types import Packet, Triggers
from evsr_ros.recordings.messages import packet_bytes
from evsr_ros.recordings.reader import open_recording

ENCODINGS = ["evt3", "libcaer_cmp", "libcaer", "mono"]


def packet_of(encoding, values, dtype="<u2", time_base_ns=0, seq=None):
    return Packet(encoding, 64, 48, 0, np.array(values, dtype).view(np.uint8), time_base_ns, seq)


def test_evt3_words():
    words = [0x8001, 0x6010, 0x0005, 0x2807, 0x3020, 0x4005, 0x5080, 0xA101]
    decoded = Decoder().decode(packet_of("evt3", words))
    t_ns = 4_112_000
    assert as_tuples(decoded.events) == [(t_ns, 7, 5, 1), *((t_ns, x, 5, 0) for x in (32, 34, 51))]
    triggers = decoded.triggers
    assert (*triggers.t_ns, *triggers.channel, *triggers.level) == (t_ns, 1, 1)


def test_evt3_waits_for_time_row_and_vector_base():
    words = [0x2001, 0x6001, 0x8000, 0x2002, 0x6003, 0x2003, 0x0004, 0x4FFF, 0x2005]
    assert as_tuples(Decoder().decode(packet_of("evt3", words)).events) == [(3000, 5, 4, 0)]


def test_evt3_skips_and_counts_unknown_words_and_coordinates_out_of_range():
    words = [0x8000, 0x6000, 0x0001, 0x9123, 0xD001, 0xE000, 0xF000, 0x2040, 0x303E, 0x400F]
    decoder = Decoder()
    events = decoder.decode(packet_of("evt3", [*words, 0x0030, 0x2001])).events
    assert as_tuples(events) == [(0, 62, 1, 0), (0, 63, 1, 0)]
    assert (decoder.counts.unknown_words, decoder.counts.out_of_range) == (2, 4)


@pytest.mark.parametrize("wild", [0x8001, 0x8900, 0x8FFF])
def test_evt3_bit_error_in_the_time_adds_no_period(wild):
    words = [0x8A00, 0x6005, 0x0001, wild, 0x2001, 0x8A00, 0x6006, 0x2002]
    events = Decoder().decode(packet_of("evt3", words)).events
    assert events.t_ns.tolist() == [0xA00005 * 1000, 0xA00006 * 1000]


def test_evt3_tells_the_time_in_a_still_scene():
    decoded = Decoder().decode(packet_of("evt3", [0x8001, 0x8001, 0x8002]))
    assert (len(decoded.events), decoded.reached_ns) == (0, 8_192_000)


def test_libcaer_cmp_words():
    words = [0x2003, 0x3804, 0x0001, 0x1002, 0x4008, 0x5081]
    events = Decoder().decode(packet_of("libcaer_cmp", words, time_base_ns=7)).events
    assert as_tuples(events) == [(7, 3, 4, 1), (4_098_007, 3, 8, 0), (4_098_007, 3, 15, 0)]


def test_libcaer_counter_wraps_but_a_small_fall_is_no_wrap():
    counters = [2**31 - 2, 2**31 - 3, 1]
    records = [t << 32 | 5 << 17 | 6 << 2 | 3 for t in counters] + [64 << 17]
    events = Decoder().decode(packet_of("libcaer", records, "<u8", time_base_ns=9)).events
    assert as_tuples(events) == [(9 + t * 1000, 5, 6, 1) for t in (2**31 - 2, 2**31 - 3, 2**31 + 1)]


def test_mono_and_trigger_records():
    record = 1 << 63 | 7 << 48 | 2**32 - 1
    events = Decoder().decode(packet_of("mono", [record | 9 << 32], "<u8", 1)).events
    triggers = Decoder().decode(packet_of("trigger", [record], "<u8", 1)).triggers
    assert as_tuples(events) == [(2**32, 9, 7, 1)]
    assert (*triggers.t_ns, *triggers.channel, *triggers.level) == (2**32, 7, 1)


@pytest.mark.parametrize("encoding", ENCODINGS)
@given(seed=st.integers(0, 1000), cuts=st.lists(st.integers(0, 300), max_size=8))
def test_events_survive_any_division_into_packets(encoding, seed, cuts):
    wrap_ns = PERIOD_NS if encoding == "evt3" else 2**31 * 1000
    events = random_events(seed, 300, wrap_ns - 5 * 10**6)
    encoder, decoder = Encoder(encoding), Decoder()
    packets = [encoder.encode(events[a:b], 0) for a, b in pairwise([0, *sorted(cuts), 300])]
    assert as_tuples(*(decoder.decode(packet).events for packet in packets)) == as_tuples(events)
    assert decoder.counts.problems() == []


@given(seed=st.integers(0, 1000), cuts=st.lists(st.floats(0, 1), max_size=30))
def test_evt3_does_not_depend_on_where_its_words_are_cut(seed, cuts):
    events = random_events(seed, 300, PERIOD_NS - 5 * 10**6)
    edges = Triggers(events.t_ns[::30], events.on[::30] + 2, events.on[::30])
    words = Encoder("evt3").encode(events, 0, edges).data.view("<u2")
    assert {2, 3, 4, 5, 10} <= set(words >> 12)
    decoder = Decoder()
    pieces = np.split(words, sorted(int(cut * len(words)) for cut in cuts))
    decoded = [decoder.decode(packet_of("evt3", piece, seq=n)) for n, piece in enumerate(pieces)]
    assert as_tuples(*(each.events for each in decoded)) == as_tuples(events)
    assert np.concatenate([each.triggers.t_ns for each in decoded]).tolist() == edges.t_ns.tolist()


@pytest.mark.parametrize("type_name", ARRAY_TYPES)
@pytest.mark.parametrize("ros1", [True, False])
def test_event_array_bytes(type_name, ros1):
    for count in (0, 1, 2, 3, 100):  # The frame_id's length moves the alignment.
        events = random_events(count, count, bags.START_NS)
        message = bags.array_message(events, type_name, ros1=ros1, frame_id="x" * count)
        raw = bags.serialise(message, ros1) + (b"" if ros1 else b"\0\0\0")
        packet = packet_from_bytes(type_name.replace("/msg", "") if ros1 else type_name, raw, ros1)
        assert (packet.width, packet.height, packet.stamp_ns) == (64, 48, bags.START_NS)
        assert as_tuples(Decoder().decode(packet).events) == as_tuples(events)


@pytest.mark.parametrize("type_name", PACKET_TYPES)
@pytest.mark.parametrize("ros1", [True, False])
@pytest.mark.parametrize("frame_id", ["", "cam", "camera"])
def test_event_packet_bytes(type_name, ros1, frame_id):
    packet = bags.stream("libcaer_cmp", 2)[1][1]
    message = bags.packet_message(packet, type_name, ros1=ros1, frame_id=frame_id)
    raw = bags.serialise(message, ros1)
    read = packet_from_bytes(type_name, raw, ros1)
    assert replace(read, data=bytes(read.data)) == replace(packet, data=bytes(packet.data))
    assert ros1 or packet_bytes(packet, frame_id) == raw
    with pytest.raises(InputError, match="cut short"):
        packet_from_bytes(type_name, raw[:-1], ros1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"encoding": "evt21"}, "unknown event encoding 'evt21'"),
        ({"is_bigendian": True}, "big-endian"),
        ({"width": 0}, "0x48"),
        ({"height": 2**31}, "each side must be"),
        ({"data": np.zeros(3, np.uint8)}, "3 bytes"),
        ({"data": np.broadcast_to(np.uint8(0), MAX_PACKET_BYTES + 2)}, "bytes is over the limit"),
        (
            {"data": np.full(MAX_PACKET_EVENTS // 11, 0x4FFF, "<u2").view(np.uint8)},
            "events is over",
        ),
    ],
)
def test_an_unusable_packet_is_refused_and_the_next_is_read(change, cause):
    batches, (first, second) = bags.stream("evt3", 2)
    decoder = Decoder()
    with pytest.raises(InputError, match=cause):
        decoder.decode(replace(first, **change))
    assert as_tuples(decoder.decode(second).events) == as_tuples(batches[1])


@pytest.mark.parametrize("target", fuzzing.TARGETS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_short_run_of_the_fuzzer(target):
    for seed in range(150):
        fuzzing.TARGETS[target](Random(seed))


def decode_bag(path, packets, off, on):
    decoder = Decoder()
    with open_recording(path) as recording:
        decoded = [decoder.decode(packet) for packet in recording]
        assert recording.problems == decoder.counts.problems() == []
    t_ns, x, y, polarity = (
        np.concatenate([getattr(each.events, name) for each in decoded]).astype(np.int64)
        for name in ("t_ns", "x", "y", "on")
    )
    assert (len(decoded), *np.bincount(polarity)) == (packets, off, on)
    return t_ns, x, y, [each.triggers for each in decoded]


def test_evt3_recording(shared_data):
    t_ns, _, _, triggers = decode_bag(shared_data / "sensors/evt3_vga", 517, 218_291, 125_183)
    assert np.bincount(np.concatenate([each.level for each in triggers])).tolist() == [2078, 2079]
    total_ns = t_ns.sum() + sum(each.t_ns.sum() for each in triggers)
    assert total_ns == 2_885_601_049_874_000


def test_libcaer_cmp_recording(shared_data):
    t_ns, *_ = decode_bag(shared_data / "sensors/libcaer_cmp_davis346", 100, 360_223, 211_043)
    assert t_ns[0] // 1000 == 1_744_227_144_732_712
    assert (t_ns - t_ns[0]).sum() == 335_555_680_277_000


def test_libcaer_recording(shared_data):
    t_ns, x, y, _ = decode_bag(shared_data / "sensors/libcaer_rollover", 201, 152_423, 181_908)
    assert (x.sum(), y.sum()) == (111_651_612, 82_801_007)
    assert 0 <= np.diff(t_ns).min() <= np.diff(t_ns).max() < 10**8


def test_mono_recording_under_the_old_type_name(shared_data):
    _, x, y, _ = decode_bag(shared_data / "sensors/mono_old_type_name", 2, 50, 50)
    assert (x.sum(), y.sum()) == (34_450, 26_450)
