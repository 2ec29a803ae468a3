import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from evsr_ros.errors import InputError
from evsr_ros.evaluation.metrics import MAX_PSNR_DB, psnr, ssim


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    height=st.integers(11, 70),
    width=st.integers(11, 70),
    depth=st.sampled_from([1, 3]),
    channels=st.sampled_from(["y", "rgb"]),
    blur=st.sampled_from([0.1, 2.0, 20.0]),
    brightness=st.sampled_from([-120, 0, 120]),
    noise=st.sampled_from([1.0, 30.0]),
)
def test_scores_agree_with_scikit_image(height, width, depth, channels, blur, brightness, noise):
    random = np.random.default_rng(height * width)
    texture = cv2.GaussianBlur(random.uniform(0, 255, (height, width, depth)), (0, 0), blur)
    a = np.atleast_3d(texture + brightness).clip(0, 255).astype(np.uint8)
    b = (a + random.normal(0, noise, a.shape)).clip(0, 255).astype(np.uint8)
    on_luma = depth == 3 and channels == "y"
    x, y = (rgb2ycbcr(image)[..., :1] if on_luma else image.astype(float) for image in (a, b))

    expected_ssim = structural_similarity(
        x, y, data_range=255, gaussian_weights=True, use_sample_covariance=False, channel_axis=2
    )
    expected_psnr = peak_signal_noise_ratio(x, y, data_range=255)
    assert psnr(a, b, channels) == pytest.approx(expected_psnr, abs=1e-3)
    assert ssim(a, b, channels) == pytest.approx(expected_ssim, abs=1e-4)


def test_identical_pictures_have_finite_best_scores():
    image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)
    assert psnr(image, image) == MAX_PSNR_DB
    assert ssim(image, image) == pytest.approx(1.0, abs=1e-5)


def test_pictures_that_cannot_be_compared_are_refused():
    with pytest.raises(InputError, match="30x20 colour picture against a 30x20 grey"):
        psnr(np.zeros((20, 30, 3), np.uint8), np.zeros((20, 30), np.uint8))
    with pytest.raises(InputError, match="11x11"):
        ssim(np.zeros((8, 30), np.uint8), np.zeros((8, 30), np.uint8))
