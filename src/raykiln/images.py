"""Decoding, resizing and writing images, always on the host.

Images come out upright, as a photo viewer shows them: the EXIF orientation is applied.
"""

import io
import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from raykiln.errors import RaykilnError, import_extra
from raykiln.runs.files import replacing

Size = tuple[int, int]
"""Width, height."""

MAX_PIXELS = 150_000_000
HEIF_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".tga"),
    *(".ppm", ".pgm", ".pnm", ".jfif", ".jpe", ".mpo", ".avif", *HEIF_SUFFIXES),
)
"""In order of preference, for a name that has none."""
_HDR_SUFFIXES = (".exr", ".hdr", ".pfm", ".rgbe")
_RAW_SUFFIXES = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef"),
    *(".srw", ".3fr", ".iiq", ".gpr", ".raw", ".x3f", ".mrw", ".erf", ".rwl", ".sr2", ".fff"),
)
UNREAD_SUFFIXES = (
    *_HDR_SUFFIXES,
    *_RAW_SUFFIXES,
    *(".jxl", ".jxr", ".jp2", ".j2k", ".psd", ".xcf", ".dpx", ".dds", ".qoi", ".insp", ".npy"),
)
"""Of pictures that people have, and that must be converted first."""

# Named, because Pillow's other plugins include one that hands the file to Ghostscript.
_FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF", "TGA")
_PLAIN_FILES = {("PNG", ".png"), *itertools.product(("JPEG", "MPO"), (".jpg", ".jpeg"))}
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS rules


class Header(NamedTuple):
    size: Size
    """When upright."""
    orientation: int
    """EXIF's code, 1 to 8, for how the stored pixels become upright. 1: they are."""
    has_alpha: bool


class Provenance(NamedTuple):
    plain: bool
    """Whether every tool reads it alike: an 8-bit JPEG or PNG that EXIF does not mirror."""
    camera: tuple[object, ...]
    """Equal for photos from one camera at one zoom."""


def is_image(path: Path) -> bool:
    """By name. Hidden files, such as the ._photo.jpg that macOS leaves, are not."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def unusable_reason(path: Path) -> str | None:
    """Why a file that stands where an image should cannot be read, as far as its name tells."""
    suffix = path.suffix.lower()
    kind = suffix[1:].upper()
    if suffix == ".icloud":
        return f"{path} stands for a file that is still in iCloud. Download it."
    if suffix in _RAW_SUFFIXES:
        return f"{path} is there, but raw {kind} files are not read. Develop it to JPEG or PNG."
    if suffix in UNREAD_SUFFIXES:
        action = "Tone-map it to an sRGB" if suffix in _HDR_SUFFIXES else "Convert it to"
        return f"{path} is there, but {kind} files are not read. {action} PNG or JPEG."
    if is_image(path) and path.is_symlink() and not path.exists():
        return f"{path} is a link to {path.readlink()}, which does not exist."
    if is_image(path) and path.is_dir():
        return f"{path} is a folder."
    return None


def turn_size(size: Size, orientation: int) -> Size:
    """The upright size of a stored one, or the reverse."""
    return (size[1], size[0]) if orientation >= 5 else size


def read_header(path: Path, allow_float: bool = False) -> Header:
    with open_image(path, allow_float) as file:
        size = turn_size(file.size, pending_orientation(file))
        return Header(size, _orientation(file), file.has_transparency_data)


def read_provenance(path: Path) -> Provenance:
    with open_image(path) as file:
        exif = Image.Image.getexif(file)
        focal = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLength)
        plain = (
            (file.format, path.suffix.lower()) in _PLAIN_FILES
            and file.mode in ("L", "RGB", "RGBA")
            and _orientation(file) in (1, 3, 6, 8)
        )
        size = file.size if plain else turn_size(file.size, pending_orientation(file))
        return Provenance(plain, (size, str(exif.get(ExifTags.Base.Model)), str(focal)))


def read_image(path: Path, size: Size | None = None) -> np.ndarray:
    """uint8 (H, W, 4) with straight alpha, resized to `size` (width, height) if given."""
    with open_image(path) as file:
        orientation = pending_orientation(file)
        image = _resized(file, turn_size(size, orientation)) if size else _eight_bit(file)
        return np.array(turn_upright(image, orientation).convert("RGBA"))


def check_image(path: Path, allow_float: bool = False) -> None:
    """Refuse a damaged file, in a fraction of the time that decoding it takes."""
    with open_image(path, allow_float) as file:
        if file.format == "PNG":
            file.verify()
        else:
            file.draft(None, (1, 1))
            file.load()


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Write uint8 (H, W), (H, W, 3) or (H, W, 4), in the format that the suffix names."""
    with replacing(path) as partial:
        Image.fromarray(pixels).save(partial, compress_level=1, quality=95, subsampling=0)


