"""The module gives what the commands give."""

import doctest
import hashlib
import itertools
import random
import shutil
import subprocess

import numpy as np
import pydivsufsort
import pysam
import pytest
from conftest import DATA, DEVICE, PROGRAMS, command, fastq

import bwtsw


def test_the_docstrings_examples():
    failed, attempted = doctest.testmod(bwtsw)
    assert attempted and not failed


def test_a_build_has_bwas_bytes_and_is_skipped_when_up_to_date(reference, tmp_path):
    listed = (DATA.parent / "tests/fixtures/sample.sha256").read_text()
    for extension in ["bwt", "sa", "pac"]:
        assert hashlib.sha256(reference.with_suffix(f".fa.{extension}").read_bytes()).hexdigest() in listed
    prefix = tmp_path / "-new name"
    options = {"format": ["bwa", "bowtie2"], "flags": ["--sa-interval", 8], "device": DEVICE}
    assert [bwtsw.build([reference], prefix, force=force, **options) for force in [0, 0, 1]] == [True, False, True]
    assert "format\tbowtie2" in command("info", prefix)


def test_a_builds_warnings_are_pythons(tmp_path):
    (tmp_path / "rna.fa").write_text(">a\nACGUACGU\n")
    with pytest.warns(UserWarning, match="U"):
        bwtsw.build(tmp_path / "rna.fa", device=DEVICE)


@pytest.mark.parametrize("mismatches", [0, 2])
def test_counts_and_sites(reference, mismatches):
    index = bwtsw.Index(reference)
    patterns = ["GAATTC", "ttagcnrgg", "ACGTACGTACGTACGTACGTACGT"]
    words = [reference, *patterns, "--mismatches", str(mismatches)]
    counts = [int(line.split()[1]) for line in command("count", *words).splitlines()]
    assert counts[0] and counts == [index.count(pattern.encode(), mismatches) for pattern in patterns]
    assert index.count_many(np.array(patterns), mismatches).tolist() == counts

    bed = [line.split() for line in command("locate", *words).splitlines()]
    singly = [(*site[:3], pattern, *site[3:]) for pattern in patterns for site in index.locate(pattern, mismatches)]
    assert [[str(field) for field in site] for site in singly] == bed
    together = [
        (index.contigs[contig][0], start, end, patterns[pattern], differing, "+-"[int(reverse)])
        for pattern, contig, start, end, differing, reverse in zip(
            *index.locate_many(patterns, mismatches), strict=True
        )
    ]
    assert together == singly
    assert index.count_many([]).size == index.locate_many([]).start.size == 0


@pytest.mark.parametrize(("pam", "side", "bulges"), [("NGG", 3, (0, 0)), ("TTV", 5, (2, 1))])
def test_guides(reference, pam, side, bulges):
    index = bwtsw.Index(reference)
    # The first has an exact site between the two PAMs.
    guides = ["TAGTCGTTTG", "ttagcnrggaa"]
    rules = {"mismatches": 2, "pam": pam, "pam_side": side, "bulges": bulges}
    words = [reference, *guides, "-k2", f"--pam={pam}", f"--pam-side={side}", "--bulges={},{}".format(*bulges)]
    table = [list(map(int, line.split()[1:])) for line in command("count", *words, "--by-mismatches").splitlines()]
    assert index.count_many(guides, by_mismatches=True, **rules).tolist() == table
    assert index.count(guides[0], by_mismatches=True, **rules) == table[0]
    assert index.count(guides[0], **rules) == sum(table[0]) > 0

    bed = [line.split() for line in command("locate", *words, "--sequence").splitlines()]
    sites = [site for guide in guides for site in index.locate(guide, sequence=True, **rules)]
    assert [[str(field) for field in site[:6]] for site in sites] == [row[:3] + row[4:7] for row in bed]
    together = index.locate_many(guides, sequence=True, **rules)
    assert together.sequence == [site.sequence for site in sites]
    assert set(together.bulge.tolist()) == set(range(-bulges[1], bulges[0] + 1))


