"""`evsr demo`, and the trials that it shares with the live benchmark and the soak."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import av
import numpy as np
import pytest

from evsr_ros.events.decoder import Decoder
from evsr_ros.events.types import Packet
from evsr_ros.pipeline.settings import Settings
from evsr_ros.ros import benchmark
from evsr_ros.ros.trials.faults import FAULTS
from evsr_ros.ros.trials.feed import EPOCH_NS
from evsr_ros.ros.trials.tape import INTERVAL_NS
from evsr_ros.ros.trials.trial import Arrivals, Outcome

IN_A_CONTAINER = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && mount -t tmpfs -o ro tmpfs "$0"'
BURST = """
import json
from evsr_ros.pipeline.settings import Settings
from evsr_ros.ros.trials.tape import make_tape
from evsr_ros.ros.trials.trial import Trial, run_trial

settings = Settings(model="physics", threads=1, mode="predict", scale=5, factor=2)
outcome = run_trial(Trial(make_tape(128, 72, 2), settings, seconds=4, faults={10: "burst"}))
after = len(outcome.arrivals.between(1.5, 5))
print(json.dumps([outcome.exit_status, after, outcome.peak_memory_mb, outcome.diagnostics]))
"""


def test_the_demo_measures_and_films(ros, tmp_path):
    (tmp_path / "evsr_demo.mp4").write_text("an earlier one")
    options = "--model", "physics", "--threads", "1", "--seconds", "1", "--scale", "1"
    command = [sys.executable, "-m", "evsr_ros", "demo", *options, "--factor", "4"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    rate_hz, age_ms = (
        float(re.search(rf"{n} +([\d.]+)", result.stdout)[1]) for n in ("rate", "age")
    )
    ours_db, held_db = map(float, re.findall(r"([\d.]+) dB", result.stdout))
    assert 0 < rate_hz <= 100
    assert age_ms > 0
    assert ours_db > held_db
    assert (tmp_path / "evsr_demo.mp4").read_text() == "an earlier one"
    with av.open(tmp_path / "evsr_demo_2.mp4") as video:
        frames = list(video.decode(video=0))
    assert f"over {len(frames)} frames" in result.stdout
    assert frames[0].width > 3 * 320


def test_a_burst_passes_in_a_container_with_little_shared_memory_and_no_home(fast_dds, tmp_path):
    container = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run(
        ["env", *container, IN_A_CONTAINER, tmp_path], capture_output=True
    ).returncode:
        pytest.skip("this host does not let a user make a mount namespace")
    script = f'{IN_A_CONTAINER} && HOME="$0" exec "$@"'
    command = [*container, script, tmp_path, sys.executable, "-c", BURST]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    status, frames_after, peak_mb, diagnostics = json.loads(result.stdout)
    assert status == 0
    assert frames_after > 0
    assert peak_mb < 1500
    assert int(diagnostics["events"]) > 5e6
    assert re.fullmatch(r"Fast DDS with (19|20|21) MiB of shared memory", diagnostics["transport"])


def test_the_burst_has_its_stated_rate(tape):
    messages = FAULTS["burst"].rewrite(tape.interval(0, 10**9))
    decoder = Decoder()
    batches = [decoder.decode(item).events for _, item in messages if isinstance(item, Packet)]
    t_ns = np.concatenate([batch.t_ns for batch in batches])
    assert len(t_ns) / (INTERVAL_NS / 1e9) == 100e6
    assert (t_ns[0], t_ns[-1]) == (10**9 + 1000, 10**9 + INTERVAL_NS)


def flawless(trial):
    shown_s = np.arange(trial.seconds * trial.rate_hz) / trial.rate_hz
    restarts_s = [at * INTERVAL_NS / 1e9 for at, f in trial.faults.items() if FAULTS[f].restarts]
    stamps_ns = (shown_s * 1e9).astype(int) - EPOCH_NS * np.searchsorted(restarts_s, shown_s)
    memory = np.stack([shown_s, np.full_like(shown_s, 500)], axis=1)
    diagnostics = {"images_received": str(trial.keyframes)}
    return Outcome(Arrivals(stamps_ns, shown_s, shown_s + 0.005), 3, memory, 500, diagnostics, 0)


def failing(trial):
    """Half of the frames, backwards, ever later, from a node that leaks."""
    good = flawless(trial)
    stamps_ns, shown_s = good.arrivals.stamps_ns[::-2], good.arrivals.shown_s[::2]
    return replace(
        good,
        arrivals=Arrivals(stamps_ns, shown_s, 1.1 * shown_s),
        ready_s=6,
        memory_mb=good.memory_mb + good.memory_mb[:, :1] * [0, 1],
        peak_memory_mb=1100,
        diagnostics={"images_received": str(trial.keyframes - 1)},
        exit_status=-9,
    )


@pytest.mark.parametrize(("run_trial", "is_met"), [(flawless, True), (failing, False)])
def test_every_target_can_be_met_and_missed(ros, monkeypatch, tape, run_trial, is_met):
    monkeypatch.setattr(benchmark, "run_trial", run_trial)
    monkeypatch.setattr(benchmark, "_tape", lambda *_: tape)
    for (section,) in (benchmark.run(Settings()), benchmark.soak(Settings(), minutes=4)):
        assert [check.name for check in section.checks if check.is_met != is_met] == []
        json.dumps(section.to_json())
