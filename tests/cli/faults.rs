//! Kills, full disks, interrupts, closed pipes and runs that overlap.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

use crate::commands::*;
use crate::common::*;

const WHOLE: &str = "i.amb i.ann i.bwt i.bwtsw i.pac i.sa\n";

/// Holds old.fa, indexed as `i`, and new.fa, whose files have the same sizes.
fn with_two_references() -> (Scratch, [String; 2]) {
    let scratch = Scratch::new("cpu");
    scratch.run(
        "mv ref.fa old.fa; sed '2y/ACGT/CATG/; 1s/gi/GI/' old.fa >new.fa; gzip -dc 1.fq.gz | sed -n 1,400p >reads.fq",
    );
    let results =
        ["new", "old"].map(|name| scratch.sam(&format!("bwtsw-gpu index -p i {name}.fa; bwtsw-gpu map i reads.fq")));
    assert_ne!(results[0], results[1]);
    (scratch, results)
}

/// Starts a command that reads standard input, feeds it `start`, and waits for a file of its to appear.
fn start_fed(scratch: &Scratch, arguments: &str, start: &[u8], file: &str) -> Child {
    let mut child = scratch
        .command(&format!("exec env --default-signal bwtsw-gpu {arguments}"))
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    child.stdin.as_mut().unwrap().write_all(start).unwrap();
    while !scratch.path(file).exists() {
        assert!(child.try_wait().unwrap().is_none(), "{arguments} ended early");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    child
}

/// More than the first chunk, which a command reads before it creates anything.
fn padded(scratch: &Scratch, name: &str) -> Vec<u8> {
    [scratch.read(name), vec![b'\n'; 3 << 20]].concat()
}

/// strace kills the build on entering its nth call of each kind that changes the folder or a file.
#[test]
#[ignore = "needs strace"]
fn a_build_killed_at_any_call_leaves_the_old_index_the_new_or_a_refusal() {
    let (scratch, results) = with_two_references();
    let mut seen = [0; 3];
    for calls in ["/^rename", "/^unlink", "fallocate", "pwrite64", "fdatasync", "fsync"] {
        for nth in 1.. {
            assert_eq!(scratch.text("bwtsw-gpu index -p i old.fa; echo i.*"), WHOLE);
            let build =
                format!("strace -f -o /dev/null -e inject={calls}:signal=KILL:when={nth} bwtsw-gpu index -p i new.fa");
            if scratch.attempt(&build).code == Some(0) {
                assert!(nth > 1, "the build never called {calls}");
                break;
            }
            if scratch.attempt("bwtsw-gpu verify i").code == Some(0) {
                let result = scratch.sam("bwtsw-gpu map i reads.fq");
                seen[results.iter().position(|known| *known == result).expect("a mix was read")] += 1;
            } else {
                scratch.refuses("bwtsw-gpu aln i reads.fq", &["bwtsw-gpu build"]);
                scratch.refuses("bwtsw-gpu map i reads.fq", &["bwtsw-gpu build"]);
                seen[2] += 1;
            }
        }
    }
    assert!(seen.iter().all(|&count| count > 0), "new, old and refused: {seen:?}");
}

#[test]
fn a_full_disk_or_a_missing_folder_changes_nothing() {
    let (scratch, results) = with_two_references();
    scratch.refuses("ulimit -f 20; bwtsw-gpu index -p i new.fa", &["i.bwt", "free space"]);
    scratch.refuses("bwtsw-gpu index -p absent/i new.fa", &["absent/i", "writable"]);
    assert_eq!((scratch.text("echo i.*").as_str(), &scratch.sam("bwtsw-gpu map i reads.fq")), (WHOLE, &results[1]));
    for command in ["aln", "map"] {
        scratch.refuses(
            &format!("echo earlier >out; ulimit -f 20; bwtsw-gpu {command} i 1.fq.gz -f out"),
            &["out", "free space"],
        );
        assert_eq!(scratch.text("cat out*"), "earlier\n");
        scratch.refuses(&format!("bwtsw-gpu {command} i 1.fq.gz >/dev/full"), &["standard output", "No space left"]);
    }
}

#[test]
#[ignore = "needs strace"]
fn a_disk_that_fills_during_a_build_changes_nothing() {
    let (scratch, results) = with_two_references();
    for call in ["fallocate", "pwrite64", "fdatasync"] {
        scratch.refuses(
            &format!("strace -f -o /dev/null -e inject={call}:error=ENOSPC bwtsw-gpu index -p i new.fa"),
            &["No space left"],
        );
    }
    assert_eq!((scratch.text("echo i.*").as_str(), &scratch.sam("bwtsw-gpu map i reads.fq")), (WHOLE, &results[1]));
}

#[test]
fn two_builds_on_one_prefix_take_turns() {
    let (scratch, results) = with_two_references();
    let mut first = start_fed(&scratch, "index -p i -", &padded(&scratch, "old.fa"), "i.bwtsw.partial");
    let mut second = scratch.command("bwtsw-gpu index -p i new.fa").stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(second.stderr.take().unwrap()).lines();
    assert!(log.next().unwrap().unwrap().contains("waiting for another run"));
    drop(first.stdin.take());
    assert!(first.wait().unwrap().success() && second.wait().unwrap().success());
    assert_eq!((scratch.text("echo i.*").as_str(), &scratch.sam("bwtsw-gpu map i reads.fq")), (WHOLE, &results[0]));
}

#[test]
fn a_build_leaves_a_partial_file_that_another_run_is_writing() {
    // ref.fasta has the same .dict file.
    let scratch = Scratch::new("cpu");
    scratch.run("flock ref.dict.partial bwtsw-gpu index ref.fa && test -e ref.dict.partial");
    scratch.run("bwtsw-gpu index --force ref.fa && test ! -e ref.dict.partial");
}

#[test]
fn a_rebuild_does_not_disturb_a_run_that_is_reading() {
    let (scratch, results) = with_two_references();
    let mut reader = start_fed(&scratch, "map i - -f out.sam", &vec![b'\n'; 3 << 20], "out.sam.partial");
    scratch.run("bwtsw-gpu index -p i new.fa");
    reader.stdin.take().unwrap().write_all(&scratch.read("reads.fq")).unwrap();
    assert!(reader.wait().unwrap().success());
    assert_eq!(scratch.sam("cat out.sam"), results[1]);
}

#[test]
fn an_interrupt_removes_unfinished_files() {
    let (scratch, _) = with_two_references();
    let before = scratch.text("sha256sum *");
    let runs = [
        ("index -p i -", "new.fa", "i.bwtsw.partial"),
        ("aln i - -f out", "reads.fq", "out.partial"),
        ("map i - -f out.bam", "reads.fq", "out.bam.partial"),
    ];
    for ((arguments, input, file), signal) in runs.into_iter().zip([libc::SIGINT, libc::SIGTERM, libc::SIGINT]) {
        let mut child = start_fed(&scratch, arguments, &padded(&scratch, input), file);
        let _open_input = child.stdin.take();
        scratch.run(&format!("kill -{signal} {}", child.id()));
        assert_eq!((child.wait().unwrap().signal(), scratch.text("sha256sum *")), (Some(signal), before.clone()));
    }
}

#[test]
fn a_closed_pipe_is_a_quiet_exit() {
    let scratch = Scratch::indexed("cpu");
    for command in ["map ref.fa [12].fq.gz", "build-set [12].fq.gz -o -"] {
        let Outcome { code, output, log } = scratch.attempt(&format!("bwtsw-gpu --quiet {command} | head -c 1"));
        assert_eq!((code, output.len(), log.as_str()), (Some(0), 1, ""));
    }
}

#[test]
fn an_index_that_is_written_over_during_a_run_is_an_error() {
    let scratch = prepared();
    scratch.run("mkdir whole; cp ref.fa.* whole; mkfifo slow");
    let changes = [
        ("truncate -s 0 ref.fa.{bwt,sa,pac}", Some(1)),
        ("printf X | dd of=ref.fa.bwt bs=1 seek=99 conv=notrunc", Some(1)),
        ("touch ref.fa.*", Some(0)),
    ];
    for usage in USAGES.iter().filter(|usage| usage.loads_index() && usage.line.contains(" 1.fq")) {
        for (change, code) in changes {
            // The reads start with enough to be opened, and end only after the change.
            let feed = format!(
                "(cat 1.fq; head -c 3000000 /dev/zero | tr '\\0' '\\n'; until grep -q loaded log || ((SECONDS > 60)); do sleep 0.01; done; {change}) >slow"
            );
            let line = usage.line.replace("1.fq", "slow");
            let outcome =
                scratch.attempt(&format!("cp whole/* .; rm -f out; : >log; {feed} & bwtsw-gpu {line} -f out 2>log"));
            let log = scratch.text("cat log; find . -name '*.partial'");
            assert!(
                outcome.code == code && scratch.path("out").exists() == (code == Some(0)),
                "{line}, {change}: {log}"
            );
            assert!(code == Some(0) || (log.contains("error: ") && !log.contains("./out")), "{log}");
        }
    }
}

#[test]
fn mates_that_one_program_deals_to_two_pipes_are_read_in_step() {
    let scratch = prepared();
    scratch.run("for m in 1 2; do for copy in $(seq 20); do gzip -dc $m.fq.gz; done >$m.fq; done; mkfifo a b");
    scratch.run(
        "sed -i '2~2s/^\\(.\\{20\\}\\).*/\\1/' 1.fq; for m in 1 2; do bwtsw-gpu aln -n 0 ref.fa $m.fq >$m.sai; done",
    );
    for usage in USAGES.iter().filter(|usage| usage.line.ends_with("1.fq 2.fq")) {
        let line = format!("bwtsw-gpu {} {}", usage.line, if usage.name() == "map" { "-n 0" } else { "" });
        let deal = r#"paste 1.fq 2.fq | awk -F '\t' '{ print $2 >"b"; print $1 >"a" }'"#;
        assert!(
            scratch.sam(&line) == scratch.sam(&format!("{deal} & timeout 60 {}", line.replace("1.fq 2.fq", "a b")))
        );
    }
    scratch.refuses("bwtsw-gpu map ref.fa a ./a", &["one pipe"]);
}

#[test]
#[ignore = "needs strace"]
fn every_lock_is_taken_on_a_descriptor_that_can_write_as_nfs_demands() {
    let scratch = Scratch::new("cpu");
    let calls = scratch
        .text("touch ref.fa.sa.partial; strace -f -o calls -e trace=openat bwtsw-gpu index ref.fa; grep partial calls");
    assert!(calls.lines().count() > 6 && !calls.contains("O_RDONLY"), "{calls}");
}
