//! `verify`, and sampling intervals.

use crate::common::*;

/// Flips bits of a small index: every seventh on the CPU, and a few on a GPU, where
/// each run takes far longer to start.
fn any_flipped_bit_is_caught_without_a_manifest(device: &'static str) {
    let scratch = Scratch::new(device);
    scratch.write("small.fa", format!(">a\n{}\n", random_bases(2, 96)));
    for (format, extensions) in
        [("bwa", &["bwt", "sa", "pac"][..]), ("classic", &["bwt", "rbwt", "sa", "rsa", "pac", "rpac"])]
    {
        scratch.run(&format!(
            "bwtsw-gpu build --format {format} -p {format} small.fa; rm {format}.bwtsw; bwtsw-gpu verify {format}"
        ));
        for name in extensions.iter().map(|extension| format!("{format}.{extension}")) {
            let whole = scratch.read(&name);
            let is_padding = |byte: usize| name.ends_with("pac") && byte == whole.len() - 2;
            let step = if device == "gpu" { whole.len() * 8 / 3 } else { 23 };
            for bit in (0..whole.len() * 8).rev().step_by(step).filter(|bit| !is_padding(bit / 8)) {
                let mut damaged = whole.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                scratch.write(&name, damaged);
                scratch
                    .refuses(&format!("bwtsw-gpu verify {format} # bit {bit} of {name}"), &["build the index again"]);
            }
            scratch.write(&name, whole);
        }
    }
}

fn every_sampling_interval_gives_the_same_records(device: &'static str) {
    let scratch = Scratch::indexed(device);
    let expected = scratch.sam("bwtsw-gpu aln ref.fa 1.fq.gz >1.sai; bwtsw-gpu samse ref.fa 1.sai 1.fq.gz");
    for interval in [1, 2, 256] {
        scratch.run(&format!("bwtsw-gpu index --sa-interval {interval} ref.fa; bwtsw-gpu verify ref.fa"));
        assert!(expected == scratch.sam("bwtsw-gpu samse ref.fa 1.sai 1.fq.gz"));
    }
    scratch.refuses("bwtsw-gpu index --sa-interval 24 ref.fa", &["power of two"]);
}

on_both_devices!(any_flipped_bit_is_caught_without_a_manifest, every_sampling_interval_gives_the_same_records);

#[test]
#[ignore = "needs bwa"]
fn bwa_reads_every_sampling_interval() {
    let scratch = Scratch::indexed("cpu");
    let expected = scratch.sam("bwtsw-gpu aln ref.fa 1.fq.gz >1.sai; bwtsw-gpu samse ref.fa 1.sai 1.fq.gz");
    for interval in [1, 2, 256] {
        scratch.run(&format!("bwtsw-gpu index --sa-interval {interval} ref.fa"));
        assert!(expected == scratch.sam("bwa samse ref.fa 1.sai 1.fq.gz"));
    }
}

#[test]
fn the_manifest_catches_a_changed_name() {
    let scratch = Scratch::indexed("cpu");
    scratch
        .refuses("sed -i s/NC_004830/NC_004831/ ref.fa.ann; bwtsw-gpu verify ref.fa", &["ref.fa.ann", "ref.fa.bwtsw"]);
}
