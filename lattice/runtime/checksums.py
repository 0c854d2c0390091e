"""A checksum of a whole file, as its last line. netCDF and NumPy both read past such a line.

It covers what netCDF's own checksums do not: single numbers, text, attributes and the index. It is
checked before the netCDF library sees the file, since that library can hang on a damaged one.
"""

import zlib
from pathlib import Path

LABEL = b"\nfluxlite crc32 "
LINE_BYTES = len(LABEL) + 9
BLOCK_BYTES = 2**20
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
IMAGE_BYTES = 2**16  # netCDF pads a file that it builds in memory to a multiple of this


class DamagedFileError(ValueError):
    """A file that does not hold what was written to it."""


def append(path: Path) -> None:
    """End the file with the checksum of all that it holds."""
    line = _line(path, path.stat().st_size)
    with path.open("ab") as file:
        file.write(line)


def stated(path: Path) -> bytes:
    """What stands in the place of the checksum."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - LINE_BYTES))
        return file.read()


def verify(path: Path, advice: str) -> None:
    """Refuse a file that does not end with its checksum."""
    if stated(path) != _line(path, path.stat().st_size - LINE_BYTES):
        raise DamagedFileError(f"{path} is truncated or damaged: {advice}")


def is_expected(path: Path) -> bool:
    """Whether a netCDF file was given a checksum, even if that is now damaged.

    Its header says where its content ends, and only a checksum lies beyond. HDF5 cuts that off
    when a program edits the file, which then counts as that program's.
    """
    if stated(path).startswith(LABEL):
        return True
    with path.open("rb") as file:
        header = file.read(48)
    if not header.startswith(HDF5_SIGNATURE):
        return False
    end = header[40:48] if header[8:9] == b"\0" else header[28:36]  # by the superblock's version
    size = path.stat().st_size
    return 0 < size - int.from_bytes(end, "little") <= LINE_BYTES and size % IMAGE_BYTES > 0


def _line(path: Path, size: int) -> bytes:
    """The line for the first `size` bytes of the file."""
    crc = 0
    with path.open("rb") as file:
        for start in range(0, size, BLOCK_BYTES):
            crc = zlib.crc32(file.read(min(BLOCK_BYTES, size - start)), crc)
    return b"%s%08x\n" % (LABEL, crc)
