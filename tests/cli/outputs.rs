//! No output destroys a file, and none is lost in silence: for every command and every output flag.

use std::os::unix::fs::PermissionsExt;

use crate::commands::*;

#[test]
fn an_input_under_any_name_is_refused_as_an_output() {
    let scratch = prepared();
    let state = "cat *.fq *.sai *.part ref.fa* | cksum";
    let before = scratch.text(state);
    for (usage, line) in with_each_output() {
        for (number, input) in usage.inputs.iter().enumerate() {
            let spellings = [
                format!("ln -f {input} hard; {line} hard"),
                format!("ln -sf {input} soft; {line} ./soft"),
                format!("{line} /dev/fd/7 7>>{input}"),
                format!("rm -f out*; ln {input} out.partial; {line} out"),
            ];
            for script in &spellings[..if number == 0 { 4 } else { 1 }] {
                scratch.refuses(script, &["both an input and the output", input]);
            }
        }
    }
    scratch.refuses("bwtsw-gpu map ref.fa - -f 1.fq <1.fq", &["standard input"]);
    scratch.refuses("bwtsw-gpu aln ref.fa 1.fq >>1.fq", &["standard output"]);
    scratch.refuses("cp ref.fa g.pac; bwtsw-gpu index -p g g.pac", &["g.pac", "both an input"]);
    assert_eq!(scratch.text(state), before);
}

#[test]
fn one_file_is_refused_as_two_outputs() {
    let scratch = prepared();
    for (_, line) in with_each_output().filter(|(_, line)| !line.ends_with("--report")) {
        scratch.refuses(&format!("{line} out --report ./out"), &["two outputs"]);
    }
    scratch.refuses("bwtsw-gpu index -p new ref.fa --report new.sa", &["two outputs"]);
    scratch.refuses("bwtsw-gpu map ref.fa 1.fq --report -", &["two outputs"]);
    scratch.run("bwtsw-gpu map ref.fa 1.fq -f /dev/null --report /dev/null");
}

#[test]
fn a_descriptor_is_appended_to_and_a_replaced_file_keeps_its_mode_and_its_symbolic_links() {
    let scratch = prepared();
    for (_, line) in with_each_output() {
        scratch.run(&format!("rm -f out* other; echo earlier | tee log out >/dev/null; chmod 600 out; {line} out; {line} /dev/stderr 2>>log"));
        assert_eq!(scratch.path("out").metadata().unwrap().permissions().mode() & 0o777, 0o600, "{line}");
        assert!(scratch.read("log").strip_prefix(b"earlier\n").is_some_and(|rest| !rest.is_empty()), "{line}");
        scratch.run(&format!("echo earlier >out; ln out other; {line} out"));
        assert!(scratch.read("out") != b"earlier\n" && scratch.read("other") == b"earlier\n", "{line}");
        scratch.run(&format!("rm out other; ln -s other out; {line} out; test -L out; test -s other"));
    }
    let files = "mkdir store; for file in new.*; do mv $file store; ln -s store/$file; done; chmod 640 store/*";
    scratch
        .run(&format!("{files}; bwtsw-gpu index --force -p new ref.fa; bwtsw-gpu verify store/new; test -L new.bwt"));
    assert_eq!(scratch.text("stat -c %a store/new.{bwt,sa} | uniq"), "640\n");
}

#[test]
#[ignore = "needs setpriv"]
fn write_protection_is_obeyed_and_a_read_only_folder_is_no_obstacle() {
    let scratch = prepared();
    let user = scratch.unprivileged();
    scratch
        .run("echo earlier >kept; mkdir fixed; echo >fixed/out; chmod 666 fixed/out; chmod 444 kept; chmod 555 fixed");
    for (_, line) in with_each_output() {
        scratch.refuses(&format!("{user} ./{line} kept"), &["kept", "make it writable"]);
        scratch.run(&format!(": >fixed/out; {user} ./{line} fixed/out; test -s fixed/out"));
    }
    scratch.refuses(
        &format!("chmod 444 new.sa; {user} ./bwtsw-gpu index --force -p new ref.fa"),
        &["new.sa", "make it writable"],
    );
    scratch.run("echo earlier >fixed/out");
    scratch.refuses(&format!("head -c -9 1.fq | {user} ./bwtsw-gpu map ref.fa - -f fixed/out"), &["truncated"]);
    assert_eq!(scratch.text("cat kept fixed/out; chmod 755 fixed"), "earlier\nearlier\n");
}

#[test]
fn an_output_that_is_lost_is_an_error() {
    let scratch = prepared();
    // Now and then bash's `wait` fails for a reader that has just ended.
    let closed_pipe = "exec 7> >(:); wait $! || :";
    for (_, line) in with_each_output() {
        scratch.refuses(&format!("{closed_pipe}; {line} /dev/fd/7"), &["/dev/fd/7", "Broken pipe"]);
        scratch.refuses(&format!("{line} /dev/full"), &["/dev/full", "No space left"]);
    }
    for usage in USAGES.iter().filter(|usage| !usage.streams.is_empty()) {
        let line = format!("{closed_pipe}; bwtsw-gpu --quiet {} {} -", usage.line, usage.streams[0]);
        scratch.run(&format!("{line} >&7"));
        scratch.refuses(&format!("{line} --report lost >&7"), &["standard output was closed"]);
    }
}

#[test]
#[ignore = "needs strace"]
fn a_quota_that_is_met_only_on_flushing_is_an_error() {
    let scratch = prepared();
    for (_, line) in with_each_output() {
        let fail = "strace -f -o /dev/null -P $PWD/out.partial -e inject=fdatasync:error=EDQUOT";
        scratch.refuses(&format!("echo earlier >out; {fail} {line} out"), &["out", "quota"]);
        assert_eq!(scratch.text("cat out*"), "earlier\n", "{line}");
    }
}

#[test]
fn a_name_that_promises_a_format_gets_it_or_is_refused() {
    let scratch = prepared();
    let formats: [(&str, &[u8]); 7] = [
        ("out.cram", b"CRAM"),
        ("out.BAM", b"\x1f\x8b"),
        ("out.sam.gz", b"\x1f\x8b"),
        ("out.sam", b"@HD"),
        ("out.zst", b"\x28\xb5"),
        ("out.fmd", b"RLD"),
        ("out.json", b"{"),
    ];
    for (_, line) in with_each_output() {
        let reference = if line.contains("finish ") { "--reference ref.fa" } else { "" };
        for (name, start) in formats {
            let outcome = scratch.attempt(&format!("rm -f out.*; {line} {name} {reference}"));
            match outcome.code {
                Some(0) => assert!(scratch.read(name).starts_with(start), "{line} {name}"),
                _ => assert!(
                    outcome.log.contains("the name promises") && !scratch.path(name).exists(),
                    "{}",
                    outcome.log
                ),
            }
        }
    }
    assert!(
        scratch.sam("bwtsw-gpu map ref.fa 1.fq -f out.sam.gz; gzip -dc out.sam.gz")
            == scratch.sam("bwtsw-gpu map ref.fa 1.fq")
    );
    scratch.refuses("bwtsw-gpu build-set 1.fq --format plain -o out.fmd", &["promises a .fmd"]);
}

#[test]
fn runs_that_name_one_output_never_wait_for_each_other() {
    let scratch = prepared();
    for (_, line) in with_each_output() {
        scratch.run(&format!("rm -f out*; timeout 20 flock out.partial {line} out; test -s out"));
    }
}
