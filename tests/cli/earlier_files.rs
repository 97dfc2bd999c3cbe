//! What becomes of the files that a run replaces: a failure leaves them as they were, and no outdated index survives.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bwtsw_gpu::testing::{Random, seeds};

use crate::commands::*;
use crate::common::*;

/// The inode, the link's target and the contents' checksum of every file under `folder`.
fn snapshot(folder: &Path) -> BTreeMap<PathBuf, (u64, Option<PathBuf>, Option<u32>)> {
    let mut files = BTreeMap::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let metadata = path.symlink_metadata().unwrap();
        if metadata.is_dir() {
            files.extend(snapshot(&path));
        } else {
            let checksum = std::fs::read(&path).ok().map(|contents| crc32fast::hash(&contents));
            files.insert(path.clone(), (metadata.ino(), path.read_link().ok(), checksum));
        }
    }
    files
}

/// Command lines that write into the folder `w`, with every kind of output and index. Each follows the one that made
/// the earlier files, from other input. Builds need a folder that they can write.
const REPLACING: &[(&str, &str)] = &[
    ("aln ref.fa 2.fq -f w/out", "aln ref.fa 1.fq -f w/out"),
    ("join-sai 1.part -f w/out", "count ref.fa 1.fq -f w/out"),
    ("samse ref.fa 2.sai 2.fq -f w/out.sam", "sampe ref.fa 1.sai 2.sai 1.fq 2.fq -f w/out.sam"),
    ("map ref.fa 1.fq 2.fq -f w/out.sam", "locate ref.fa 1.fq -f w/out.sam.txt"),
    ("mem ref.fa 2.fq --sort -o w/out.bam", "mem ref.fa 1.fq 2.fq --mark-duplicates -o w/out.bam"),
    ("map ref.fa 1.fq 2.fq --sort -f w/out.cram", "map ref.fa 1.fq --sort -f w/out.cram"),
    ("mem ref.fa 2.fq --sort -o w/out.sam.gz", "mem ref.fa 1.fq -o w/out.sam.gz"),
    ("build-set 2.fq --ssa -o w/s.fmd", "build-set 1.fq -o w/s.fmd"),
    ("build-set 2.fq --ssa -o w/s.fmd --end-markers w/e", "build-set 1.fq --ssa -o w/s.fmd --end-markers w/e"),
    ("build-set 2.fq --ssa -o w/s.fmd", "build-set -i w/s.fmd 1.fq --ssa -o w/s.fmd"),
    ("build --force -p w/i old.fa", "index --force --fai --dict -p w/i new.fa"),
    ("build --force -p w/i old.fa --format FORMATS", "build --force -p w/i new.fa --format FORMATS"),
    ("man-pages w", "man-pages w"),
];
const FORMATS: &str = "bwa,bowtie2,star --genomeSAindexNbases 3 --genomeChrBinNbits 12";

/// The system calls that write, in groups that strace counts together.
const WRITES: &[&str] =
    &["write", "pwrite64", "fallocate", "ftruncate", "fdatasync", "copy_file_range", "/^rename", "/^link"];

#[test]
#[ignore = "needs strace, setpriv"]
fn after_a_failure_at_any_write_every_earlier_file_is_as_it_was() {
    let scratch = prepared();
    scratch.write("old.fa", format!(">old\n{}\n", random_bases(1, 3000)));
    scratch.write("new.fa", format!(">new\n{}\n", random_bases(2, 4000)));
    scratch.run("mkdir tmp");
    let user = scratch.unprivileged();
    let mut failures = 0;
    for seed in seeds(REPLACING.len() as u64) {
        let random = &mut Random(seed);
        let (earlier, line) = REPLACING[seed as usize % REPLACING.len()];
        let [earlier, line] = [earlier, line].map(|line| line.replace("FORMATS", FORMATS));
        // Each round through the command lines gives each another arrangement of its earlier files.
        let arrangement = [
            if line.contains("--force") { ":" } else { "chmod 555 w" },
            "cp -al w w.copy; mv w.copy w/second-names",
            "cd w; mkdir store; for file in $(find . -maxdepth 1 -type f); do mv $file store; ln -s store/$file; done",
            ":",
        ][(seed + seed / REPLACING.len() as u64) as usize % 4];
        let line = format!("{line} {}", random.pick(&["", "--report w/report.json"]));
        let arrange = format!(
            "chmod -f 777 w || :; rm -rf w; mkdir w; echo earlier >w/report.json; bwtsw-gpu {earlier}; chmod -R a+rwX w; {arrangement}"
        );
        let run = |tracing: &str| {
            scratch.attempt(&format!(
                "TMPDIR=tmp strace -f --seccomp-bpf -o calls {tracing} {user} ./bwtsw-gpu --quiet -t 1 {line}"
            ))
        };

        // A first run shows which calls there are. strace counts each thread's by themselves.
        scratch.run(&arrange);
        run(&format!("-e trace={}", WRITES.join(",")));
        let trace = scratch.text("cat calls");
        let mut counts = BTreeMap::new();
        let calls = trace.lines().filter_map(|line| line.split_once('(')?.0.split_once(' '));
        let mut points: Vec<_> = calls
            .filter(|(_, call)| call.trim().chars().all(|letter| letter.is_alphanumeric() || letter == '_'))
            .map(|(thread, call)| (call.trim(), *counts.entry((thread, call)).and_modify(|n| *n += 1).or_insert(1)))
            .collect();
        points.sort();
        points.dedup();

        scratch.run(&arrange);
        let mut before = snapshot(&scratch.path("w"));
        for _ in 0..points.len().min(5) {
            let (call, nth) = points.swap_remove(random.below(points.len()));
            let error = random.pick(&["ENOSPC", "EDQUOT", "EIO"]);
            let Outcome { code, log, .. } = run(&format!("-e trace={call} -e inject={call}:error={error}:when={nth}"));
            let case = format!("seed {seed}: {line} after `{arrangement}`, {error} at {call} {nth}: {code:?} {log}");
            assert_eq!(scratch.text("find tmp w -name '*.partial*' -o -name '*backup*'"), "", "{case}");
            if code == Some(0) {
                // Some calls have a fallback, as a failed hard link has.
                scratch.run(&arrange);
                before = snapshot(&scratch.path("w"));
            } else {
                assert!(code == Some(1) && snapshot(&scratch.path("w")) == before, "{case}");
                failures += usize::from(scratch.text("cat calls").contains("(INJECTED)"));
            }
        }
    }
    scratch.run("chmod 777 w");
    assert!(failures >= 2 * seeds(REPLACING.len() as u64).count(), "only {failures} injected failures fired");
}

