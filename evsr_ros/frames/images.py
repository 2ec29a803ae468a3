"""Image messages of any encoding become keyframes, the same way live and from a file."""

from __future__ import annotations

import io
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from evsr_ros.errors import InputError
from evsr_ros.frames.depth import BitDepth
from evsr_ros.frames.types import Keyframe

MAX_IMAGE_SIDE = 8192
MAX_IMAGE_PIXELS = 4096 * 4096

# Channels, and OpenCV's conversion to RGB. OpenCV names a Bayer pattern by its second row.
_LAYOUTS: dict[str, tuple[int, int | None]] = {
    "mono": (1, None),
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
_OPENCV_LAYOUTS = {1: "mono", 3: "bgr", 4: "bgra"}
# Layout and bytes per sample.
_ENCODINGS = {
    **{f"{layout}{8 * size}": (layout, size) for layout in _LAYOUTS for size in (1, 2)},
    **{
        f"{8 * size}uc{channels}": (layout, size)
        for channels, layout in _OPENCV_LAYOUTS.items()
        for size in (1, 2)
    },
}
_PACKED_YUV = {
    "yuv422": cv2.COLOR_YUV2RGB_UYVY,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
    "yuv422_yuy2": cv2.COLOR_YUV2RGB_YUY2,
    "yuyv": cv2.COLOR_YUV2RGB_YUY2,
}
_PLANAR_YUV = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}


class ImageReader:
    """Reads one camera's images. `bits` is how many of 16 it uses; 0 finds that out."""

    def __init__(self, bits: int = 0) -> None:
        self._bits = bits
        self._depth = BitDepth(bits)
        self._shape: tuple[int, ...] = ()

    def keyframe(self, msg: Any) -> Keyframe:
        """From rclpy's or rosbags' `Image` or `CompressedImage`."""
        data = np.frombuffer(msg.data, np.uint8)
        if hasattr(msg, "format"):
            samples, layout = _decompress(data, msg.format.lower())
        else:
            samples, layout = _unpack(data, msg)
        stamp_ns = msg.header.stamp.sec * 10**9 + msg.header.stamp.nanosec
        return self.from_samples(stamp_ns, samples, layout, msg.header.frame_id)

    def from_samples(
        self, stamp_ns: int, samples: NDArray[Any], layout: str, frame_id: str
    ) -> Keyframe:
        """From 8- or 16-bit samples, in a layout such as `mono` or `bgra`."""
        conversion = _LAYOUTS[layout][1]
        is_mosaic = layout.startswith("bayer")
        if conversion is not None and not is_mosaic:
            samples = cv2.cvtColor(samples, conversion)
        white = 255 if samples.itemsize == 1 else self._white(samples)
        if conversion is not None and is_mosaic:
            samples = cv2.cvtColor(samples, conversion)
        image = np.divide(samples, np.float32(white), dtype=np.float32, order="C")
        if samples.itemsize > 1:
            np.minimum(image, 1, out=image)
        return Keyframe(stamp_ns, image.reshape(*image.shape[:2], -1), frame_id, white)

    def _white(self, samples: NDArray[np.uint16]) -> int:
        if samples.shape != self._shape:  # Another camera, or another mode of it.
            self._shape, self._depth = samples.shape, BitDepth(self._bits)
        return self._depth.white(samples)


def to_uint8(image: NDArray[np.float32]) -> NDArray[np.uint8]:
    """A keyframe's image in 8 bits, as the pipeline's frames are."""
    return (image * np.float32(255) + np.float32(0.5)).clip(0, 255).astype(np.uint8)


def to_samples(keyframe: Keyframe) -> NDArray[Any]:
    """The camera's own levels: 16-bit where it has more than 256."""
    if keyframe.white <= 255:
        return to_uint8(keyframe.image)
    return np.rint(keyframe.image * np.float32(keyframe.white)).astype("<u2")


def check_image_size(width: int, height: int) -> None:
    if min(width, height) < 1:
        raise InputError(f"the image is empty: its size is {width}x{height}")
    if max(width, height) > MAX_IMAGE_SIDE or width * height > MAX_IMAGE_PIXELS:
        raise InputError(
            f"a {width}x{height} image is over the limit of "
            f"{MAX_IMAGE_SIDE} pixels a side and {MAX_IMAGE_PIXELS:,} in all"
        )


