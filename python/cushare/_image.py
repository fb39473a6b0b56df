"""Pictures in frames. The fields are those of cushare_image."""

import dataclasses
import struct
from dataclasses import dataclass
from typing import Literal

from cushare import _native
from cushare._errors import InvalidArgumentError
from cushare._native import Array

_HEAD, _PLANE = struct.Struct("<4I5B3x2Q4I12xI"), struct.Struct("<2Q2I")
_MOST_PLANES = 4
_BOTTOM_UP = 1
_FIELD_ORDERS: tuple[Literal["top", "bottom"] | None, ...] = (None, "top", "bottom")
_INTERLACINGS: tuple[Literal["mixed", "unknown"] | None, ...] = (None, "mixed", "unknown")
_FULL_RANGE = 2
# The extension puts each array of a frame at a multiple of this (ARRAY_ALIGNMENT).
_ALIGNMENT = 256


@dataclass(frozen=True)
class Plane:
    """Where one plane lies, in bytes. The library fills in the last two."""

    offset: int
    pitch: int
    row_bytes: int = 0
    rows: int = 0


@dataclass(frozen=True)
class Color:
    """ITU-T H.273 numbers, as in FFmpeg's enums; 0 means unknown."""

    matrix: int = 0
    range: int = 0
    transfer: int = 0
    primaries: int = 0
    chroma_site: int = 0


@dataclass(frozen=True)
class Image:
    """Describes one picture. Without `planes`, they follow each other with no padding."""

    format: str
    """Such as "nv12" or "rgb", or FFmpeg's name. One like "yuvj420p" implies the full range."""
    width: int
    height: int
    planes: tuple[Plane, ...] = ()
    color: Color = Color()
    capture_ns: int = 0
    """On the clock of a frame's `time_ns`."""
    duration_ns: int = 0
    rate: tuple[int, int] = (0, 0)
    aspect: tuple[int, int] = (0, 0)
    bottom_up: bool = False
    first_field: Literal["top", "bottom"] | None = None
    interlacing: Literal["mixed", "unknown"] | None = None
    """With "mixed", `first_field` can differ from one picture to the next."""

    def layout(self, alignment: int = 0) -> "Image":
        """The same with its planes placed, and each pitch a multiple of `alignment`."""
        return image_from(_native.image_layout(bytes_of(self), alignment))

    @property
    def nbytes(self) -> int:
        shapes = self.layout().planes
        placed = zip(self.planes or shapes, shapes, strict=False)
        return max(plane.offset + plane.pitch * shape.rows for plane, shape in placed)


def _color_of(image: Image) -> Color:
    if image.color.range or not image.format.lower().startswith("yuvj"):
        return image.color
    return dataclasses.replace(image.color, range=_FULL_RANGE)


def bytes_of(image: Image) -> bytes:
    fourcc = _native.parse_pixel_format(image.format)
    try:
        flags = _BOTTOM_UP * image.bottom_up | _FIELD_ORDERS.index(image.first_field) << 1
        flags |= _INTERLACINGS.index(image.interlacing) << 3
        times = image.capture_ns, image.duration_ns, *image.rate, *image.aspect
        color = dataclasses.astuple(_color_of(image))
        head = _HEAD.pack(fourcc, image.width, image.height, flags, *color, *times, 0)
        planes = b"".join(_PLANE.pack(plane.offset, plane.pitch, 0, 0) for plane in image.planes)
    except (struct.error, ValueError) as error:
        raise InvalidArgumentError(f"a field of {image} is out of range: {error}") from None
    return head + planes.ljust(_MOST_PLANES * _PLANE.size, b"\0")


def image_from(data: bytes) -> Image:
    fourcc, width, height, flags, *rest, count = _HEAD.unpack_from(data)
    planes = tuple(Plane(*fields) for fields in _PLANE.iter_unpack(data[_HEAD.size :]))
    return Image(
        _native.pixel_format_name(fourcc),
        width,
        height,
        planes[:count],
        Color(*rest[:5]),
        capture_ns=rest[5],
        duration_ns=rest[6],
        rate=(rest[7], rest[8]),
        aspect=(rest[9], rest[10]),
        bottom_up=bool(flags & _BOTTOM_UP),
        first_field=_FIELD_ORDERS[flags >> 1 & 3],
        interlacing=_INTERLACINGS[flags >> 3 & 3],
    )


def placed(image: Image) -> Image:
    return image if image.planes else image.layout()


def placed_over(image: Image, arrays: tuple[Array, ...]) -> Image:
    """Places the planes where `arrays` will lie: the whole picture, or one array for each plane."""
    if image.planes and len(arrays) == 1:
        return image
    compact = image.layout()
    given, needed = [array.nbytes for array in arrays], [p.pitch * p.rows for p in compact.planes]
    if given == [sum(needed)]:
        return compact
    if given != needed or image.planes:
        raise InvalidArgumentError(
            f"a {image.width}x{image.height} {image.format} image takes one array of {sum(needed)} "
            f"bytes, or planes of {needed}, and this has {given}; for padded rows, send one array "
            "and set the image's planes"
        )
    planes, offset = [], 0
    for plane, nbytes in zip(compact.planes, needed, strict=True):
        planes.append(dataclasses.replace(plane, offset=offset))
        offset += -(-nbytes // _ALIGNMENT) * _ALIGNMENT
    return dataclasses.replace(compact, planes=tuple(planes))