#[test]
fn an_earlier_index_is_renewed_or_removed_under_each_usual_name() {
    let scratch = prepared();
    let after = |earlier: &str, command: &str| {
        scratch.run(&format!("rm -rf w; mkdir w; (cd w; {earlier}); bwtsw-gpu mem ref.fa 1.fq {command}"));
        let listed = scratch.text("cd w; echo $(find . ! -type d -printf '%P\\n' | LC_ALL=C sort)");
        let earlier = listed.split_whitespace().filter(|name| scratch.read(&format!("w/{name}")).is_empty());
        (listed.trim().to_string(), earlier.collect::<Vec<_>>().join(" "))
    };
    let all = "touch o.{bai,csi,crai} o.bam.{bai,csi} o.cram.{crai,bai}";
    let linked =
        "mkdir s; touch s/t.bam s/t.bam.bai s/t.bai s/t.bam.csi; ln -s s/t.bam o.bam; ln -s s/t.bam.bai o.bam.bai";
    // The files before, the flags, the files after, and those of them that are untouched.
    let cases = [
        (all, "-o w/o.bam", "o.bam o.crai o.cram.bai o.cram.crai", "o.crai o.cram.bai o.cram.crai"),
        (
            all,
            "--sort -o w/o.bam",
            "o.bai o.bam o.bam.bai o.crai o.cram.bai o.cram.crai",
            "o.crai o.cram.bai o.cram.crai",
        ),
        (all, "-o w/o.cram", "o.bai o.bam.bai o.bam.csi o.cram o.csi", "o.bai o.bam.bai o.bam.csi o.csi"),
        ("touch o o.crai", "--sort -o w/o.cram", "o o.crai o.cram o.cram.crai", "o"),
        ("touch o.bai o.sam.gz.{csi,tbi}", "-o w/o.sam.gz", "o.bai o.sam.gz", "o.bai"),
        (linked, "-o w/o.bam", "o.bam s/t.bam", ""),
        (linked, "--sort -o w/o.bam", "o.bam o.bam.bai s/t.bai s/t.bam s/t.bam.bai", ""),
    ];
    for (earlier, command, files, untouched) in cases {
        assert_eq!(after(earlier, command), (files.into(), untouched.into()), "{earlier}; {command}");
    }
    scratch.run("cmp w/s/t.bai w/o.bam.bai; test -L w/o.bam.bai");
    scratch.refuses("rm w/o.bam; bwtsw-gpu mem ref.fa 1.fq --sort -o w/o.bam", &["o.bam.bai", "another file"]);
    scratch.refuses("cp 1.fq x.bai; bwtsw-gpu mem ref.fa x.bai -o x.bam", &["x.bai is an input"]);
    let samples = "bwtsw-gpu build-set 1.fq --ssa -o s.fmd; bwtsw-gpu build-set 2.fq -o s.fmd; echo s.fmd*";
    assert_eq!(scratch.text(samples), "s.fmd\n");
}

#[test]
#[ignore = "needs setpriv"]
fn in_a_read_only_folder_an_index_is_renewed_or_the_run_is_refused() {
    let scratch = prepared();
    scratch.run("mkdir w; bwtsw-gpu mem ref.fa 1.fq 2.fq --sort -o w/o.bam; cp w/o.bam w/bare.bam");
    let mem = format!("{} ./bwtsw-gpu mem ref.fa 1.fq", scratch.unprivileged());
    scratch.run("chmod 555 w");
    let before = snapshot(&scratch.path("w"));
    scratch.refuses(&format!("{mem} -o w/o.bam"), &["o.bam.bai", "cannot be removed"]);
    scratch.refuses(&format!("{mem} --sort -o w/bare.bam"), &["bare.bam.bai", "writable"]);
    assert!(snapshot(&scratch.path("w")) == before);
    scratch.run(&format!("{mem} --sort -o w/o.bam; chmod 777 w; cp w/o.bam* .; {mem} --sort -o w/o.bam"));
    scratch.run("cmp o.bam w/o.bam; cmp o.bam.bai w/o.bam.bai");
}
