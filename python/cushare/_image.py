"""Pictures in frames. The fields are those of cushare_image."""

import dataclasses
import math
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
_PACKED_422 = ("yuy2", "uyvy")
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
    """1 is BT.709, 6 is BT.601 and 9 is BT.2020. RGB has 0."""
    range: int = 0
    """1 is limited (16 to 235), and 2 is full."""
    transfer: int = 0
    """1 is BT.709, 13 is sRGB, 16 is PQ and 18 is HLG."""
    primaries: int = 0
    """1 is BT.709 and sRGB, 6 is BT.601 and 9 is BT.2020."""
    chroma_site: int = 0
    """1 is left, 2 is the centre and 3 is top left."""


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
    """Pictures a second, as a fraction."""
    aspect: tuple[int, int] = (0, 0)
    """A pixel's width to its height."""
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


def _name_of(image: Image) -> str:
    return f"a {image.width}x{image.height} {image.format} image"


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


class _Samples:
    """The arrays whose elements, in row order, are the samples of a compact image."""

    def __init__(self, compact: Image) -> None:
        self.image = compact
        count = len(compact.planes)
        self.is_packed = compact.format in _PACKED_422
        pixel = 2 if self.is_packed else compact.planes[0].row_bytes // compact.width
        self.sample_bytes = 2 if pixel == 2 and not self.is_packed else 1
        # A format with two planes has U and V in turn in its second.
        self.pixel_bytes = [pixel, 2 * pixel] if count == 2 else [pixel] * count

    def shape_of(self, index: int) -> tuple[int, ...]:
        plane, pixel = self.image.planes[index], self.pixel_bytes[index]
        shape = plane.rows, plane.row_bytes // pixel, pixel // self.sample_bytes
        return shape if shape[2] > 1 else shape[:2]

    def shapes_for(self, index: int, pitch: int, is_whole: bool) -> list[tuple[int, ...]]:
        """The sizes after the first, of which the last is in bytes."""
        planes, pixel = self.image.planes, self.pixel_bytes[index]
        if is_whole and len(planes) > 1:
            is_stack = len({(plane.rows, plane.row_bytes) for plane in planes}) == 1
            return [(pitch,), (planes[0].rows, pitch)] if is_stack else [(pitch,)]
        groups = [pixel, 2 * pixel] if self.is_packed else [pixel]
        rows = [(pitch // group, group) for group in groups if pitch % group == 0]
        return [(pitch,), (pixel,), *rows]

    def check(self, array: Array, index: int, pitch: int, is_whole: bool = False) -> None:
        """`array` is one plane, or the whole picture, and its rows are `pitch` bytes apart."""
        count = math.prod(array.shape)
        item = array.nbytes // count
        sizes = 1, self.sample_bytes, self.pixel_bytes[index]
        if not array.dtype.startswith(("uint", "int")) or item not in sizes:
            raise InvalidArgumentError(
                f"{_name_of(self.image)} has uint{8 * self.sample_bytes} samples, and this array "
                f"has {array.dtype}; scale and convert its values, or view it as uint8 if it "
                "holds the picture's bytes"
            )
        fitting: list[tuple[int, ...]] = [(count,)]
        for *middle, last in self.shapes_for(index, pitch, is_whole):
            inner = (*middle, last // item)
            if last % item == 0:
                fitting.append((count // math.prod(inner), *inner))
        if _squeezed(array.shape) not in map(_squeezed, fitting):
            needed = [self.shape_of(i) for i in range(len(self.image.planes))]
            raise InvalidArgumentError(
                f"{_name_of(self.image)} has planes of the shapes {needed}, with rows first and "
                f"channels last, and this array has {array.shape}; transpose it, correct the "
                "image, or flatten it if its bytes are in order"
            )


def _check_fit(image: Image, compact: Image, nbytes: int) -> None:
    for index, (plane, shape) in enumerate(zip(image.planes, compact.planes, strict=False)):
        end = plane.offset + plane.pitch * (shape.rows - 1) + shape.row_bytes
        if plane.pitch < shape.row_bytes or end > nbytes:
            fault = (
                f"has a pitch of {plane.pitch}, and rows of {shape.row_bytes} bytes"
                if plane.pitch < shape.row_bytes
                else f"needs {end} bytes, and the array has {nbytes}"
            )
            raise InvalidArgumentError(
                f"plane {index} of {_name_of(compact)} {fault}; correct the image's planes, or "
                "leave them out if the rows have no padding"
            )


def placed_over(image: Image, arrays: tuple[Array, ...]) -> Image:
    """Places the planes where `arrays` will lie: the whole picture, or one array for each plane.

    A received image's planes say where its arrays lay before. The copies have no padding, so the
    image's own planes count only for one array that holds more than the pixels of one plane.
    """
    compact = image.layout()
    samples = _Samples(compact)
    given, needed = [array.nbytes for array in arrays], [p.pitch * p.rows for p in compact.planes]
    if given != needed:
        if len(arrays) != 1 or not (image.planes or given == [sum(needed)]):
            raise InvalidArgumentError(
                f"{_name_of(image)} takes one array of {sum(needed)} bytes, or planes of {needed}, "
                f"and this has {given}, in {[f'{a.dtype} {a.shape}' for a in arrays]}; for padded "
                "rows, send one array and set the image's planes"
            )
        whole = image if image.planes else compact
        _check_fit(whole, compact, given[0])
        samples.check(arrays[0], 0, whole.planes[0].pitch, is_whole=True)
        return whole
    planes, offset = [], 0
    for index, (plane, array) in enumerate(zip(compact.planes, arrays, strict=True)):
        samples.check(array, index, plane.pitch)
        planes.append(dataclasses.replace(plane, offset=offset))
        offset += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
    return dataclasses.replace(compact, planes=tuple(planes))
