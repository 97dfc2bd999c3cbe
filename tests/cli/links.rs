//! A link gives the real tool's version, log lines and exit code, or hands the job on and says so.

use crate::common::*;

/// Has each link in links/, and `real`, a stand-in for any real tool that prints its arguments.
fn linked() -> Scratch {
    let scratch = Scratch::indexed("cpu");
    scratch.run(
        r#"bwtsw-gpu links links
        printf '#!/bin/sh\necho real "$@"\n' >real; chmod +x real; gzip -dc 1.fq.gz | sed -n 1,40p >1.fq"#,
    );
    scratch
}

fn variable(name: &str) -> String {
    format!("BWTSW_{}", name.to_uppercase().replace('-', "_"))
}

#[test]
fn links_are_renewed_but_never_take_the_place_of_a_real_tool() {
    let scratch = linked();
    scratch
        .run("ln -sf /moved/bwtsw-gpu links/STAR; $(command -v bwtsw-gpu) links links; test links/STAR -ef links/bwa");
    assert_eq!(scratch.text("ls -A links | wc -l"), scratch.text("find -L links -samefile links/bwa | wc -l"));
    for take in ["cp real tools/STAR", "ln -s ../real tools/STAR"] {
        scratch.refuses(&format!("rm -rf tools; mkdir tools; {take}; bwtsw-gpu links tools"), &["tools/STAR exists"]);
        assert_eq!(scratch.text("ls -A tools; tools/STAR"), "STAR\nreal\n");
    }
}

#[test]
fn what_a_link_does_not_take_is_handed_on_or_refused_with_the_cause() {
    let scratch = linked();
    scratch.run(r"cat ref.fa ref.fa >twice.fa; mkdir g; sed '2s/$/ /' ref.fa >g/blank.fa; echo nonsense >bad.gtf");
    let generate = "--runMode genomeGenerate --genomeSAindexNbases 5 --genomeFastaFiles";
    let cases = [
        ("hisat2-build", "--repeat-ref repeats ref.fa i".into(), "--repeat-ref"),
        ("bowtie-build", "--ntoa ref.fa i".into(), "--ntoa"),
        ("bowtie2-build", "-c ACGT i".into(), "-c"),
        ("bowtie2-build", "-o 31 ref.fa i".into(), "31"),
        ("bowtie2-build", "twice.fa i".into(), "was used on line 1"),
        ("bismark_genome_preparation", "--slam .".into(), "--slam"),
        ("bismark_genome_preparation", "g".into(), "blanks"),
        ("STAR", "--genomeDir i --readFilesIn 1.fq".into(), "alignReads"),
        ("STAR", format!("{generate} ref.fa --genomeTransformType Haploid"), "--genomeTransformType"),
        ("STAR", format!("{generate} ref.fa --genomeChrBinNbits 0"), "genomeChrBinNbits"),
        ("STAR", format!("{generate} ref.fa --sjdbGTFfile bad.gtf"), "bad.gtf: line 1"),
        ("STAR", format!("{generate} g/blank.fa"), "blanks"),
        ("bwa", "index twice.fa".into(), "was used on line 1"),
        ("bwa-mem2", "index twice.fa".into(), "was used on line 1"),
        ("bwa", "aln -n 1e-2 ref.fa 1.fq".into(), "1e-2"),
        ("bwa", "aln -k -1 ref.fa 1.fq".into(), "-k is -1"),
        ("bwa", "mem -A 100 ref.fa 1.fq".into(), "-A makes -B"),
        ("bwa", "mem ref.fa 1.fq '<touch ran'".into(), "<(COMMAND)"),
    ];
    for (name, arguments, cause) in cases {
        let variable = variable(name);
        let Outcome { output, log, .. } = scratch.attempt(&format!("{variable}=real links/{name} {arguments}"));
        assert_eq!(String::from_utf8(output).unwrap(), format!("real {}\n", arguments.replace('\'', "")), "{log}");
        assert!(log.contains("handing the job on") && log.contains(cause), "{arguments}: {log}");
        let alone = format!("PATH=links links/{name} {arguments}");
        scratch.refuses(&alone, &[cause]);
        assert_eq!(scratch.attempt(&alone).code, Some(1), "{alone}");
    }
    scratch.refuses("bwtsw-gpu mem ref.fa ' <touch ran'", &["<(COMMAND)"]);
    assert_eq!(scratch.text("ls -d ran i.* GenomeDir *.partial g/Bis* 2>/dev/null || true"), "");
}

