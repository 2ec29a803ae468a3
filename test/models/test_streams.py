"""Every model behind the stream interface, on the CPU and on a GPU where there is one."""

import threading
import weakref
from functools import cache

import numpy as np
import pytest
import torch

from evsr_ros.errors import ModelError
from evsr_ros.events.types import Events, PixelEvents
from evsr_ros.frames.types import Keyframe
from evsr_ros.models import load
from evsr_ros.models.lanes import Lanes
from evsr_ros.models.realtime import pixels, tally
from evsr_ros.models.realtime import stream as realtime
from evsr_ros.models.timeline import DeviceEvents
from evsr_ros.pipeline.core import Pipeline
from evsr_ros.pipeline.settings import Settings
from evsr_ros.training.showcase import Showcase, record
from evsr_ros.training.simulator import SensorModel

PERIOD_NS, HEIGHT, WIDTH = 40_000_000, 54, 96
CAUSAL = ("physics", "fast", "fine")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
load_model = cache(load.load_model)


@cache
def scene(sensor=None):
    items = list(record(WIDTH, HEIGHT, duration_s=0.16, start_ns=0, sensor=sensor))
    batches = [
        PixelEvents(e.t_ns, e.y.astype(np.int32) * WIDTH + e.x, e.on.astype(np.float32) * 2 - 1)
        for e in items
        if not isinstance(e, Keyframe)
    ]
    return [item for item in items if isinstance(item, Keyframe)], PixelEvents.joined(batches)


def stream_of(name, mode, keyframes, events, scale=2, device="cpu"):
    shape = keyframes[0].image.shape
    size = round(shape[0] * scale), round(shape[1] * scale)
    stream = load_model(name, device).open(mode, shape, size)
    stream.add_events(events)
    for keyframe in keyframes:
        stream.add_keyframe(keyframe)
    return stream


def psnr(image, stamp_ns):
    truth = Showcase(image.shape[1], image.shape[0]).image(stamp_ns / 1e9)
    return -10 * np.log10(np.mean((image / 255 - truth) ** 2))


