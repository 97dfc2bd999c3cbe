//! References as people have them, and damaged ones.

use crate::common::*;

const FILES: &str = "bwt sa pac ann amb";

#[test]
#[ignore = "needs bgzip, zstd"]
fn ordinary_variations_give_the_clean_files_index() {
    let scratch = Scratch::indexed("cpu");
    let variations = [
        r"sed 's/$/\r/' ref.fa",
        r"sed G ref.fa",
        r"head -c -1 ref.fa",
        r#"awk '/^>/ { printf "%s%s\n", (NR > 1 ? "\n" : ""), $0; next } { printf "%s", $0 }' ref.fa"#,
        r"sed '/^>/!s/A/A\n/3' ref.fa",
        r"sed '/^>/!s/.\{10\}/& /g; /^>/!s/^/\t/' ref.fa",
        r"printf '\357\273\277'; cat ref.fa",
        r"printf 'downloaded on Monday\n\n'; cat ref.fa",
        r"gzip <ref.fa",
        r"gzip <ref.fa; head -c 512 /dev/zero",
        r"gzip <ref.fa; printf '\0\0\0\1 an index'",
        r"head -c 1000 ref.fa | gzip; tail -c +1001 ref.fa | gzip",
        r"printf '\357\273\277' | cat - ref.fa | gzip",
        "bgzip <ref.fa",
        "bgzip <ref.fa; echo a trailer",
        "head -c 99 ref.fa | bgzip; tail -c +100 ref.fa | gzip",
        "cat ref.fa | zstd --long=31",
    ];
    for variation in variations {
        let compare = format!("for file in {FILES}; do cmp 'out é'.$file ref.fa.$file; done; rm out*");
        scratch
            .run(&format!("({variation}) >'a référence.txt'; bwtsw-gpu index -p 'out é' 'a référence.txt'; {compare}"));
        scratch.run(&format!("({variation}) | bwtsw-gpu index -p 'out é' -; {compare}"));
    }
    scratch.refuses("bwtsw-gpu index <(cat ref.fa)", &["pipe", "-p PREFIX"]);
}

#[test]
#[ignore = "needs bwa"]
fn oddities_give_bwas_bytes_and_a_warning() {
    let scratch = Scratch::new("cpu");
    let cases = [
        (">a\nacgtRYKMnnNNxX-*.ACGT\n>b c\td\nNNAC\n>e \nA\n", ""),
        (">a\nACGUACGuAC\n", "U is indexed as an ambiguous base"),
        (">a\n>b\nACGTN\n>c\n", "\"a\" (and 1 more) is empty"),
        (">a;b\nACGT\n>c,d\nACGT\n", "XA tags"),
        (">  a b\nACGT\n>\tc\nAC\n", ""),
        ("a title\n>a\nACGT\n", "above the first '>'"),
    ];
    for (fasta, warning) in cases {
        scratch.write("odd.fa", fasta);
        let Outcome { code, log, .. } = scratch.attempt("bwtsw-gpu index --quiet odd.fa");
        assert!(
            code == Some(0) && log.contains(warning) && log.lines().count() == usize::from(!warning.is_empty()),
            "{fasta}{log}"
        );
        scratch.run(&format!("bwa index -p bwa odd.fa; for file in {FILES}; do cmp bwa.$file odd.fa.$file; done"));
    }
}

