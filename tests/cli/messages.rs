//! Messages that lead to the cause.

use crate::commands::*;
use crate::common::*;

#[test]
fn mates_with_other_suffixes_are_told_from_mates_out_of_step() {
    let scratch = prepared();
    for (first, second) in [(".1", ".2"), ("_1", "_2"), ("/1", "/3")] {
        let rename = format!(
            r"sed '1~4s|[/ ].*||; 1~4s|$|{first}|' 1.fq >a.fq; sed '1~4s|[/ ].*||; 1~4s|$|{second}|' 2.fq >b.fq"
        );
        scratch.refuses(&format!("{rename}; bwtsw-gpu map ref.fa a.fq b.fq"), &["pair 1", "suffixes"]);
    }
}

#[test]
fn other_kinds_of_input_are_called_by_their_names() {
    let scratch = prepared();
    scratch.refuses(r"printf '@a\nACGT\n+\nhh;h\n' | bwtsw-gpu aln -I ref.fa -", &["Solexa", "convert"]);
    scratch.refuses(r"printf '@a\nT0.312\n+\nIIIII\n' | bwtsw-gpu aln ref.fa -", &["colour-space"]);
    scratch.refuses(r"printf '\x43\x27\x41\x1a\0\0\0\0' >genome; bwtsw-gpu index genome", &[".2bit"]);
    scratch.refuses("tar czf genome ref.fa; bwtsw-gpu index genome", &["tar archive"]);
}

#[test]
fn every_number_is_read_as_bwa_reads_it_and_a_negative_one_is_named() {
    let scratch = prepared();
    for usages in USAGES.chunk_by(|one, next| one.name() == next.name()).filter(|usages| usages[0].loads_index()) {
        // The second line of `map` has pairs.
        let usage = &usages[usages.len() / 2];
        let help = scratch.text(&format!("bwtsw-gpu {} --help", usage.name()));
        for flag in
            help.lines().filter(|line| line.contains(" <INT>")).filter_map(|line| line.trim().split([' ', ',']).next())
        {
            let run = |value| scratch.attempt(&format!("bwtsw-gpu {} {flag} {value} | sed /^@PG/d", usage.line));
            let [whole, decimal, negative] = ["2", "2.04", "-3"].map(run);
            assert!(whole.code == decimal.code && whole.output == decimal.output, "{} {flag}", usage.line);
            assert!(
                negative.code == Some(0) || (negative.log.contains("-3") && !negative.log.contains("unexpected")),
                "{}",
                negative.log
            );
        }
    }
    scratch.refuses("bwtsw-gpu aln -k -1 ref.fa 1.fq", &["-k is -1"]);
}

#[test]
fn usage_has_the_name_that_was_called_and_the_flag_that_was_meant() {
    let scratch = prepared();
    scratch.run("ln -s $(command -v bwtsw-gpu) bwa");
    for called in ["bwtsw-gpu aln", "bwtsw-gpu align", "bwtsw-align", "bwa aln", "bwa sampe"] {
        scratch.refuses(&format!("PATH=.:$PATH {called}"), &[&format!("Usage: {called} ")]);
    }
    for command in
        ["aln ref.fa 1.fq", "samse ref.fa 1.sai 1.fq", "sampe ref.fa 1.sai 2.sai 1.fq 2.fq", "map ref.fa 1.fq"]
    {
        scratch.refuses(&format!("bwtsw-gpu {command} -o out"), &["-f names the output"]);
        if !command.starts_with("aln") {
            scratch.refuses(&format!(r"bwtsw-gpu {command} -R '@RG\tID:a'"), &["-r gives the read group"]);
        }
    }
    let version = scratch.text("echo $(./bwa 2>&1) | sed 's/^.*Version: //; s/Contact:.*$//'");
    assert!(version.starts_with("0.7.19") && version.split_whitespace().count() == 1, "{version}");
}

#[test]
#[ignore = "needs script"]
fn binary_output_is_not_sent_to_a_terminal() {
    let scratch = prepared();
    for usage in USAGES
        .iter()
        .filter(|usage| !usage.streams.is_empty())
        .map(|usage| usage.line)
        .chain(["build-set 1.fq --format fmd -o -"])
    {
        let outcome = scratch.attempt(&format!("script -qec 'bwtsw-gpu --quiet {usage}' /dev/null </dev/null"));
        assert!(!outcome.output.contains(&0), "{usage}");
        assert!(outcome.code == Some(0) || String::from_utf8_lossy(&outcome.output).contains("a terminal cannot show"));
    }
}

#[test]
fn the_log_is_short_and_a_fall_back_to_the_cpu_is_a_warning() {
    let scratch = prepared();
    for usage in USAGES {
        assert!(
            scratch.attempt(&format!("bwtsw-gpu {}", usage.line)).log.lines().count()
                <= 7 + usage.line.matches(',').count() * 2,
            "{}",
            usage.line
        );
    }
    let log =
        scratch.attempt("CUDA_VISIBLE_DEVICES= bwtsw-gpu --quiet --device auto --gpu-memory 1G aln ref.fa 1.fq").log;
    assert!(log.contains("warning: running on CPU"), "{log}");
}

#[test]
fn a_long_search_soon_tells_the_time_that_is_left() {
    let scratch = Scratch::new("cpu");
    scratch.write("ref.fa", format!(">a\n{}\n", random_bases(1, 300_000)));
    scratch.write(
        "hard.fa",
        (0..200_000).map(|number| format!(">r\n{}\n", random_bases(number + 2, 20))).collect::<String>(),
    );
    let search = "bwtsw-gpu aln -t 1 -n 4 -k 4 -N ref.fa hard.fa -f /dev/null";
    let line =
        scratch.text(&format!("bwtsw-gpu index ref.fa; mkfifo log; {search} 2>log & grep -m 1 left log; kill $!"));
    assert!(line.contains("reads done (") && line.contains("%), about"), "{line}");
}
