"""What the decoder makes of packets that are lost, repeated, swapped or from another run."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from support.bags import START_NS, STEP_NS, as_tuples, random_events, stream

from evsr_ros.errors import InputError
from evsr_ros.events.decoder import Decoder
from evsr_ros.events.encoder import Encoder
from evsr_ros.events.evt3 import PERIOD_NS

every_encoding = pytest.mark.parametrize("encoding", ["evt3", "libcaer_cmp", "libcaer", "mono"])


def run(packets):
    decoder = Decoder()
    decoded = list(map(decoder.decode, packets))
    return decoded, as_tuples(*(each.events for each in decoded)), decoder.counts


@every_encoding
def test_lost_repeated_and_swapped_packets(encoding):
    batches, packets = stream(encoding, 10, PERIOD_NS - 6 * STEP_NS)
    decoded, events, counts = run(packets[n] for n in (0, 1, 1, 0, 4, 6, 5, 7))
    assert events == as_tuples(*(batches[n] for n in (0, 1, 4, 6, 5, 7)))
    assert (counts.lost, counts.repeated, counts.reordered, counts.restarts) == (2, 2, 1, 0)
    assert (decoded[4].lost, decoded[6].late) == (2, True)


def test_evt3_gives_no_event_from_stale_state_after_a_loss():
    events = random_events(0, 2000, span_ns=10**8)
    whole = Encoder("evt3").encode(events, START_NS)
    pieces = np.array_split(whole.data.view("<u2"), 10)
    packets = [replace(whole, data=p.view(np.uint8), seq=n) for n, p in enumerate(pieces)]
    _, kept, _ = run(packets[:4] + packets[5:])
    assert len(kept) > 1600 and set(kept) < set(as_tuples(events))


@pytest.mark.parametrize("gap_s", [5, 9, 16.777, 17, 100])
def test_evt3_counts_wraps_across_a_gap_by_the_stamps(gap_s):
    gap_ns = round(gap_s * 1000) * 10**6
    later, (packet,) = stream("evt3", 1, 10**9 + gap_ns)
    packet = replace(packet, seq=500, stamp_ns=packet.stamp_ns + gap_ns + 3 * 10**6)
    decoded, _, counts = run([*stream("evt3", 2)[1], packet])
    assert as_tuples(decoded[-1].events) == as_tuples(*later) and counts.restarts == 0


@every_encoding
@pytest.mark.parametrize("numbered", [True, False])
def test_a_looping_bag_starts_again_and_loses_nothing(encoding, numbered):
    batches, packets = stream(encoding, 30)
    decoded, events, _ = run(p if numbered else replace(p, seq=None) for p in packets * 2)
    assert events == as_tuples(*batches * 2)
    assert sum(each.restarted for each in decoded) == 1


@every_encoding
def test_a_driver_restart(encoding):
    batches, packets = stream(encoding, 5)
    again = [replace(packet, stamp_ns=packet.stamp_ns + 10**9) for packet in packets]
    decoded, events, _ = run(packets + again)
    assert events == as_tuples(*batches * 2)
    assert [n for n, each in enumerate(decoded) if each.restarted] == [5]


@every_encoding
@pytest.mark.parametrize(
    "change", [{"seq": 10**6}, {"seq": 2**63}, {"stamp_ns": 0}, {"stamp_ns": 2 * START_NS}]
)
def test_one_wild_field_does_not_hold_up_the_stream(encoding, change):
    batches, packets = stream(encoding, 8)
    packets[3] = replace(packets[3], **change)
    decoded, events, _ = run(packets)
    assert events == as_tuples(*batches) and not any(each.late for each in decoded)


@every_encoding
@pytest.mark.parametrize("size", [8, 40, 400, 4000])
def test_noise_in_place_of_a_packet_costs_no_other(encoding, size):
    batches, packets = stream(encoding, 8)
    for seed in range(50):
        noise = np.random.default_rng(seed).integers(0, 256, size, np.uint8)
        decoder = Decoder()
        for packet in (*packets[:3], replace(packets[3], data=noise)):
            with suppress(InputError):
                decoder.decode(packet)
        assert as_tuples(*(decoder.decode(p).events for p in packets[4:])) == as_tuples(
            *batches[4:]
        )


def test_empty_packets_without_numbers_or_stamps_are_no_fault():
    empty = replace(Encoder("libcaer").encode(random_events(0, 0), 0), seq=None)
    assert run([empty] * 100)[2].problems() == []
