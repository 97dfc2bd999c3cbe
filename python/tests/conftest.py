"""The sample, and the command that was installed with the module. BWTSW_DEVICE=gpu runs the tests on a GPU."""

import gzip
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

import bwtsw

DATA = Path(__file__).parents[2] / "data"
PROGRAMS = Path(sysconfig.get_path("scripts"))
DEVICE = os.environ.get("BWTSW_DEVICE", "cpu")


def command(*words):
    return subprocess.run([PROGRAMS / "bwtsw-gpu", *words], check=True, capture_output=True, text=True).stdout


def fastq(path):
    lines = path.read_text().splitlines()
    return [(lines[at][1:], lines[at + 1], lines[at + 3]) for at in range(0, len(lines), 4)]


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "ref.fa"
    shutil.copy(DATA / "bee_viruses.fa", path)
    bwtsw.build(path, device=DEVICE)
    return path


@pytest.fixture(scope="session")
def few_pairs(tmp_path_factory):
    """CI's build of the module is not optimised."""
    paths = [tmp_path_factory.mktemp("reads") / f"reads_{mate}.fq" for mate in [1, 2]]
    for path in paths:
        lines = gzip.decompress((DATA / f"{path.name}.gz").read_bytes()).splitlines(keepends=True)
        path.write_bytes(b"".join(lines[: 4 * 200]))
    return paths
