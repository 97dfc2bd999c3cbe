"""Builds the BWT of a list of assemblies: parts on several machines, and then a tree of merges.

A BWT's file is named by a hash of the assemblies that it holds. So if the list has only grown, the finished set of its
start is found by name, and only the rest is sorted. docs/sets.md explains the list and the settings.
"""

import hashlib
import itertools
import shlex
from pathlib import Path

from snakemake.exceptions import WorkflowError


configfile: Path(workflow.basedir) / "sets.yaml"


KEY_DIGITS = 20


def read_assemblies(listing: str) -> list[Path]:
    """The file on each line that is neither empty nor a comment. Paths are relative to the list."""
    text = Path(listing).read_text(encoding="utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise WorkflowError(f"{listing}: this is a workbook or UTF-16; save the list as plain text in UTF-8")
    paths: dict[tuple[int, int], Path] = {}
    for number, line in enumerate(text.split("\n"), 1):
        name = line.strip()
        if not name or name.startswith("#"):
            continue
        # A spreadsheet adds quotes and empty cells.
        spellings = (Path(listing).parent / spelling for spelling in (name, name.rstrip(",;").strip('"')))
        path = next((path for path in spellings if path.is_file()), None)
        if path is None and name.strip(",;"):
            raise WorkflowError(f"{listing}, line {number}: there is no file {name!r}; give one path on each line")
        if path is not None and paths.setdefault((path.stat().st_dev, path.stat().st_ino), path) is not path:
            raise WorkflowError(f"{listing}, line {number}: {name} is listed twice, so its sequences would be doubled")
    if not paths:
        raise WorkflowError(f"{listing}: there are no assemblies; add a line for each")
    return [path.resolve() for path in paths.values()]


def hashed(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:KEY_DIGITS]


def with_assembly(key: str, path: Path) -> str:
    """The key of a list that goes on with `path`, which changes if that file does."""
    return hashed(key, path.name, path.stat().st_size, path.stat().st_mtime_ns)


def finished(count: int) -> str:
    """The set of the first `count` assemblies."""
    return f"sets/{KEYS[count]}.fmd"


def groups(held: range) -> list[range]:
    """Cuts a range of assemblies into whole parts, in at most per_merge groups."""
    size = PER_PART
    while size * PER_MERGE < len(held):
        size *= PER_MERGE
    return [held[start : start + size] for start in range(0, len(held), size)]


def planned(held: range) -> str:
    """The file of a range of assemblies, once the jobs that make it have been noted."""
    key = hashed(KEYS[held.start], KEYS[held.stop])
    if len(held) <= PER_PART:
        SORTED[key] = [str(ASSEMBLIES[number]) for number in held]
        return f"parts/{key}.fmd"
    MERGED[key] = [planned(group) for group in groups(held)]
    return f"merged/{key}.fmd"


def with_names(paths: list[str]) -> list[str]:
    return [f"{path}.len.gz" for path in paths]


def earlier_files() -> list[str]:
    """The files of earlier sets, and the marks of other flags."""
    paths = map(str, Path("sets").glob("[0-9a-f]" * KEY_DIGITS + ".fmd*"))
    return [path for path in paths if path != MARK and (not path.startswith(RESULT) or path.endswith(".done"))]


if not config.get("assemblies"):
    raise WorkflowError("pass --config assemblies=FILE")

PER_PART, PER_MERGE = int(config["per_part"]), int(config["per_merge"])
if PER_PART < 1 or PER_MERGE < 2:
    raise WorkflowError("per_part must be at least 1, and per_merge at least 2")
# YAML reads device=0 as a number, and device=[0,1] as a list.
DEVICES = [str(device) for device in (config["device"] if isinstance(config["device"], list) else [config["device"]])]
PROGRAM = [config["program"], "--device", ",".join(DEVICES)]
GPUS = 0 if DEVICES == ["cpu"] else len(set(PROGRAM[2].split(",")))
BUILD_FLAGS, FINAL_FLAGS = (shlex.split(config[name] or "") for name in ("build_flags", "final_flags"))

ASSEMBLIES = read_assemblies(config["assemblies"])
KEYS = list(itertools.accumulate(ASSEMBLIES, with_assembly, initial=hashed(BUILD_FLAGS)))
SORTED: dict[str, list[str]] = {}
MERGED: dict[str, list[str]] = {}
DONE = max((count for count in range(len(KEYS)) if Path(finished(count)).exists()), default=0)
LAST_INPUTS = [finished(DONE)] * (DONE > 0) + [planned(group) for group in groups(range(DONE, len(ASSEMBLIES)))]
RESULT = finished(len(ASSEMBLIES))
# The result's flags are in the name of its mark, so that other flags write it again from itself.
MARK = f"{RESULT}.{hashed(FINAL_FLAGS)}.done"


localrules:
    all,


# Only now that the links have moved do the earlier sets go.
rule all:
    input:
        MARK,
    params:
        earlier=lambda wildcards: earlier_files(),
    shell:
        """
        for ending in '' .len.gz .ssa; do
            if [ -e {RESULT}$ending ]; then ln -sf {RESULT}$ending set.fmd$ending; else rm -f set.fmd$ending; fi
        done
        rm -f {params.earlier:q}
        """


# The assemblies are no inputs, since Snakemake takes braces in a path for a wildcard. The key changes with them.
rule sort_part:
    output:
        bwt=temp("parts/{key}.fmd"),
        names=temp("parts/{key}.fmd.len.gz"),
    log:
        "logs/{key}.log",
    params:
        assemblies=lambda wildcards: SORTED[wildcards.key],
    threads: 16
    resources:
        gpu=GPUS,
    shell:
        "{PROGRAM:q} build-set -t {threads} {BUILD_FLAGS:q} --names -o {output.bwt:q} -- {params.assemblies:q} 2>{log:q}"


rule merge_parts:
    input:
        bwts=lambda wildcards: MERGED[wildcards.key],
        names=lambda wildcards: with_names(MERGED[wildcards.key]),
    output:
        bwt=temp("merged/{key}.fmd"),
        names=temp("merged/{key}.fmd.len.gz"),
    log:
        "logs/{key}.log",
    threads: 16
    resources:
        gpu=GPUS,
    shell:
        "{PROGRAM:q} merge-set -t {threads} -o {output.bwt:q} {input.bwts:q} 2>{log:q}"


# The inputs are gone once the set is finished, which Snakemake would take for a change.
if not Path(MARK).exists():

    # Snakemake removes a job's outputs before it starts, so the set is not one, and a failure leaves the earlier set whole.
    rule finish_set:
        input:
            [path for bwt in LAST_INPUTS[DONE > 0 :] for path in (bwt, *with_names([bwt]))],
        output:
            touch(MARK),
        log:
            "logs/finish.log",
        threads: 16
        resources:
            gpu=GPUS,
        shell:
            "{PROGRAM:q} merge-set -t {threads} {FINAL_FLAGS:q} -o {RESULT:q} {LAST_INPUTS:q} 2>{log:q}"