def score(name, mode, with_events=True):
    keyframes, events = scene()
    events = events if with_events else events[:0]
    stream = stream_of(name, mode, keyframes[: 3 if mode == "predict" else 4], events)
    stamps_ns = [2 * PERIOD_NS + n * PERIOD_NS // 4 for n in (1, 2, 3)]
    return np.mean([psnr(stream.render(t_ns).image, t_ns) for t_ns in stamps_ns])


@pytest.mark.parametrize("name", ["physics", *load.SHIPPED])
def test_events_improve_the_picture(name):
    assert score(name, "interpolate") > score(name, "interpolate", with_events=False)


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
@pytest.mark.parametrize("name", ["fast", "fine"])
def test_the_shipped_weights_beat_integration(name, mode):
    assert score(name, mode) > score("physics", mode) + 0.5


@pytest.mark.parametrize("name", CAUSAL)
def test_predict_ignores_later_events(name):
    keyframes, events = scene()
    stamp_ns = 2 * PERIOD_NS + 15_000_000
    whole, cut, short = (
        stream_of(name, "predict", keyframes[:3], events[events.t_ns <= until_ns]).render(
            stamp_ns, flow=True, confidence=True
        )
        for until_ns in (10**9, stamp_ns, stamp_ns - 5_000_000)
    )
    for output in ("image", "flow", "confidence"):
        np.testing.assert_array_equal(getattr(whole, output), getattr(cut, output))
    assert (whole.image != short.image).any()


@pytest.mark.parametrize("name", ["physics", "fast"])
def test_the_order_of_instants_does_not_matter(name):
    keyframes, events = scene()
    stamps_ns = [PERIOD_NS + n * 7_000_000 for n in (1, 2, 4)]
    forward, backward = (stream_of(name, "interpolate", keyframes[:3], events) for _ in range(2))
    images = [backward.render(t_ns).image for t_ns in reversed(stamps_ns)]
    np.testing.assert_array_equal([forward.render(t_ns).image for t_ns in stamps_ns], images[::-1])


@pytest.mark.parametrize("name", ["physics", *load.SHIPPED])
@pytest.mark.parametrize(
    ("shape", "scale"), [((1, 1, 1), 12), ((13, 21, 3), 1), ((35, 18, 1), 1.5), ((20, 37, 3), 5)]
)
def test_any_size_and_scale(name, shape, scale):
    keyframes = [Keyframe(n * PERIOD_NS, np.full(shape, 0.4, np.float32)) for n in range(2)]
    corner = np.int32([shape[0] * shape[1] - 1])
    events = PixelEvents(np.int64([30_000_000]), corner, np.float32([0.01]))
    size = round(shape[0] * scale), round(shape[1] * scale)
    for mode in load_model(name, "cpu").modes:
        stream = stream_of(name, mode, keyframes, events, scale)
        stamp_ns = PERIOD_NS // 2 + PERIOD_NS * (mode == "predict")
        rendered = stream.render(stamp_ns, flow=True, confidence=True)
        assert rendered.image.shape == (*size, shape[2])
        assert (rendered.flow.shape, rendered.confidence.shape) == ((*size, 2), size)
        assert np.isfinite(rendered.flow).all()
        assert np.abs(rendered.image - 102.0).mean() < 3


@pytest.mark.parametrize("name", ["fast", "fine"])
def test_a_keyframe_at_scale_one_is_unchanged(name):
    keyframes, events = scene()
    image = stream_of(name, "interpolate", keyframes[:2], events, scale=1).render(PERIOD_NS).image
    np.testing.assert_array_equal(image, np.rint(keyframes[1].image * 255))


@pytest.mark.parametrize(("on", "off"), [(0.12, 0.12), (0.18, 0.3)])
def test_thresholds_are_fitted(on, off):
    stream = stream_of("physics", "interpolate", *scene(SensorModel(on, off, refractory_s=0.0)))
    assert (stream.contrast.on, stream.contrast.off) == pytest.approx((on, off), rel=0.2)
    assert stream.agreement > 0.8


def test_a_still_scene_leaves_the_thresholds_alone():
    keyframes, events = scene()
    stream = stream_of("physics", "interpolate", keyframes[:2], events)
    fitted = stream.contrast
    for number in range(2, 5):
        stream.add_keyframe(Keyframe(number * PERIOD_NS, keyframes[1].image))
    assert (stream.contrast, stream.agreement) == (fitted, None)


@pytest.mark.parametrize("name", ["physics", "fast", "evtaylor"])
def test_a_stream_is_freed_without_a_collection(name):
    keyframes, events = scene()
    stream = weakref.ref(stream_of(name, "interpolate", keyframes[:2], events))
    assert stream() is None


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
def test_lanes_give_the_frames_of_one_thread(mode):
    keyframes, events = scene()
    items = [
        Events(WIDTH, HEIGHT, events.t_ns, *np.divmod(events.pixel, WIDTH)[::-1], events.weight)
    ]
    pipelines = [Pipeline(Settings(mode=mode, threads=n, device="cpu")) for n in (1, 2)]
    assert [pipeline.model.lanes for pipeline in pipelines] == [1, 2]
    alone, together = ([f.image for f in p.run(items + keyframes)] for p in pipelines)
    np.testing.assert_array_equal(alone, together)


def test_a_failure_in_a_lane_reaches_the_caller():
    lanes = Lanes(torch.device("cpu"), 2, 2)
    failed, after = lanes.submit_first(lambda: 1 / 0, lambda: 2)
    with pytest.raises(ZeroDivisionError):
        lanes.submit(failed.result).result()
    assert after.result() == 2


def test_only_live_predict_goes_on_without_the_newest_motion(monkeypatch):
    keyframes, events = scene()
    model, found = load_model("fast", "cpu", 2), threading.Event()
    streams = [model.open("predict", (HEIGHT, WIDTH, 3), (HEIGHT, WIDTH), live=on) for on in (1, 0)]
    for stream in streams:
        stream.add_events(events)
        for keyframe in keyframes[:2]:
            stream.add_keyframe(keyframe)
        stream.render(PERIOD_NS + 30_000_000)
    search = realtime.search_flow
    monkeypatch.setattr(realtime, "search_flow", lambda *pair: found.wait() and search(*pair))
    stamp_ns = 2 * PERIOD_NS + 5_000_000
    try:
        streams[0].add_keyframe(keyframes[2])
        hurried = streams[0].start(stamp_ns).result(timeout=60).image
        streams[1].add_keyframe(keyframes[2])
        patient = streams[1].start(stamp_ns)
        assert not patient.done()
    finally:
        found.set()
    assert 0 < np.abs(hurried - patient.result().image.astype(float)).mean() < 2


def test_motion_is_not_found_while_only_keyframes_are_shown(monkeypatch):
    searches, search = [], realtime.search_flow
    monkeypatch.setattr(realtime, "search_flow", lambda *pair: searches.append(1) or search(*pair))
    keyframes, events = scene()
    stream = stream_of("fast", "interpolate", keyframes[:3], events, 3)
    stream.render(2 * PERIOD_NS)
    assert not searches
    for early_ns in (10_000_000, 5_000_000):
        stream.render(2 * PERIOD_NS - early_ns)
    assert len(searches) == 1


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
@pytest.mark.parametrize("name", CAUSAL)
def test_the_torch_steps_that_a_gpu_runs_give_the_same_frames(name, mode, monkeypatch):
    keyframes, events = scene()
    stamp_ns = 2 * PERIOD_NS + (15_000_000 if mode == "predict" else -15_000_000)
    compiled = stream_of(name, mode, keyframes[:3], events, 3).render(stamp_ns).image
    monkeypatch.setattr(tally, "pixels_cpu", pixels)
    defined = stream_of(name, mode, keyframes[:3], events, 3).render(stamp_ns).image
    assert np.abs(compiled - defined.astype(float)).mean() < 0.3


def test_a_burst_does_not_keep_its_memory():
    def burst(start_ns, count):
        t_ns = np.arange(start_ns, start_ns + count)
        return PixelEvents(t_ns, t_ns.astype(np.int32), np.ones(count, np.float32))

    events = DeviceEvents(torch.device("cpu"))
    events.add(burst(0, 10**6))
    events.forget(10**6 - 11)
    events.add(burst(10**6, 5))
    t_ns, pixel, _ = events.between(0, 10**7)
    assert t_ns.tolist() == pixel.tolist() == list(range(10**6 - 10, 10**6 + 5))
    assert t_ns.untyped_storage().nbytes() < 10**6


@pytest.mark.parametrize("name", ["evtaylor", "proxywarp"])
def test_a_mode_that_a_model_cannot_serve_is_refused(name):
    with pytest.raises(ModelError, match="cannot serve the mode predict"):
        load_model(name, "cpu").open("predict", (8, 8, 1), (8, 8))


@pytest.mark.parametrize("device", ["gpu", "cuda:x", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(device):
    with pytest.raises(ModelError, match=device):
        load_model("physics", device)


@needs_gpu
@pytest.mark.parametrize("name", ["physics", *load.SHIPPED])
def test_a_gpu_agrees_with_the_cpu(name):
    keyframes, events = scene()
    for mode in load_model(name, "cpu").modes:
        streams = [stream_of(name, mode, keyframes[:1], events, 3, at) for at in ("cpu", "cuda")]
        for keyframe in keyframes[1:]:
            start_ns = keyframe.stamp_ns - PERIOD_NS * (mode == "interpolate")
            results = []
            for stream in streams:
                stream.add_keyframe(keyframe)
                stamps_ns = range(start_ns, start_ns + PERIOD_NS, PERIOD_NS // 3)
                results.append([stream.render(t, flow=True, confidence=True) for t in stamps_ns])
            for cpu, gpu in zip(*results, strict=True):
                assert np.abs(cpu.image - gpu.image.astype(float)).mean() < 0.6
                assert np.abs(cpu.confidence - gpu.confidence.astype(float)).mean() < 3
                assert np.abs(cpu.flow - gpu.flow).mean() < 5 + 0.05 * np.abs(cpu.flow).mean()
