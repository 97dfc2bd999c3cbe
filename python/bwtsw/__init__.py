"""BWT indexing of DNA, bwa mem and bwa aln on the GPU, with bwa's output byte for byte.

Every call releases the GIL and stops on Ctrl-C. A file that cannot be read or written raises OSError, and all else that
the commands refuse raises `Error`, with their message.

`device` is "auto", "cpu", "gpu", or GPU numbers such as "0,1". `gpu_memory` and `host_memory` are budgets in bytes, by
default what is free. None of them changes a result.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar, overload

from . import _native
from ._native import Error

# The programs import this package too, and would wait longer for numpy than for a query.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray
    from typing_extensions import Unpack

__all__ = [
    "Aligner",
    "Bwt",
    "Error",
    "Index",
    "Site",
    "Sites",
    "SpelledSite",
    "SpelledSites",
    "build",
    "bwt",
    "lcp_array",
    "set_threads",
    "suffix_array",
]
__version__ = _native.VERSION

_Path: TypeAlias = str | os.PathLike[str]
_Text: TypeAlias = str | bytes
_Read: TypeAlias = tuple[_Text, _Text] | tuple[_Text, _Text, _Text | None]
_Item = TypeVar("_Item")


def _listed(items: Iterable[_Item], name: str) -> list[_Item]:
    if isinstance(items, str | bytes):
        raise TypeError(f"{name} is one string; give a list of them")
    return list(items)


def _words(flags: Iterable[_Path | int]) -> list[str]:
    return [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in _listed(flags, "flags")]


def _letters(data: _Text | bytearray | memoryview | NDArray[np.uint8]) -> _Text:
    if isinstance(data, str) and not data.isascii():
        raise Error("the string is not ASCII, so its bytes' positions would not be its own; encode it first")
    if isinstance(data, str | bytes):
        return data
    view = memoryview(data)  # type: ignore[arg-type, unused-ignore]
    if view.itemsize != 1:
        raise TypeError(f"the data's items have {view.itemsize} bytes; convert them to uint8")
    return bytes(view)


def _positions(array: ArrayLike) -> NDArray[np.uint64]:
    import numpy as np

    given = np.asarray(array)
    if given.ndim != 1 or (given.size > 0 and given.dtype.kind not in "iu"):
        raise TypeError("a suffix array is one row of integers")
    # An array of 64-bit integers is not copied.
    unsigned = given.view(np.uint64) if given.dtype == np.int64 else given
    return np.require(unsigned, np.uint64, ["C_CONTIGUOUS", "ALIGNED"])


def _with_qualities(read: _Read, number: int) -> tuple[_Text, _Text, _Text | None]:
    match read:
        case (name, bases):
            return name, bases, None
        case (name, bases, qualities):
            return name, bases, qualities
    raise TypeError(f"read {number} is neither (name, bases) nor (name, bases, qualities)")


def set_threads(count: int) -> None:
    """Set the CPU threads of all calls, before the first. The default is the job's cores, or what Slurm granted."""
    _native.set_threads(count)


def build(
    references: _Path | Iterable[_Path],
    prefix: _Path | None = None,
    *,
    format: str | Sequence[str] = "bwa",
    force: bool = False,
    flags: Iterable[_Path | int] = (),
    device: str = "auto",
    gpu_memory: int | None = None,
    host_memory: int | None = None,
) -> bool:
    """Index FASTA files as `bwtsw-gpu build` does, each on its own path unless `prefix` is given.

    `flags` are further words for that command, such as ["--fai"]. Its warnings become Python's.
    Return whether anything was built: an index that is up to date is left as it is, unless `force` is set.
    """
    paths = [references] if isinstance(references, str | os.PathLike) else list(references)
    words = [f"--format={format if isinstance(format, str) else ','.join(format)}", *_words(flags)]
    if prefix is not None:
        words.append(f"--prefix={os.fspath(prefix)}")
    if force:
        words.append("--force")
    was_up_to_date, messages = _native.build(paths, words, (device, gpu_memory, host_memory))
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return not was_up_to_date


class Site(NamedTuple):
    """Where a pattern matches, with BED's coordinates: from 0, and `end` is past the last base."""

    contig: str
    start: int
    end: int
    mismatches: int
    strand: Literal["+", "-"]


class Sites(NamedTuple):
    """The sites of many patterns, as arrays of one length. `pandas.DataFrame(sites._asdict())` takes them.

    `pattern` is a place among those given, and `contig` one in `Index.contigs`.
    """

    pattern: NDArray[np.int64]
    contig: NDArray[np.int64]
    start: NDArray[np.int64]
    end: NDArray[np.int64]
    mismatches: NDArray[np.int64]
    reverse: NDArray[np.bool_]


class SpelledSite(NamedTuple):
    """A `Site` with its bases on its own strand: mismatches are in lower case, and an RNA bulge is dashes.

    `bulge` is the size of a DNA bulge, or minus that of an RNA bulge. `bulge_offset` bases of the guide precede it.
    """

    contig: str
    start: int
    end: int
    mismatches: int
    strand: Literal["+", "-"]
    sequence: str
    bulge: int
    bulge_offset: int


