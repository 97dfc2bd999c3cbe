"""Exceptions, the GIL, Ctrl-C and forks."""

import subprocess
import sys

import pytest
from conftest import DEVICE

import bwtsw


def test_errors_have_the_commands_messages(reference, tmp_path):
    index = bwtsw.Index(reference)
    aligner = bwtsw.Aligner(reference, device=DEVICE)
    (tmp_path / "cut.fa.gz").write_bytes(b"\x1f\x8b\x08\0\0\0\0\0\0\0")
    for kind, message, call in [
        (FileNotFoundError, "no index at .*absent", lambda: bwtsw.Index(tmp_path / "absent")),
        (FileNotFoundError, "no index at .*absent", lambda: bwtsw.Aligner(tmp_path / "absent", device=DEVICE)),
        (FileNotFoundError, "absent.fa", lambda: bwtsw.build(tmp_path / "absent.fa", device=DEVICE)),
        (bwtsw.Error, "cut.fa.gz.*truncated", lambda: bwtsw.build(tmp_path / "cut.fa.gz", device=DEVICE)),
        (bwtsw.Error, "this needs", lambda: bwtsw.build(reference, tmp_path / "i", host_memory=1, device=DEVICE)),
        (bwtsw.Error, "pattern 2: 'X' at position 3", lambda: index.count_many(["A", "ACXT"])),
        (ValueError, "the pattern is empty", lambda: index.locate("")),
        (bwtsw.Error, "'N' at offset 2", lambda: bwtsw.suffix_array(b"ACNT", dna=True, device=DEVICE)),
        (bwtsw.Error, "encode it first", lambda: bwtsw.suffix_array("naïve", device=DEVICE)),
        (bwtsw.Error, "not the suffix array", lambda: bwtsw.lcp_array(b"ab", [1, 0], device=DEVICE)),
        (bwtsw.Error, "not the suffix array", lambda: bwtsw.lcp_array(b"ab", [-2, 1], device=DEVICE)),
        (bwtsw.Error, "has 1 entries", lambda: bwtsw.lcp_array(b"ab", [0], device=DEVICE)),
        (TypeError, "row of integers", lambda: bwtsw.lcp_array(b"ab", [0.0, 1.0])),
        (TypeError, "items have 4 bytes", lambda: bwtsw.suffix_array(memoryview(b"abcd").cast("I"))),
        (bwtsw.Error, "expected auto, cpu", lambda: bwtsw.bwt(b"A", device="cuda")),
        (bwtsw.Error, "expected mem or aln", lambda: bwtsw.Aligner(reference, "sw")),
        (bwtsw.Error, "--unknown", lambda: bwtsw.Aligner(reference, flags=["--unknown"], device=DEVICE)),
        (bwtsw.Error, "only for the command", lambda: bwtsw.Aligner(reference, flags=["--sort"], device=DEVICE)),
        (bwtsw.Error, "record 1 .*line break", lambda: aligner.align([("a\n>b", "ACGT")])),
        (bwtsw.Error, "one quality for each base", lambda: aligner.align([("a", "ACGT", "II")])),
        (bwtsw.Error, "out of step", lambda: aligner.align_pairs([(("a", "ACGT"), ("b", "ACGT"))])),
        (bwtsw.Error, "before the first job", lambda: bwtsw.set_threads(1)),
        (TypeError, "read 1 is neither", lambda: aligner.align(["AC"])),
        (TypeError, "one string", lambda: index.count_many("ACGT")),
        (TypeError, "one string", lambda: bwtsw.Aligner(reference, flags="-k 15")),
        (TypeError, "str or bytes", lambda: index.count(5)),
    ]:
        with pytest.raises(kind, match=message):
            call()


def run(script, folder):
    return subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, timeout=120)


def test_another_thread_runs_during_a_call_and_ctrl_c_stops_it(tmp_path):
    # The reference is a pipe that never ends, and only a thread of Python's own can fill it.
    script = f"""
import os, signal, threading, time, bwtsw
def feed():
    with open("ref.fa", "wb", 0) as pipe:
        pipe.write(b">a\\n" + b"ACGT" * 1_000_000)
        os.kill(os.getpid(), signal.SIGINT)
        try:
            while pipe.write(b"ACGT" * 100_000):
                time.sleep(0.01)
        except BrokenPipeError:
            pass
signal.signal(signal.SIGINT, signal.default_int_handler)
os.mkfifo("ref.fa")
feeder = threading.Thread(target=feed)
feeder.start()
try:
    bwtsw.build("ref.fa", device="{DEVICE}")
except KeyboardInterrupt:
    feeder.join()
    print(os.listdir(), bwtsw.bwt("AC", device="{DEVICE}"))
"""
    assert run(script, tmp_path).stdout == "['ref.fa'] b'C$A'\n"


def test_a_forked_process_gets_an_exception_and_does_not_hang(tmp_path):
    script = """
import os, bwtsw
bwtsw.set_threads(2)
bwtsw.bwt("AC", device="cpu")
if os.fork():
    os.wait()
else:
    bwtsw.bwt("AC", device="cpu")
"""
    assert "RuntimeError: this process was forked" in run(script, tmp_path).stderr
