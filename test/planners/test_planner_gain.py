"""The measurement of what a planner gains."""

import numpy as np
import pytest

from evsr_ros.evaluation.planner import TARGETS, Receipt, measure, score, table
from evsr_ros.evaluation.tracking import Sighting
from evsr_ros.pipeline.settings import make_settings


def test_errors_of_exact_but_late_sightings_of_a_steady_target():
    def target(t_s):
        return 100 * t_s, 0.0

    receipts = [
        Receipt(t_s + 0.01, t_s, Sighting(np.array(target(t_s)), np.array([100.0, 0])))
        for t_s in np.arange(0, 1, 0.04)
    ]
    errors = score(receipts, target, 0.2, 0.8)
    assert errors.ages_s == pytest.approx(0.01)
    assert errors.at_receipt == pytest.approx(1)
    assert errors.any_moment.mean() == pytest.approx(100 * (0.01 + 0.04 / 2))
    assert errors.extrapolated == pytest.approx(0, abs=1e-9)


def test_predict_keeps_a_planner_closer_to_the_target_than_keyframes_do():
    settings = make_settings(model="physics", scale=1, factor=4)
    errors = measure(TARGETS["Black, by brightness"], settings, 0, 0.2, delay_s=0.005)
    means_px = {source: each.any_moment.mean() for source, each in errors.items()}
    assert means_px["predict"] < means_px["keyframes"] < means_px["interpolate"]
    ages_ms = {source: 1e3 * each.ages_s for source, each in errors.items()}
    assert ages_ms["keyframes"] == pytest.approx(0)
    assert errors["keyframes"].at_receipt.max() < 0.3
    assert 35 - 1e-6 <= ages_ms["interpolate"].min() <= ages_ms["interpolate"].max() < 38
    assert 5 - 1e-6 <= ages_ms["predict"].min() <= ages_ms["predict"].max() < 8
    assert len(ages_ms["predict"]) == len(ages_ms["interpolate"]) == 20
    assert "| predict | 100 |" in table({"black": [errors]}, 0.2)
