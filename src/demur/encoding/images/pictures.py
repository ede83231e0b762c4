"""One picture: how it is decoded, and the one routine that resizes it.

A picture is an array [H, W, C] of uint8 or uint16, where C is 1 or 3. Files and arrays meet in this
form before anything else happens, so the same picture gets the same score from either.
"""

import io
import sys
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from demur.limits import MAX_IMAGE_PIXELS
from demur.notices import ignoring_warnings

Picture = NDArray[Any]
WHITE = 65535
ROUNDING = 1e-3
"""Floats may leave 0..1 by this much."""

BITS_PER_SAMPLE, PHOTOMETRIC, WHITE_IS_ZERO = 258, 262, 0  # TIFF's tags, and a value of the last
_OTHER_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# A list, because some of Pillow's other formats start external programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".avif"}
    # Images that cannot be decoded, but must be flagged rather than passed over.
    | {".heic", ".heif", ".jxl", ".dcm", ".dng", ".cr2", ".nef", ".arw"}
)


class UnreadableError(Exception):
    """One picture cannot be used. The message goes on from its name: "... is empty"."""


def is_picture(content: bytes) -> bool:
    """Whether `content` starts as a picture does. It may yet be damaged."""
    try:
        with ignoring_warnings("PIL"), open_picture(io.BytesIO(content)):
            return True
    except Exception:
        return False


def open_picture(file: IO[bytes]) -> ImageFile.ImageFile:
    Image.init()
    return Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])


