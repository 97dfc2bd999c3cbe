//! The library's `build` and `Aligner`, against the commands.

use bwtsw_gpu::testing::*;
use bwtsw_gpu::{Aligner, Dna, Error, Read, Resources, Sorter, build};

use crate::common::on_both_devices;

fn on(device: &str) -> Resources {
    let mut resources = Resources::default();
    resources.device = device.parse().unwrap();
    resources
}

fn an_aligner_gives_the_commands_records_in_every_run(device: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name).display().to_string();
    // Two aligners share the card.
    let resources = || {
        let mut resources = on(device);
        resources.gpu_memory = Some(1280 << 20);
        resources
    };
    let mut random = Random(24);
    let codes = repeat_rich(&mut random, 20_000);
    std::fs::write(path("text"), format!(">text\n{}\n", letters(&codes))).unwrap();
    assert!(!build([path("text")], ["--format", "bwa"], resources()).unwrap().was_up_to_date);
    let pair = |number| {
        let fragment = &codes[random.below(19_000)..][..200 + random.below(30)];
        let mates = [fragment, &reverse_complement(fragment)];
        (format!("p{number}"), mates.map(|mate| letters(&mutate(&mut random, &mate[..60], 20, Changes::WithIndels))))
    };
    let pairs: Vec<_> = (0..60).map(pair).collect();
    let record = |(name, mates): &(String, [String; 2])| format!(">{name}\n{}\n>{name}\n{}\n", mates[0], mates[1]);
    std::fs::write(path("reads"), pairs.iter().map(record).collect::<String>()).unwrap();
    let reads: Vec<_> =
        pairs.iter().map(|(name, mates)| mates.each_ref().map(|bases| Read::new(name, bases))).collect();

    // `mem` sorts the BWT that a classic index lacks.
    build([path("text")], ["-p", &path("classic")], resources()).unwrap();
    let mem = Aligner::mem(path("classic"), ["-k", "15"], resources()).unwrap();
    let aln = Aligner::aln(path("text"), ["-n", "2"], resources()).unwrap();
    for (line, records) in [
        ("mem -k 15", mem.align(reads.as_flattened())),
        ("mem -k 15 -p", mem.align_pairs(&reads)),
        ("map -n 2", aln.align(reads.as_flattened())),
        ("map -n 2 --interleaved", aln.align_pairs(&reads)),
    ] {
        let records: Vec<_> = records.unwrap().map(Result::unwrap).collect();
        Runner::new("cpu").run(&format!("{line} {} {} -f {}", path("text"), path("reads"), path("out"))).unwrap();
        let expected = std::fs::read_to_string(path("out")).unwrap();
        assert_eq!(records, expected.lines().filter(|line| !line.starts_with('@')).collect::<Vec<_>>(), "{line}");
    }
}

on_both_devices!(an_aligner_gives_the_commands_records_in_every_run);

#[test]
fn a_stopped_job_is_an_error_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let resources = on("cpu");
    resources.stop.request();
    let is_stopped = |error: Error| error.to_string().contains("stopped") && error.io_kind().is_none();
    let flags = ["-p".into(), folder.path().join("index")];
    assert!(build(["data/bee_viruses.fa"], flags, resources.clone()).is_err_and(is_stopped));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    assert!(Sorter::new(resources).suffix_array(&Dna::from_ascii(b"GATTACA").unwrap()).is_err_and(is_stopped));
}
