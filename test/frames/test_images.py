"""The same picture gives the same keyframe, however it is encoded."""

import cv2
import numpy as np
import pytest
from support.bags import START_NS, compressed_message, image_message

from evsr_ros.errors import InputError
from evsr_ros.frames.images import ImageReader, to_uint8

_Y, _X = np.mgrid[:24, :32]
RGB = np.dstack((40 + 6 * _X, 200 - 5 * _Y, 30 + 2 * _X + 3 * _Y)).astype(np.uint8)
GREY = np.random.default_rng(0).integers(0, 256, (24, 32, 1), np.uint8)
BGR = RGB[..., ::-1]
ALPHA = ((0, 0), (0, 0), (0, 1))
LAYOUTS = {
    "mono": (GREY, GREY),
    "rgb": (RGB, RGB),
    "bgr": (BGR, RGB),
    "rgba": (np.pad(RGB, ALPHA), RGB),
    "bgra": (np.pad(BGR, ALPHA, constant_values=255), RGB),
}


def error(message, expected, reader=None, border=0):
    """The largest difference, in grey levels."""
    image = (reader or ImageReader()).keyframe(message).image
    assert (image.shape, image.dtype, image.flags.c_contiguous) == (expected.shape, "f4", True)
    inner = slice(border, -border or None)
    return np.abs(image * 255 - expected)[inner, inner].max()


def test_a_keyframe_keeps_its_header_and_its_eight_bits():
    keyframe = ImageReader().keyframe(image_message(GREY, "8UC1", START_NS + 7))
    assert (keyframe.stamp_ns, keyframe.frame_id) == (START_NS + 7, "camera")
    assert np.array_equal(to_uint8(keyframe.image), GREY)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("padding", [0, 5])
def test_plain_layouts(layout, padding):
    samples, expected = LAYOUTS[layout]
    assert error(image_message(samples, f"{layout}8", padding=padding), expected) < 1e-3
    for big_endian in (False, True):
        wide = samples.astype(np.uint16) << 8
        message = image_message(wide, f"{layout}16", padding=padding, big_endian=big_endian)
        assert error(message, expected) < 1e-3


def mosaic(pattern):
    channel = np.array(["rgb".index(letter) for letter in pattern]).reshape(2, 2)
    return RGB[_Y, _X, channel[_Y % 2, _X % 2]]


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer(pattern):
    raw, name = mosaic(pattern), f"bayer_{pattern}"
    for message in (
        image_message(raw, f"{name}8"),
        image_message(raw.astype(np.uint16) * 257, f"{name}16", big_endian=True),
        compressed_message(cv2.imencode(".png", raw)[1], f"{name}8; png compressed "),
    ):
        assert error(message, RGB, border=1) <= 1


@pytest.mark.parametrize("name", ["yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21", "nv24"])
def test_yuv(name):
    bt601 = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]])
    y, u, v = np.moveaxis((RGB / 255 @ bt601.T + [16.5, 128.5, 128.5]).astype(np.uint8), 2, 0)
    uv = np.dstack((v, u) if name == "nv21" else (u, v))
    if name.startswith("nv"):
        chroma = uv if name == "nv24" else uv[::2, ::2]
        message = image_message(np.vstack((y, chroma.reshape(-1, 32))), name)
        message.height = 24
    else:
        chroma = uv[:, ::2].reshape(24, 32)
        pairs = (chroma, y) if name in ("yuv422", "uyvy") else (y, chroma)
        message = image_message(np.dstack(pairs), name, padding=4)
    assert error(message, RGB) <= (2 if name == "nv24" else 9)  # Neighbours share their colour.


@pytest.mark.parametrize(
    ("samples", "suffix", "description", "expected", "tolerance"),
    [
        (BGR, ".png", "rgb8; png compressed bgr8", RGB, 0),
        (RGB, ".png", "rgb8; png compressed rgb8", RGB, 0),
        (BGR, ".jpg", "jpeg", RGB, 9),
        (BGR, ".tiff", "bgr8; tiff compressed", RGB, 0),
        (GREY, ".png", "mono8; png compressed ", GREY, 0),
        (GREY.repeat(3, 2), ".png", "mono8; png compressed bgr8", GREY, 0),
        (GREY.astype(np.uint16) << 4, ".png", "mono16; png compressed ", GREY, 0),
    ],
)
def test_compressed(samples, suffix, description, expected, tolerance):
    message = compressed_message(cv2.imencode(suffix, samples)[1], description)
    assert error(message, expected) < tolerance + 1e-3


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_half_a_compressed_image_is_refused(suffix):
    data = cv2.imencode(suffix, np.tile(GREY, (8, 8, 1)))[1]
    with pytest.raises(InputError, match="garbled"):
        ImageReader().keyframe(compressed_message(data[: len(data) // 2], suffix[1:]))


def deep(picture, bits):
    return np.round(picture / 255 * (2**bits - 1)).astype(np.uint16)


@pytest.mark.parametrize(("bits", "shift"), [(10, 0), (12, 0), (16, 0), (10, 6), (12, 4)])
def test_fewer_bits_in_mono16(bits, shift):
    assert error(image_message(deep(GREY, bits) << shift, "mono16"), GREY) < 0.3


def test_the_depth_is_kept_through_dark_and_garbled_frames():
    reader, smooth = ImageReader(), RGB[..., :1]
    noise = np.random.default_rng(0).integers(0, 2**16, (24, 32), np.uint16)
    for picture in (smooth * 0, smooth, smooth // 16, None, smooth):
        if picture is None:
            reader.keyframe(image_message(noise, "mono16"))
        else:
            assert error(image_message(deep(picture, 12), "mono16"), picture, reader) < 0.3


def test_a_stuck_pixel_does_not_darken_the_picture():
    picture = np.tile(GREY, (5, 5, 1))
    samples = deep(picture, 10)
    samples[0, 0] = 65535
    assert error(image_message(samples, "mono16"), picture, border=1) < 0.3


def test_a_stated_depth_is_used():
    dark = GREY // 8
    assert error(image_message(deep(dark, 12), "mono16"), dark, ImageReader(bits=12)) < 0.3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"encoding": "32FC1"}, "unknown image encoding '32FC1'"),
        ({"height": 25}, "do not hold 25 rows"),
        ({"width": 0}, "empty"),
        ({"width": 8193}, "over the limit"),
        ({"width": 5000, "height": 5000}, "over the limit"),
    ],
)
def test_refusals(change, cause):
    message = image_message(GREY, "mono8")
    for name, value in change.items():
        setattr(message, name, value)
    with pytest.raises(InputError, match=cause):
        ImageReader().keyframe(message)


def test_a_compressed_image_over_the_limit_is_refused():
    data = cv2.imencode(".png", np.zeros((1, 9000), np.uint8))[1]
    with pytest.raises(InputError, match="over the limit"):
        ImageReader().keyframe(compressed_message(data, "png"))
