"""Training data, the loop, and `evsr train` alone and under torchrun."""

import json
import os
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
import torch
import yaml

from evsr_ros.errors import InputError, OutputError, SettingsError
from evsr_ros.events.encoder import Encoder
from evsr_ros.frames.types import Keyframe
from evsr_ros.models import checkpoint
from evsr_ros.models.brightness import log_change, log_ratio, luma
from evsr_ros.models.load import checkpoint_path, load_model
from evsr_ros.models.realtime import pixels
from evsr_ros.pipeline.settings import Settings
from evsr_ros.recordings.writer import open_camera_bag
from evsr_ros.training.data import Data, Sources
from evsr_ros.training.loop import LOG, MODEL, STATE, Trainer
from evsr_ros.training.recipe import RECIPES, Recipe, load_recipe
from evsr_ros.training.recorded import split
from evsr_ros.training.scenes import Scenes
from evsr_ros.training.shots import Dice
from evsr_ros.training.showcase import Showcase, record
from evsr_ros.training.takes import read_takes

CPU = torch.device("cpu")
SMALL = {"half": 8, "quarter": 8, "half_depth": 1, "eighth_depth": 0, "motion_rounds": 1}
TINY = {
    "architecture": "realtime",
    "options": {
        "motion_widths": [8, 8, 8],
        "motion_depth": 1,
        "upscaler_width": 8,
        "upscaler_blocks": 1,
        "interpolate": SMALL,
        "predict": SMALL,
    },
    "stages": [
        {"steps": 6, "batch": 2, "crop": 16, "optimizer": "muon", "learning_rate": 3e-3, "reuse": 4}
    ],
}


def write_frames(folder, count, name="{:06}.png"):
    folder.mkdir(parents=True)
    scene = Showcase(160, 120)
    for number in range(1, count + 1):
        picture = (scene.image(number / 40) * 255).astype(np.uint8)
        cv2.imwrite(str(folder / name.format(number)), picture)
    return folder


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return write_frames(tmp_path_factory.mktemp("footage") / "clip", 20)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    path, encoder = tmp_path_factory.mktemp("recorded") / "bag", Encoder("libcaer")
    with open_camera_bag(path) as writer:
        for item in record(96, 72, duration_s=0.2, frame_rate_hz=100):
            is_frame = isinstance(item, Keyframe)
            writer.write(item if is_frame else encoder.encode(item, int(item.t_ns[-1])))
    return path


def clips_from(sources, **stage):
    recipe = Recipe.model_validate(TINY).adjusted(**stage)
    return next(Data(sources, recipe, CPU).clips(8, recipe.stages[0], Dice(3, CPU)))