def decode_file(source: Path | bytes, rough: bool = False) -> tuple[Picture, tuple[int, int]]:
    """The picture, upright, and its height and width. A `rough` JPEG is smaller and quicker."""
    try:
        if isinstance(source, Path) and not source.is_file():
            raise UnreadableError("is not a file" if source.exists() else "does not exist")
        # Given a name instead of an open file, Pillow garbles an uncompressed, rotated TIFF.
        with (
            ignoring_warnings("PIL"),
            source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file,
            open_picture(file) as image,
        ):
            _check_size(*image.size)
            full_width = image.width
            if rough:
                image.draft(None, (64, 64))
            scale = full_width / image.width
            picture = _deep_colour(image, file) if _has_deep_colour(image) else from_pillow(image)
    except UnreadableError:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableError(f"has more than the limit of {MAX_IMAGE_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise UnreadableError("is not an image in a format that demur reads") from error
    except Exception as error:
        # Decoders fail on damaged files with almost every kind of exception.
        cause = getattr(error, "strerror", None) or error
        raise UnreadableError(f"cannot be read ({cause})") from error
    return picture, (round(scale * picture.shape[0]), round(scale * picture.shape[1]))


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether the file has 16 bits in each of several channels, of which Pillow keeps 8."""
    if len(image.getbands()) == 1:
        return False
    if image.format == "TIFF":
        return max(getattr(image, "tag_v2", {}).get(BITS_PER_SAMPLE, (8,))) > 8
    return image.format in ("PNG", "PPM") and any(
        ";16" in str(tile[3]) or "65535" in str(tile[3]) for tile in image.tile
    )


def _deep_colour(image: ImageFile.ImageFile, file: IO[bytes]) -> Picture:
    """All 16 bits. Pillow keeps each value's high byte, or in the other byte order, its low one."""
    tiles = list(map(_in_other_byte_order, image.tile))
    high = np.asarray(ImageOps.exif_transpose(image))
    with open_picture(file) as again:
        again.tile = tiles
        low = np.asarray(ImageOps.exif_transpose(again))
    return from_array(high.astype(np.uint16) * 256 + low)


def _in_other_byte_order(tile: Any) -> Any:
    arguments = (tile[3],) if isinstance(tile[3], str) else tile[3]
    bands, _, order = arguments[0].partition(";")
    if bands not in ("RGB", "RGBA", "RGBX") or order not in _OTHER_ORDER:
        raise UnreadableError("has 16 bits in several channels, but is no plain RGB PNG or TIFF")
    changed = (*tile[:3], (f"{bands};{_OTHER_ORDER[order]}", *arguments[1:]))
    # Tiles are named tuples from Pillow 11 on.
    return getattr(tile, "_make", tuple)(changed)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise UnreadableError(f"has {width}×{height} pixels; the limit is {MAX_IMAGE_PIXELS:,}")
    if not width * height:
        raise UnreadableError("has no pixels")


def from_pillow(image: Image.Image) -> Picture:
    is_inverted = getattr(image, "tag_v2", {}).get(PHOTOMETRIC) == WHITE_IS_ZERO
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Pillow's own conversion would cut 16-bit values off at 255.
        values = np.asarray(image)
        if values.min() < 0 or values.max() > WHITE:
            raise UnreadableError("has values beyond 16 bits")
        # It also turns only 8-bit TIFFs the right way round.
        return from_array((WHITE - values if is_inverted else values).astype(np.uint16))
    if image.has_transparency_data:
        image = image.convert("RGBA")
    elif image.mode not in ("1", "L", "F", "RGB"):
        image = image.convert("RGB")
    return from_array(np.asarray(image))


def full_scale(dtype: np.dtype[Any]) -> int:
    """The value of white. Other integers than uint16 are taken for 8-bit values."""
    if dtype.kind in "fb":
        return 1
    return WHITE if (dtype.kind, dtype.itemsize) == ("u", 2) else 255


def from_array(values: NDArray[Any]) -> Picture:
    """[H, W], or [H, W, C] with 1 to 4 channels. What is transparent shows white."""
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim != 3 or not 1 <= values.shape[2] <= 4 or values.dtype.kind not in "buif":
        raise UnreadableError(f"is not an image [H, W, C], but {values.dtype} {list(values.shape)}")
    _check_size(values.shape[1], values.shape[0])
    if values.dtype not in (np.uint8, np.uint16):
        top = full_scale(values.dtype)
        low = float(values.min())
        high = float(values.max())
        if not np.isfinite([low, high]).all():
            raise UnreadableError("has values that are not finite")
        if low < -ROUNDING or high > top + ROUNDING:
            raise UnreadableError(f"has values from {low:g} to {high:g}, outside 0 to {top}")
        values = as_levels(values.astype(np.float32) * (WHITE / top))
    if values.shape[2] in (1, 3):
        return values
    colours = values[..., :-1]
    alpha = values[..., -1:]
    top = full_scale(values.dtype)
    if alpha.min() == top:
        return colours
    return as_levels(WHITE - (top - colours) * (alpha * np.float32(WHITE / top**2)))


def as_levels(values: NDArray[Any]) -> NDArray[np.uint16]:
    return values.round().clip(0, WHITE).astype(np.uint16)


def resized(picture: Picture, height: int, width: int) -> NDArray[np.uint16]:
    """The whole picture, stretched rather than cropped, so that nothing goes unseen: [C, H, W]."""
    planes = picture.transpose(2, 0, 1)
    gain = WHITE // full_scale(picture.dtype)
    if picture.shape[:2] == (height, width):
        return planes.astype(np.uint16) * np.uint16(gain)
    scaled = (Image.fromarray(np.multiply(plane, gain, dtype=np.float32)) for plane in planes)
    bicubic = Image.Resampling.BICUBIC
    small = [np.asarray(plane.resize((width, height), bicubic, reducing_gap=3)) for plane in scaled]
    return as_levels(np.stack(small))


def with_channels(planes: NDArray[np.uint16], channels: int) -> NDArray[np.uint16]:
    """[C, H, W] as grey or as colour."""
    if len(planes) == channels:
        return planes
    return planes.repeat(3, 0) if channels == 3 else as_levels(np.tensordot(LUMA, planes, 1))[None]


def colourfulness(planes: NDArray[Any]) -> float:
    """The mean spread between the channels of [C, H, W], as a share of white."""
    if len(planes) == 1:
        return 0.0
    return float((planes.max(0) - planes.min(0)).mean()) / full_scale(planes.dtype)


def within(height: float, width: float, side: float) -> tuple[int, int]:
    """The height and width of the same shape with a longer side of `side`."""
    scale = side / max(height, width)
    return max(1, round(scale * height)), max(1, round(scale * width))