def test_suffix_arrays_are_pydivsufsorts():
    generator = random.Random(1)
    for text in ["A", "AC" * 5000, "".join(generator.choices("ACGT", k=20_000)) * 3]:
        expected = pydivsufsort.divsufsort(text.encode())
        for data in [text, text.lower().encode(), np.frombuffer(text.encode(), np.uint8)]:
            assert np.array_equal(bwtsw.suffix_array(data, device=DEVICE), expected)
        assert bwtsw.bwt(text, device=DEVICE).decode() == "".join(f"${text}"[at] for at in [len(text), *expected])
    assert bwtsw.suffix_array(b"", device=DEVICE).size == 0
    assert bwtsw.bwt(b"", device=DEVICE) == b"$"


def common_prefix(left, right):
    return max(length for length in range(len(left) + 1) if right.startswith(left[:length]))


def test_any_bytes_sort_naively():
    generator = random.Random(2)
    for _ in range(20):
        letters = generator.choice([range(256), b"\0\xff", b"$a", b"aAcC"])
        data = bytes(generator.choices(letters, k=generator.randrange(40))) * generator.randrange(1, 4)
        order = sorted(range(len(data) + 1), key=lambda start, data=data: data[start:])
        shared = [common_prefix(data[left:], data[right:]) for left, right in itertools.pairwise(order)]
        suffixes = bwtsw.suffix_array(data, dna=False, device=DEVICE)
        assert suffixes.tolist() == order[1:]
        for given in [None, suffixes, order[1:], suffixes.astype(np.int32), suffixes.repeat(2)[::2]]:
            assert bwtsw.lcp_array(data, given, dna=False, device=DEVICE).tolist() == shared
        bwt = bwtsw.bwt(data, dna=False, device=DEVICE)
        assert (bwt, bwt.primary) == (bytes((b"$" + data)[start] for start in order), order.index(0))


def test_case_is_ignored_only_in_dna():
    assert bwtsw.bwt("GATtaca", device=DEVICE) == b"ACTGA$TA"
    assert bwtsw.lcp_array("aA", device=DEVICE).tolist() == [0, 1]
    assert bwtsw.lcp_array("aAn", device=DEVICE).tolist() == [0, 0, 0]


@pytest.mark.parametrize(("method", "name", "flags"), [("mem", "mem", ["-Y", "-k", "15"]), ("aln", "map", ["-n", "2"])])
def test_records_are_the_commands_and_pysam_takes_them(reference, few_pairs, method, name, flags):
    first, second = map(fastq, few_pairs)
    aligner = bwtsw.Aligner(reference, method, flags=flags, device=DEVICE)
    header = pysam.AlignmentHeader.from_text(aligner.header)
    pairs = aligner.align_pairs(zip(first, second, strict=True))
    for records, given in [(aligner.align(first), few_pairs[:1]), (pairs, few_pairs)]:
        assert records == [line for line in command(name, *flags, reference, *given).splitlines() if line[0] != "@"]
        assert any(pysam.AlignedSegment.fromstring(record, header).is_mapped for record in records)
    assert aligner.align([first[0][:2]])[0].split("\t")[10] == "*"
    assert aligner.align([]) == aligner.align_pairs([]) == []


def test_the_programs_and_links_to_them(reference, few_pairs, tmp_path):
    def output(*words):
        return subprocess.run(words, check=True, capture_output=True).stdout

    reads = few_pairs[0]
    (tmp_path / "bwa").symlink_to(PROGRAMS / "bwtsw-gpu")
    hits = output(tmp_path / "bwa", "aln", reference, reads)
    assert hits.startswith(b"SAI") and hits == output(PROGRAMS / "bwtsw-align", reference, reads)
    closed = [shutil.which("bash"), "-c", '"$@" 2>&-', "-", PROGRAMS / "bwtsw-align", reference, reads]
    output(*closed, "-f", tmp_path / "hits.sai")
    assert (tmp_path / "hits.sai").read_bytes() == hits
    assert output(PROGRAMS / "bwtsw-samse", reference, tmp_path / "hits.sai", reads).startswith(b"@HD")