class SpelledSites(NamedTuple):
    """`Sites` with the further fields of `SpelledSite`."""

    pattern: NDArray[np.int64]
    contig: NDArray[np.int64]
    start: NDArray[np.int64]
    end: NDArray[np.int64]
    mismatches: NDArray[np.int64]
    reverse: NDArray[np.bool_]
    sequence: list[str]
    bulge: NDArray[np.int64]
    bulge_offset: NDArray[np.int64]


class _Guide(TypedDict, total=False):
    pam: _Text | None
    pam_side: Literal[3, 5]
    bulges: int | tuple[int, int]


def _rules(
    mismatches: int, pam: _Text | None = None, pam_side: int = 3, bulges: int | tuple[int, int] = 0
) -> tuple[int, _Text | None, int, int, int]:
    dna, rna = bulges if isinstance(bulges, Sequence) else (bulges, bulges)
    return mismatches, pam, pam_side, dna, rna


class Index:
    """A `bwa` or `classic` index in host memory, whoever built it.

    It answers as `bwtsw-gpu count` and `locate` do: on both strands, with IUPAC codes in either case, and never across
    a contig's end or over an N. An empty pattern or a foreign letter raises `Error`.

    For CRISPR guides every method takes `pam`, such as "NGG"; `pam_side`, which is 3 or 5; and `bulges`, which is a
    size or the sizes for DNA and for RNA. Each such call reads the whole reference, so pass many guides at once.
    """

    def __init__(self, prefix: _Path) -> None:
        self._index = _native.Index(prefix)

    @cached_property
    def contigs(self) -> tuple[tuple[str, int], ...]:
        """Each contig's name and length."""
        return tuple(self._index.contigs())

    @overload
    def count(
        self, pattern: _Text, mismatches: int = 0, *, by_mismatches: Literal[False] = False, **guide: Unpack[_Guide]
    ) -> int: ...
    @overload
    def count(
        self, pattern: _Text, mismatches: int = 0, *, by_mismatches: Literal[True], **guide: Unpack[_Guide]
    ) -> list[int]: ...
    def count(
        self, pattern: _Text, mismatches: int = 0, *, by_mismatches: bool = False, **guide: Unpack[_Guide]
    ) -> int | list[int]:
        """Return the number of sites, or one for each number of mismatches. A palindrome's sites count twice."""
        counts = [int(count) for count in self.count_many([pattern], mismatches, by_mismatches=True, **guide)[0]]
        return counts if by_mismatches else sum(counts)

    @overload
    def locate(
        self, pattern: _Text, mismatches: int = 0, *, sequence: Literal[False] = False, **guide: Unpack[_Guide]
    ) -> list[Site]: ...
    @overload
    def locate(
        self, pattern: _Text, mismatches: int = 0, *, sequence: Literal[True], **guide: Unpack[_Guide]
    ) -> list[SpelledSite]: ...
    def locate(
        self, pattern: _Text, mismatches: int = 0, *, sequence: bool = False, **guide: Unpack[_Guide]
    ) -> list[Site] | list[SpelledSite]:
        """Return the sites in the order of the reference, with their bases if `sequence` is set."""
        sites = SpelledSites(*self._index.locate([pattern], _rules(mismatches, **guide), sequence))
        columns = (sites.contig, sites.start, sites.end, sites.mismatches, sites.reverse)
        plain = [
            Site(self.contigs[contig][0], start, end, differing, "-" if reverse else "+")
            for contig, start, end, differing, reverse in zip(*(column.tolist() for column in columns), strict=True)
        ]
        if not sequence:
            return plain
        rest = zip(plain, sites.sequence, sites.bulge.tolist(), sites.bulge_offset.tolist(), strict=True)
        return [SpelledSite(*site, bases, bulge, offset) for site, bases, bulge, offset in rest]

    def count_many(
        self, patterns: Iterable[_Text], mismatches: int = 0, *, by_mismatches: bool = False, **guide: Unpack[_Guide]
    ) -> NDArray[np.int64]:
        """Return each pattern's number of sites, found on all cores. `by_mismatches` gives it a row of them."""
        counts = self._index.count(_listed(patterns, "patterns"), _rules(mismatches, **guide))
        table = counts.reshape(-1, mismatches + 1)
        totals: NDArray[np.int64] = table.sum(axis=1)
        return table if by_mismatches else totals

    @overload
    def locate_many(
        self,
        patterns: Iterable[_Text],
        mismatches: int = 0,
        *,
        sequence: Literal[False] = False,
        **guide: Unpack[_Guide],
    ) -> Sites: ...
    @overload
    def locate_many(
        self, patterns: Iterable[_Text], mismatches: int = 0, *, sequence: Literal[True], **guide: Unpack[_Guide]
    ) -> SpelledSites: ...
    def locate_many(
        self, patterns: Iterable[_Text], mismatches: int = 0, *, sequence: bool = False, **guide: Unpack[_Guide]
    ) -> Sites | SpelledSites:
        """Return the sites of each pattern in turn, found on all cores."""
        columns = self._index.locate(_listed(patterns, "patterns"), _rules(mismatches, **guide), sequence)
        return SpelledSites(*columns) if sequence else Sites(*columns[:6])


