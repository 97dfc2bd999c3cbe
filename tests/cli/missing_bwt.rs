//! `mem` on an index that has no BWT of both strands.

use crate::common::*;

fn mem_gives_the_records_of_a_bwa_index(device: &'static str) {
    let scratch = Scratch::new(device);
    scratch.run("sed -i '5,7s/[ACGT]/N/g' ref.fa; for m in 1 2; do gzip -dc $m.fq.gz | sed -n 1,2000p >$m.fq; done");
    let expected = scratch.sam("bwtsw-gpu index -p bwa ref.fa; bwtsw-gpu mem -V bwa 1.fq 2.fq");
    for format in ["classic", "bwa-mem2"] {
        let before = scratch.text(&format!("bwtsw-gpu build --format {format} -p {format} ref.fa; cksum {format}*"));
        assert!(scratch.sam(&format!("bwtsw-gpu mem -V {format} 1.fq 2.fq 2>log")) == expected, "{format}");
        assert!(scratch.text("cat log").contains("`bwtsw-gpu index --force` would save"));
        assert_eq!(scratch.text(&format!("cksum {format}*")), before);
        let damage = format!("printf X | dd of={format}.pac bs=1 seek=99 conv=notrunc status=none");
        scratch.refuses(&format!("{damage}; bwtsw-gpu mem {format} 1.fq"), &[&format!("{format}.pac")]);
    }
}

on_both_devices!(mem_gives_the_records_of_a_bwa_index);

#[test]
fn comments_that_a_classic_index_may_have_invented_are_not_printed() {
    let scratch = Scratch::new("cpu");
    scratch.write("two.fa", format!(">a comment\n{}\n>b\n{}\n", random_bases(1, 99), random_bases(2, 99)));
    scratch.refuses("bwtsw-gpu build two.fa; bwtsw-gpu mem -V two.fa two.fa", &["-V could be wrong", "index --force"]);
}

#[test]
fn the_sort_keeps_to_the_budget_that_a_refusal_names() {
    let scratch = Scratch::new("cpu");
    scratch.write("long.fa", format!(">a\n{}\n", random_bases(1, 2_000_000)));
    scratch.run("bwtsw-gpu build long.fa; gzip -dc 1.fq.gz | sed -n 1,40p >1.fq");
    let mem = |mebibytes: u64| {
        scratch.attempt(&format!("bwtsw-gpu mem -t 2 --host-memory {mebibytes}MiB --report report.json long.fa 1.fq"))
    };
    let refusal = mem(1).log;
    assert!(!refusal.contains("sorted in memory"), "{refusal}");
    let named = refusal.split("this needs ").nth(1).and_then(|rest| rest.split("MiB").next()?.parse().ok()).unwrap();
    let Outcome { code, log, .. } = mem(named);
    assert_eq!(code, Some(0), "{log}");
    assert!(scratch.report("report.json")["peak_host_bytes"].as_u64().unwrap() <= named << 20);
}