def _unpack(data: NDArray[np.uint8], msg: Any) -> tuple[NDArray[Any], str]:
    width, height, encoding = msg.width, msg.height, msg.encoding.lower()
    check_image_size(width, height)
    if encoding in _ENCODINGS:
        layout, size = _ENCODINGS[encoding]
        channels = _LAYOUTS[layout][0]
        samples: NDArray[Any] = _rows(data, height, width * channels * size, msg.step)
        if size == 2:
            order = ">u2" if msg.is_bigendian else "<u2"
            samples = np.ascontiguousarray(samples).view(order).astype(np.uint16, copy=False)
        return samples.reshape(height, width, channels), layout
    if encoding in _PACKED_YUV:
        _require_even(encoding, width)
        pairs = _rows(data, height, width * 2, msg.step).reshape(height, width, 2)
        return cv2.cvtColor(pairs, _PACKED_YUV[encoding]), "rgb"
    if encoding in _PLANAR_YUV:
        _require_even(encoding, width, height)
        # Some drivers count the colour plane into `step`, so that step x height is the size.
        step = msg.step * 2 // 3 if len(data) == msg.step * height else msg.step
        planes = _rows(data, height * 3 // 2, width, step)
        return cv2.cvtColor(planes, _PLANAR_YUV[encoding]), "rgb"
    if encoding == "nv24":
        return _nv24(data, width, height, msg.step), "rgb"
    raise InputError(
        f"unknown image encoding {msg.encoding[:40]!r}: "
        "8- and 16-bit mono, RGB, BGR and Bayer, and YUV are supported"
    )


def _nv24(data: NDArray[np.uint8], width: int, height: int, step: int) -> NDArray[Any]:
    step = step // 3 if len(data) == step * height else step
    luma = _rows(data, height, width, step)
    chroma = _rows(data[height * step :], height, width * 2, step * 2).reshape(height, width, 2)
    # OpenCV has no studio-range 4:4:4, so each pixel is passed as a 4:2:2 pair of itself.
    pairs = np.stack((luma, chroma[..., 0], luma, chroma[..., 1]), axis=2)
    return cv2.cvtColor(pairs.reshape(height, width * 2, 2), cv2.COLOR_YUV2RGB_YUY2)[:, ::2]


def _require_even(encoding: str, *sides: int) -> None:
    if any(side % 2 for side in sides):
        raise InputError(f"garbled image: {encoding} cannot have an odd size")


def _rows(data: NDArray[np.uint8], rows: int, row_bytes: int, step: int) -> NDArray[np.uint8]:
    """A view without the padding. Hand-made messages often leave `step` zero or in pixels."""
    if step < row_bytes and len(data) == rows * row_bytes:
        step = row_bytes
    if step < row_bytes or len(data) < (rows - 1) * step + row_bytes:
        raise InputError(
            f"garbled image: {len(data):,} bytes with a step of {step} "
            f"do not hold {rows} rows of {row_bytes} bytes"
        )
    return np.lib.stride_tricks.as_strided(data, (rows, row_bytes), (step, 1), writeable=False)


def _decompress(data: NDArray[np.uint8], description: str) -> tuple[NDArray[Any], str]:
    """`description` is a codec, or image_transport's "rgb8; jpeg compressed bgr8"."""
    from PIL import Image

    garbled = InputError(f"garbled or unknown compressed image (format {description[:60]!r})")
    try:
        # Only the header is read here: a few bytes can claim gigabytes of pixels.
        with Image.open(io.BytesIO(data.data), formats=("JPEG", "PNG", "TIFF", "WEBP")) as header:
            check_image_size(*header.size)
        samples = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
    except (OSError, ValueError, Image.DecompressionBombError, cv2.error) as error:
        raise garbled from error
    if samples is None or samples.dtype not in (np.uint8, np.uint16):
        raise garbled
    source = _ENCODINGS.get(description.partition(";")[0].strip(), ("", 0))[0]
    if samples.ndim == 2:
        return samples, source if source.startswith("bayer") else "mono"
    if source == "mono":
        return samples[..., 1], "mono"
    layout = _OPENCV_LAYOUTS[samples.shape[2]]
    return samples, layout.replace("bgr", "rgb") if "compressed rgb" in description else layout