@contextmanager
def open_image(path: Path, allow_float: bool = False) -> Iterator[Image.Image]:
    """The file as it is stored. Whatever goes wrong while it is open becomes a RaykilnError."""
    if path.suffix.lower() in HEIF_SUFFIXES:
        import_extra("pillow_heif", "capture").register_heif_opener()
    Image.init()
    too_large = f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels."
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as file:
            if file.width * file.height > MAX_PIXELS:
                raise RaykilnError(too_large)
            if file.mode == "F" and not allow_float:
                raise RaykilnError(f"{path} has floating-point pixels. Convert it to sRGB.")
            yield file
    except Image.DecompressionBombError as error:
        raise RaykilnError(too_large) from error
    except UnidentifiedImageError as error:
        raise RaykilnError(f"Cannot read the image {path}: {_why_unknown(path)}.") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        if isinstance(path, Path) and (reason := unusable_reason(path)):
            raise RaykilnError(reason) from error
        cause = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        raise RaykilnError(f"Cannot read the image {path}: {cause}.") from error


def _why_unknown(path: Path) -> str:
    """`path` may also be a stream, from an archive."""
    if isinstance(path, Path):
        with path.open("rb") as file:
            start = file.read(32)
        if not start:
            return "the file is empty"
        if start.startswith(b"version https://git-lfs"):
            return "it is a Git LFS pointer. Run `git lfs pull`"
    return "it is damaged, or not PNG, JPEG, WebP, TIFF, HEIC or the like"


def _orientation(file: Image.Image) -> int:
    # The base class's method, because a PNG's own decodes all the pixels to look behind them.
    code = Image.Image.getexif(file).get(ExifTags.Base.Orientation, 1)
    return code if code in _TO_UPRIGHT else 1


def pending_orientation(file: Image.Image) -> int:
    """The EXIF turn that the decoded pixels still need."""
    return 1 if file.format == "TIFF" else _orientation(file)  # Pillow turns a TIFF by itself


def turn_upright(image: Image.Image, orientation: int) -> Image.Image:
    return image if orientation == 1 else image.transpose(_TO_UPRIGHT[orientation])


def _eight_bit(file: Image.Image) -> Image.Image:
    """RGB or RGBA."""
    if file.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        return Image.fromarray((np.asarray(file).clip(0, 65535) >> 8).astype("u1")).convert("RGB")
    if file.mode == "CMYK" and (profile := file.info.get("icc_profile")):
        return _inks_to_srgb(file, profile)
    mode = "RGBA" if file.has_transparency_data else "RGB"
    return file if file.mode == mode else file.convert(mode)


def _inks_to_srgb(file: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms

    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, "CMYK", "RGB").apply(file)
    except ImageCms.PyCMSError:  # often the RGB profile of the file that it was made from
        return file.convert("RGB")


def _resized(file: Image.Image, size: Size) -> Image.Image:
    # A JPEG decodes much faster at a fraction of its size. The last halving is left to the filter.
    draft = file.draft(None, (2 * size[0], 2 * size[1]))
    box = draft[1] if draft else (0, 0, *file.size)
    # The box filter takes pixels whole, so it is exact for whole factors and jitters for others.
    whole = box[2] % size[0] == 0 and box[3] % size[1] == 0
    kernel = Image.Resampling.BOX if whole else Image.Resampling.HAMMING
    image = _eight_bit(file)
    return image if image.size == size else image.resize(size, kernel, box)