#[test]
#[ignore = "needs bgzip, zstd"]
fn damage_is_refused_by_name_and_the_old_index_stays() {
    let scratch = Scratch::indexed("cpu");
    let before = scratch.text("sha256sum ref.fa*");
    let cases: Vec<(&str, &[&str])> = vec![
        ("true", &["empty"]),
        ("echo ACGTACGT", &["no line starts with '>'"]),
        ("echo '>a'", &["no bases"]),
        ("iconv -t UTF-16 ref.fa", &["UTF-16"]),
        ("iconv -t UTF-16LE ref.fa", &["UTF-16"]),
        (r"tr '\n' '\r' <ref.fa", &["line 1", "carriage return"]),
        ("printf BZh91AY", &["bzip2"]),
        (r"printf '\3757zXZ\0'", &["xz"]),
        ("gzip <ref.fa | gzip", &["twice"]),
        ("echo 'LOCUS       NC_004830'", &["GenBank"]),
        (r"printf '>p\nMEEPQSDPSVEPPLSQETFSDLWKLLPEN\n'", &["protein"]),
        ("cat 1.fq.gz", &["FASTQ"]),
        (r"printf '>a\nACGT\nACGT>b\nACGT\n'", &["line 3", "'>' inside"]),
        (r"printf '>a\n1 ACGT\n'", &["line 2", "'1'"]),
        (r"printf '>a\nAC\0\0GT\n'", &["line 2", r"\x00"]),
        (r"printf '>a x\nACGT\n>b\nAC\n>a y\nACGT\n'", &["line 5", "\"a\"", "line 1"]),
        (r"printf '>a\nACGT\n> \nACGT\n'", &["line 3", "no name"]),
        (r"printf '>a\001\nACGT\n'", &["line 1", "control character"]),
        (r"printf '>%02000d\nACGT\n' 1", &["line 1", "1023"]),
        ("gzip <ref.fa | head -c -5", &["truncated"]),
        (r"gzip <ref.fa; printf '\37'", &["truncated"]),
        ("gzip <ref.fa | head -c -8; printf 12345678", &["damaged"]),
        ("bgzip <ref.fa | head -c -28", &["no end marker", "zcat"]),
        ("head -c 2000 <(zstd <ref.fa)", &["truncated"]),
    ];
    for (damage, words) in cases {
        scratch.refuses(
            &format!("({damage}) >bad.fa || true; bwtsw-gpu index -p ref.fa bad.fa"),
            &[words, &["bad.fa"]].concat(),
        );
        assert_eq!(scratch.text("sha256sum ref.fa*"), before, "{damage}");
    }
}

/// The input never ends, so only a refusal at the limit passes. The budget makes the bases be counted only.
#[test]
fn endless_input_is_refused_at_the_limits() {
    let scratch = Scratch::new("cpu");
    let endless = |input: &str, words| {
        scratch.refuses(
            &format!("ulimit -d 1500000; bwtsw-gpu build -t 2 --host-memory 1MiB -p out - < <({input})"),
            words,
        )
    };
    endless("cat /dev/zero", &["no line starts with '>'"]);
    endless("printf '>'; tr '\\0' a </dev/zero", &["1 MiB"]);
    let bases = format!("yes {}", random_bases(1, 4000));
    endless(&format!("echo '>long'; {bases}"), &["\"long\"", "2^31"]);
    endless(
        &format!("for name in a b c; do echo \">$name\"; head -n 400000 <({bases}); done"),
        &["4294967295", "--format bwa"],
    );
}

#[test]
fn one_format_replaces_the_other_only_by_force() {
    let scratch = Scratch::new("cpu");
    let built = scratch.attempt("bwtsw-gpu build ref.fa");
    assert!(
        built.log.contains("classic index") && built.log.contains("bwa 0.6 and later need --format bwa"),
        "{}",
        built.log
    );
    scratch.refuses("bwtsw-gpu index ref.fa", &["classic", "--force"]);
    scratch.refuses("bwtsw-gpu build --format bwa,classic -p other ref.fa", &["two prefixes"]);
    let files = scratch.text("bwtsw-gpu index --force ref.fa; bwtsw-gpu verify ref.fa; echo ref.fa.*");
    assert_eq!(files, "ref.fa.amb ref.fa.ann ref.fa.bwt ref.fa.bwtsw ref.fa.pac ref.fa.sa\n");
    scratch.refuses("bwtsw-gpu build ref.fa", &["holds a bwa index"]);
}