def events_against_change(clips):
    """How the events up to an instant match its true change, on the rigs with fewer flaws."""
    pair, side = clips.pair, clips.pair.image0.shape[-1]
    early = pair.events.time <= clips.times[pair.events.index // side**2, 0]
    counts = torch.zeros(2, len(pair.image0) * side**2)
    pixels.count(counts, pair.events.index, pair.events.weight * early)
    told = log_change(counts.view(2, -1, side, side).transpose(0, 1), pair.contrast)
    truth = torch.nn.functional.adaptive_avg_pool2d(luma(clips.targets[:, 0]).clamp_min(0), side)
    change = log_ratio(luma(pair.image0), truth)
    return torch.cosine_similarity(told.flatten(1), change.flatten(1)).quantile(0.75)


def train(tmp_path, *arguments, launcher=(), recipe=TINY):
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    command = "-m", "evsr_ros", "train", tmp_path / "recipe.yaml", tmp_path / "run", *arguments
    return subprocess.Popen(
        [sys.executable, *launcher, *map(str, command), "--device", "cpu"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )


def weights(folder):
    return checkpoint.read(folder / STATE)[0]


@pytest.mark.parametrize("source", ["photographs", "footage"])
def test_events_agree_with_the_truth(frames, source):
    paths = [frames / "000001.png"] if source == "photographs" else [frames]
    assert events_against_change(clips_from(Sources(**{source: paths}))) > 0.5


@pytest.mark.parametrize("scale", [1, 2])
def test_held_back_frames_agree_with_recorded_events(bag, scale):
    training, validation = split(read_takes(bag, Settings()))
    assert (len(training[0]), len(validation[0])) == (16, 5)
    assert training[0].stamps_ns[-1] < validation[0].stamps_ns[0]
    clips = clips_from(Sources(takes=training), scale=(scale, scale), crop=32)
    assert clips.targets.shape == (8, 1, 3, 32 * scale, 32 * scale)
    assert events_against_change(clips) > 0.7


def test_a_scenes_motion_is_true(frames):
    shots = Scenes([frames / "000001.png"], CPU).shoot(8, 32, 32, 1, Dice(0, CPU))
    start, now = shots.frames[:, 1], shots.frames[:, 3]
    moved = pixels.sample(start, shots.motion[:, 1, :2])
    changed = (start - now).abs() > 0.1
    assert (moved - now).abs()[changed].median() < 0.3 * (start - now).abs()[changed].median()


@pytest.mark.parametrize("layout", ["gopro", "vimeo", "video"])
def test_data_set_layouts(tmp_path, layout):
    if layout == "gopro":
        write_frames(tmp_path / "train/GOPR0372_07_00", 10)
        (tmp_path / "test/GOPR0384_11_00").mkdir(parents=True)
        for number in range(9):
            (tmp_path / f"test/GOPR0384_11_00/{number}.png").write_text("must not be read")
    elif layout == "vimeo":
        write_frames(tmp_path / "sequences/00001/0001", 7, "im{}.png")
        (tmp_path / "sep_trainlist.txt").write_text("00001/0001\n")
    else:
        video = cv2.VideoWriter(
            str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 240, (160, 120)
        )
        for path in sorted(write_frames(tmp_path / ".frames", 18).iterdir()):
            video.write(cv2.imread(str(path)))
        video.release()
    assert events_against_change(clips_from(Sources(footage=[tmp_path]))) > 0.5


def test_the_loss_falls(frames, tmp_path):
    recipe = Recipe.model_validate(TINY).adjusted(steps=60, pool=10, reuse=6)
    trainer = Trainer(recipe, Sources(footage=[frames]), tmp_path, device="cpu")
    batch = trainer.network.examples(clips_from(Sources(footage=[frames])))
    before = trainer.network.loss(batch, "all").item()
    list(trainer.run())
    assert trainer.network.loss(batch, "all").item() < before
    assert load_model(str(tmp_path / MODEL), "cpu").modes == ("interpolate", "predict")


def test_a_killed_run_ends_where_an_unbroken_one_does(frames, tmp_path):
    for name in ("killed", "unbroken"):
        (tmp_path / name).mkdir()
    options = "--footage", frames, "--steps", 30
    unbroken = train(tmp_path / "unbroken", *options)
    killed = train(tmp_path / "killed", *options, "--save-every", 0)
    while killed.poll() is None and not (tmp_path / "killed/run" / LOG).exists():
        time.sleep(0.01)
    killed.kill()
    killed.wait()
    assert 0 < int(checkpoint.read(tmp_path / "killed/run" / STATE)[1]["step"]) < 30
    assert (train(tmp_path / "killed", *options).wait(), unbroken.wait()) == (0, 0)
    torch.testing.assert_close(weights(tmp_path / "killed/run"), weights(tmp_path / "unbroken/run"))


def test_two_processes_under_torchrun(frames, tmp_path):
    launcher = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    assert train(tmp_path, "--footage", frames, launcher=launcher).wait() == 0
    (line,) = (tmp_path / "run" / LOG).read_text().splitlines()
    assert json.loads(line)["step"] == 6
    assert weights(tmp_path / "run")["interpolate.controls.weight"].any()


def test_fine_tuning_on_a_recording_keeps_the_upscaler(bag, tmp_path):
    recipe = yaml.safe_load((RECIPES / "fast.yaml").read_text())
    options = "--recording", bag, "--start-from", "fast", "--steps", 2, "--batch", 2
    assert train(tmp_path, *options, recipe=recipe).wait() == 0
    before, after = checkpoint.read(checkpoint_path("fast"))[0], weights(tmp_path / "run")
    changed = {
        name
        for name, old in before.items()
        if not torch.allclose(old.float(), after[name], atol=2e-7)
    }
    assert "interpolate.controls.weight" in changed
    assert not any(name.startswith("upscaler") for name in changed)


def test_a_run_is_not_overwritten(frames, tmp_path):
    recipe, sources = Recipe.model_validate(TINY).adjusted(steps=1), Sources(footage=[frames])
    list(Trainer(recipe, sources, tmp_path, device="cpu").run())
    with pytest.raises(OutputError, match="another recipe"):
        Trainer(recipe.adjusted(batch=4), sources, tmp_path)
    (tmp_path / STATE).unlink()
    with pytest.raises(OutputError, match="exists"):
        Trainer(recipe, sources, tmp_path)


def test_missing_data_is_named(tmp_path):
    recipe = Recipe.model_validate(TINY)
    for sources in (Sources(), Sources([tmp_path]), Sources(footage=[tmp_path])):
        with pytest.raises(InputError, match=r"nothing to train on|no photographs|no videos"):
            Trainer(recipe, sources, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows(tmp_path, encoding):
    text = (RECIPES / "fast.yaml").read_text().replace("\n", "\r\n").replace(".0e-3", "e-3")
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    assert load_recipe(str(tmp_path / "mine.yaml")) == load_recipe("fast")


@pytest.mark.parametrize(
    ("text", "reason"),
    [("", "valid dictionary"), ("a: [", "not YAML"), ("architecture: realtime", "stages")],
)
def test_a_bad_recipe_is_explained(tmp_path, text, reason):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(SettingsError, match=reason):
        load_recipe(str(tmp_path / "mine.yaml"))