#[test]
fn damaged_input_and_input_from_a_pipe_are_not_handed_on() {
    let scratch = linked();
    scratch.refuses("gzip <ref.fa | head -c -9 >cut.gz; BWTSW_BWA=real links/bwa index cut.gz", &["truncated"]);
    scratch.refuses("BWTSW_BWA=real links/bwa index -p i <(cat ref.fa ref.fa)", &["was used on line 1"]);
}

#[test]
fn an_option_may_stand_between_any_two_names() {
    let scratch = linked();
    scratch.run("csplit -s ref.fa '/>/' '{1}'");
    for name in ["bowtie2-build", "bowtie-build", "hisat2-build"] {
        scratch.run(&format!(
            "export PATH=links:$PATH {}=none; {name} -o 3 xx01,xx02 a; {name} xx01 -q xx02 -o 3 b --threads 1; cmp <(cat a.[1-4].*) <(cat b.[1-4].*)",
            variable(name)
        ));
    }
    scratch.refuses("links/bowtie2-build ref.fa", &["then the prefix"]);
}

#[test]
fn version_probes_give_what_pipelines_scrape() {
    let scratch = linked();
    let numbers = r"grep -oE '[0-9]+(\.[0-9]+)+'";
    let probes = [
        (format!("bwa-mem2 version 2>&1 | {numbers}"), "2.2.1"),
        ("STAR --version 2>&1 | sed s/STAR_//".into(), "2.7.10b"),
        (r"STAR --help | sed -n 's/^versionGenome *//p'".into(), "2.7.4a"),
        (format!("bowtie2-build --version | {numbers}"), "2.5.0"),
        ("bowtie-build --version | sed -n 's/.*version //p'".into(), "1.3.1"),
        ("hisat2-build --version | sed -n 's/.*version //p'".into(), "2.2.1"),
        ("bismark_genome_preparation --version | sed -n 's/.*Preparation Version: v//p'".into(), "0.24.2"),
    ];
    for (probe, version) in probes {
        let answer = scratch.text(&format!("export BWTSW_BWA_MEM2=none BWTSW_STAR=none; links/{probe}"));
        assert_eq!(answer.trim(), version, "{probe}");
    }
    // The real one aligns, so the version is its own.
    assert_eq!(scratch.text("BWTSW_BWA_MEM2=real links/bwa-mem2 version 2>&1"), "real version\n");
}

#[test]
fn the_star_link_builds_only_what_the_real_star_can_read() {
    let scratch = linked();
    for (version, is_handed_on) in [("STAR_2.6.1d", true), ("2.7.3a", true), ("2.7.4a", false), ("2.7.11b", false)] {
        scratch.write("real", format!("#!/bin/sh\n[ $1 = --version ] && echo {version} || echo real\n"));
        let output = scratch.text(
            "BWTSW_STAR=real links/STAR --runMode genomeGenerate --genomeFastaFiles ref.fa --genomeSAindexNbases 5",
        );
        assert_eq!(output, if is_handed_on { "real\n" } else { "..... finished successfully\n" }, "{version}");
        assert_eq!(scratch.path("GenomeDir/Log.out").exists(), !is_handed_on, "{version}");
    }
}

#[test]
fn the_bwa_link_logs_the_lines_that_pipelines_test() {
    let scratch = linked();
    let log = |command: &str| scratch.attempt(&format!("{command} ref.fa 1.fq")).log;
    assert!(log("links/bwa mem").starts_with("[M::bwa_idx_load_from_disk] read 0 ALT contigs\n"));
    scratch.run(r"{ echo @SQ; echo absent; sed -n '2s/^0 \([^ ]*\).*/\1\t0\n\1/p' ref.fa.ann; } >ref.fa.alt");
    for command in ["links/bwa mem -v 3", "links/bwa mem -j", "bwtsw-gpu mem"] {
        assert!(log(command).contains("] read 1 ALT contigs\n"), "{command}");
    }
    let quiet = log("links/bwa mem -v 1");
    assert!(
        !quiet.contains("ALT") && quiet.contains("[main] CMD: links/bwa mem -v 1 ref.fa 1.fq\n[main] Real time: "),
        "{quiet}"
    );
}
