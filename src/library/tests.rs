//! The public interface against libsais and against a scan of the text.

use super::*;
use crate::cli::run_on;
use crate::machine::{Machine, Resources};
use crate::support::figures::Fact;
use crate::testing::*;

fn texts_sort_as_libsais_sorts_them(device: &Device) {
    let sorter = Sorter { machine: machine(device) };
    let mut random = Random(21);
    let mut texts = hard_texts(&mut random, 100_000);
    texts.push(repeat_rich(&mut random, 300_000));
    for codes in texts {
        let text = letters(&codes).into_bytes();
        let expected = libsais::SuffixArrayConstruction::for_text(&text)
            .in_owned_buffer32()
            .single_threaded()
            .run()
            .unwrap()
            .into_vec();
        let dna = Dna::from_ascii(&text).unwrap();
        assert!(sorter.suffix_array(&dna).unwrap().into_iter().eq(expected.iter().map(|&position| position as u64)));
        let bwt = sorter.bwt(&dna).unwrap();
        let rows = [text.len() as i32].into_iter().chain(expected);
        assert_eq!(Some(bwt.primary as usize), rows.clone().position(|position| position == 0));
        assert!(
            bwt.symbols
                .to_ascii()
                .into_iter()
                .eq(rows.filter(|&position| position > 0).map(|position| text[position as usize - 1]))
        );
    }
}

fn empty_input_sorts_to_nothing(device: &Device) {
    let sorter = Sorter { machine: machine(device) };
    let empty = Dna::from_ascii(b"").unwrap();
    assert!(sorter.suffix_array(&empty).unwrap().is_empty() && sorter.bwt(&empty).unwrap().symbols.is_empty());
    assert_eq!(sorter.set_bwt(&[""; 0]).unwrap(), b"");
    assert_eq!(sorter.set_bwt(&["", "x\0"]).unwrap(), b"$NN$");
}

on_both_devices!(texts_sort_as_libsais_sorts_them, empty_input_sorts_to_nothing);

#[test]
fn a_sinks_error_stops_the_sort_and_comes_back() {
    let sorter = Sorter { machine: machine(&Device::Cpu) };
    let text = Dna::from_ascii(b"ACGT").unwrap();
    let stopped: Result<(), Box<dyn std::error::Error>> = sorter.sort_blockwise(&text, |_| Err("enough".into()));
    assert_eq!(stopped.unwrap_err().to_string(), "enough");
    assert!(Dna::from_ascii(b"ACNT").is_err_and(|error| error.to_string().contains("offset 2")));
}

#[test]
fn an_index_counts_and_locates_what_a_scan_finds() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = Random(22);
    let codes = repeat_rich(&mut random, 600);
    let prefix = folder.path().join("text");
    std::fs::write(&prefix, format!(">a\n{}\n>b\n{}\n", letters(&codes[..250]), letters(&codes[250..]))).unwrap();
    let both_strands = [codes.clone(), reverse_complement(&codes)].concat();
    for format in ["classic", "bwa"] {
        run_on(&machine(&Device::Cpu), &format!("build --force --format {format} {}", prefix.display())).unwrap();
        let index = Index::open(&prefix).unwrap();
        for start in 0..1180 {
            let pattern = &both_strands[start..][..1 + random.below(20)];
            let mut expected = Vec::new();
            for (at, window) in (0..).zip(codes.windows(pattern.len())) {
                let contig = usize::from(at >= 250);
                let position = at - 250 * u64::from(at >= 250);
                let artefact = at < 250 && at + window.len() as u64 > 250;
                let strands = [(false, window == pattern), (true, window == reverse_complement(pattern))]
                    .into_iter()
                    .filter(|strand| strand.1);
                expected.extend(strands.map(|(reverse, _)| Occurrence { contig, position, reverse, artefact }));
            }
            assert_eq!(index.locate(letters(pattern).as_bytes()).unwrap(), expected);
            assert_eq!(index.count(letters(pattern).as_bytes()), expected.len() as u64);
        }
        assert_eq!((index.count(b""), index.count(b"AN")), (0, 0));
    }
}

/// It takes nearly all of the card's memory, so scripts/gpu-tests runs it alone.
#[test]
#[ignore = "needs a GPU"]
fn alone_on_a_crowded_card_a_job_shrinks_moves_to_the_cpu_or_says_what_it_needs() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name).display().to_string();
    let codes = repeat_rich(&mut Random(23), 3_000_000);
    std::fs::write(path("text"), format!(">text\n{}\n", letters(&codes))).unwrap();
    let run = |device| {
        let machine = Machine::new(Resources { device, ..Resources::default() }, silent());
        run_on(&machine, &format!("index --force {}", path("text")))?;
        run_on(&machine, &format!("align {} data/reads_1.fq.gz -f {}", path("text"), path("hits")))?;
        anyhow::Ok((
            ["text.bwt", "text.sa", "hits"].map(|name| std::fs::read(path(name)).unwrap()),
            machine.monitor.figures().facts,
        ))
    };
    let (expected, roomy) = run(Device::Cpu).unwrap();
    let crowd = crowd_gpu(200 << 20);
    let (files, crowded) = run(Device::Gpu).unwrap();
    assert!(files == expected);
    assert!(crowded[&Fact::BlockCapacity].as_u64() < roomy[&Fact::BlockCapacity].as_u64());
    // Worker threads may still be letting go of the last run's memory.
    std::thread::sleep(std::time::Duration::from_millis(300));
    let _crowds = (crowd, crowd_gpu(0));
    let (files, full) = run(Device::Auto).unwrap();
    assert!(files == expected && full[&Fact::Device] == "CPU");
    assert!(run(Device::Gpu).is_err_and(|error| error.to_string().contains("of GPU memory")));
}