class Aligner:
    """An index that is loaded for the records of `bwa mem`, or of `bwa aln` with `samse` or `sampe`.

    `flags` are words for `bwtsw-gpu mem` or `bwtsw-gpu map`, such as ["-x", "ont2d"], but none about files.
    It keeps its GPU memory, which may be all that is free, so give aligners that share a card a `gpu_memory` each.

    A read is (name, bases) or (name, bases, qualities), as `mappy.fastx_read` gives them. A record is a line of SAM,
    which `pysam.AlignedSegment.fromstring` takes. Each call gives the records of the command on a file of its reads.
    As in bwa, a record can depend on the read's place and on the other pairs, so pass many reads at once.
    """

    def __init__(
        self,
        prefix: _Path,
        method: Literal["mem", "aln"] = "mem",
        *,
        flags: Iterable[_Path | int] = (),
        device: str = "auto",
        gpu_memory: int | None = None,
        host_memory: int | None = None,
    ) -> None:
        self._aligner = _native.Aligner(prefix, method, _words(flags), (device, gpu_memory, host_memory))

    @property
    def header(self) -> str:
        """The SAM header of the records, which `pysam.AlignmentHeader.from_text` takes."""
        return self._aligner.header()

    def align(self, reads: Iterable[_Read]) -> list[str]:
        """Return the records of single reads, in their order."""
        return self._aligner.align([_with_qualities(read, number) for number, read in enumerate(reads, 1)])

    def align_pairs(self, pairs: Iterable[tuple[_Read, _Read]]) -> list[str]:
        """Return the records of pairs of reads. Mates have one name, but for suffixes such as /1 and /2."""
        return self._aligner.align_pairs(
            [
                (_with_qualities(first, number), _with_qualities(second, number))
                for number, (first, second) in enumerate(pairs, 1)
            ]
        )


def suffix_array(
    data: _Text | bytearray | memoryview | NDArray[np.uint8],
    *,
    dna: bool | None = None,
    device: str = "auto",
    gpu_memory: int | None = None,
    host_memory: int | None = None,
) -> NDArray[np.int64]:
    """Return the start of each suffix in sorted order. `data` is any bytes, or a string of ASCII.

    Data of only A, C, G and T, in either case, is DNA, whose case is ignored. With `dna=False` bytes always compare by
    their values, and `dna=True` refuses other letters. A GPU stays open for the next call.

    >>> suffix_array(b"GATTACA").tolist()
    [6, 4, 1, 5, 0, 3, 2]
    >>> suffix_array(b"banana").tolist()
    [5, 3, 1, 0, 4, 2]
    """
    return _native.suffix_array(_letters(data), dna, (device, gpu_memory, host_memory)).view("int64")


def lcp_array(
    data: _Text | bytearray | memoryview | NDArray[np.uint8],
    suffix_array: ArrayLike | None = None,
    *,
    dna: bool | None = None,
    device: str = "auto",
    gpu_memory: int | None = None,
    host_memory: int | None = None,
) -> NDArray[np.int64]:
    """Return for each suffix in sorted order the length of the prefix that it shares with the one before, or 0.

    The suffixes are sorted unless `suffix_array` is given. One that is not that of `data` raises `Error`.

    >>> lcp_array(b"banana").tolist()
    [0, 1, 3, 0, 0, 2]
    """
    text, settings = _letters(data), (device, gpu_memory, host_memory)
    suffixes = _native.suffix_array(text, dna, settings) if suffix_array is None else _positions(suffix_array)
    return _native.lcp_array(text, suffixes, dna, settings).view("int64")


class Bwt(bytes):
    """A Burrows-Wheeler transform. The `$` at the index `primary` is its end marker, and any other is from the text."""

    primary: int


def bwt(
    data: _Text | bytearray | memoryview | NDArray[np.uint8],
    *,
    dna: bool | None = None,
    device: str = "auto",
    gpu_memory: int | None = None,
    host_memory: int | None = None,
) -> Bwt:
    """Return the Burrows-Wheeler transform of `data` and an end marker, without ever holding the suffix array.

    `data` is taken as by `suffix_array`, and DNA comes back in upper case. The end marker sorts before every byte.

    >>> bwt(b"GATTACA")
    b'ACTGA$TA'
    >>> bwt(b"$5 or $6").primary
    3
    """
    letters, primary = _native.bwt(_letters(data), dna, (device, gpu_memory, host_memory))
    transform = Bwt(letters)
    transform.primary = primary
    return transform
