from os import PathLike
from typing import NoReturn, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "VERSION",
    "Aligner",
    "Error",
    "Index",
    "build",
    "bwt",
    "lcp_array",
    "run_command",
    "set_threads",
    "suffix_array",
]

_Path: TypeAlias = str | PathLike[str]
_Text: TypeAlias = str | bytes
_Read: TypeAlias = tuple[_Text, _Text, _Text | None]
_Settings: TypeAlias = tuple[str, int | None, int | None]
_Rules: TypeAlias = tuple[int, _Text | None, int, int, int]
_Numbers: TypeAlias = NDArray[np.int64]

VERSION: str

class Error(ValueError): ...

@final
class Index:
    def __new__(cls, prefix: _Path) -> Index: ...
    def contigs(self) -> list[tuple[str, int]]: ...
    def count(self, patterns: list[_Text], rules: _Rules) -> _Numbers: ...
    def locate(
        self, patterns: list[_Text], rules: _Rules, sequence: bool
    ) -> tuple[_Numbers, _Numbers, _Numbers, _Numbers, _Numbers, NDArray[np.bool_], list[str], _Numbers, _Numbers]: ...

@final
class Aligner:
    def __new__(cls, prefix: _Path, method: str, flags: list[str], settings: _Settings) -> Aligner: ...
    def header(self) -> str: ...
    def align(self, reads: list[_Read]) -> list[str]: ...
    def align_pairs(self, pairs: list[tuple[_Read, _Read]]) -> list[str]: ...

def build(references: list[_Path], flags: list[str], settings: _Settings) -> tuple[bool, list[str]]: ...
def bwt(text: _Text, dna: bool | None, settings: _Settings) -> tuple[bytes, int]: ...
def lcp_array(
    text: _Text, suffixes: NDArray[np.uint64], dna: bool | None, settings: _Settings
) -> NDArray[np.uint64]: ...
def run_command(words: list[str], subcommand: str | None) -> NoReturn: ...
def set_threads(count: int) -> None: ...
def suffix_array(text: _Text, dna: bool | None, settings: _Settings) -> NDArray[np.uint64]: ...
