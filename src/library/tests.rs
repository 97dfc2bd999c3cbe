//! The public interface against libsais and against a scan of the text.

use super::*;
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

fn bytes_sort_as_libsais_sorts_them(device: &Device) {
    let sorter = Sorter { machine: machine(device) };
    let source = [include_bytes!("tests.rs").as_slice(), include_bytes!("text.rs"), &[0; 5000], &[255; 300]].concat();
    let mut texts = hard_texts(&mut Random(25), 6000);
    texts.extend([source.repeat(2), (0..=255).rev().collect(), vec![0]]);
    for text in texts {
        let sorted = libsais::SuffixArrayConstruction::for_text(&text).in_owned_buffer32().single_threaded().run();
        let permuted = sorted.unwrap().plcp_construction().single_threaded().run().unwrap();
        let (suffixes, lengths, ..) = permuted.lcp_construction().single_threaded().run().unwrap().into_parts();
        let [suffixes, lengths] =
            [suffixes, lengths].map(|array| Vec::from_iter(array.into_iter().map(|own| own as u64)));
        assert!(sorter.suffix_array(&text).unwrap() == suffixes);
        assert!(sorter.lcp_array(&text, &suffixes).unwrap() == lengths);
        let bwt = sorter.bwt(&text).unwrap();
        let rows = [text.len() as u64].into_iter().chain(suffixes);
        assert_eq!(Some(bwt.primary as usize), rows.clone().position(|position| position == 0));
        assert!(bwt.symbols.into_iter().eq(rows.filter(|&start| start > 0).map(|start| text[start as usize - 1])));
    }
    assert!(sorter.suffix_array("").unwrap().is_empty() && sorter.bwt("").unwrap().symbols.is_empty());
    assert_eq!(sorter.lcp_array(&Dna::from_ascii(b"aA").unwrap(), &[1, 0]).unwrap(), [0, 1]);
}

fn only_the_suffix_array_has_an_lcp_array(device: &Device) {
    let sorter = Sorter { machine: machine(device) };
    let mut random = Random(26);
    for length in (0..150).map(|case| case % 50) {
        let text: Vec<u8> = (0..length).map(|_| random.pick(&[0, 0, 0, 7, 255])).collect();
        let mut suffixes: Vec<u64> = (0..length as u64).collect();
        suffixes.sort_by_key(|&start| &text[start as usize..]);
        let suffix = |start: &u64| &text[*start as usize..];
        let shared = |(left, right)| suffix(left).iter().zip(suffix(right)).take_while(|pair| pair.0 == pair.1).count();
        let naive = [length as u64].iter().chain(&suffixes).zip(&suffixes).map(shared).collect::<Vec<_>>();
        assert!(sorter.lcp_array(&text, &suffixes).unwrap().into_iter().map(|length| length as usize).eq(naive));

        let row = random.below(length.max(1));
        match random.below(4) {
            _ if length < 2 => suffixes.push(0),
            0 => suffixes.swap(row, (row + 1) % length),
            1 => suffixes[row] = suffixes[(row + 1 + random.below(length - 1)) % length],
            2 => suffixes[row] += 1 << 32,
            _ => suffixes[row] = random.pick(&[length as u64, u64::MAX]),
        }
        assert!(sorter.lcp_array(&text, &suffixes).is_err_and(|error| error.to_string().contains("sort this text")));
    }
}

fn a_set_of_bytes_sorts_naively(device: &Device) {
    let sorter = Sorter { machine: machine(device) };
    let strings = [&b"\0\xff\0"[..], b"", &Vec::from_iter(0..=255), b"\0", b"\0\xff\0"];
    let suffixes_of = |string: usize| (0..=strings[string].len()).map(move |offset| (string, offset));
    let mut expected: Vec<_> = (0..strings.len()).flat_map(suffixes_of).collect();
    expected.sort_by_key(|&(string, offset)| &strings[string][offset..]);
    let suffixes = sorter.byte_set_suffix_array(&strings).unwrap();
    assert!(suffixes.iter().map(|own| (own.string as usize, own.offset as usize)).eq(expected.iter().copied()));
    let preceding = |&(string, offset): &(usize, usize)| strings[string][..offset].last().copied();
    assert!(sorter.byte_set_bwt(&strings).unwrap().into_iter().eq(expected.iter().map(preceding)));
    assert_eq!(sorter.byte_set_bwt(&[""; 0]).unwrap(), []);
}

on_both_devices!(
    texts_sort_as_libsais_sorts_them,
    empty_input_sorts_to_nothing,
    bytes_sort_as_libsais_sorts_them,
    only_the_suffix_array_has_an_lcp_array,
    a_set_of_bytes_sorts_naively
);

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
    let mut text = letters(&codes);
    text.replace_range(400..420, &"N".repeat(20));
    std::fs::write(&prefix, format!(">a\n{}\n>b\n{}\n", &text[..250], &text[250..])).unwrap();
    let both_strands = [codes.clone(), reverse_complement(&codes)].concat();
    for format in ["classic", "bwa"] {
        run_on_cpu(&format!("build --force --format {format} {}", prefix.display()));
        let index = Index::open(&prefix).unwrap();
        for start in 0..1180 {
            let pattern = &both_strands[start..][..1 + random.below(20)];
            let mut expected = Vec::new();
            for (at, window) in (0..).zip(codes.windows(pattern.len())) {
                let contig = usize::from(at >= 250);
                let position = at - 250 * u64::from(at >= 250);
                let end = at + window.len() as u64;
                if (at < 250 && end > 250) || (at < 420 && end > 400) {
                    continue;
                }
                let strands = [(false, window == pattern), (true, window == reverse_complement(pattern))]
                    .into_iter()
                    .filter(|strand| strand.1);
                expected.extend(strands.map(|(reverse, _)| Occurrence { contig, position, reverse }));
            }
            assert_eq!(index.locate(letters(pattern).as_bytes()).unwrap(), expected);
            assert_eq!(index.count(letters(pattern).as_bytes()), expected.len() as u64);
        }
        assert_eq!((index.count(b""), index.count(b"AX"), index.count(b"N")), (0, 0, 2 * 580));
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
        let runner = Runner::new(device);
        runner.run(&format!("index --force {}", path("text")))?;
        runner.run(&format!("align {} data/reads_1.fq.gz -f {}", path("text"), path("hits")))?;
        Ok::<_, String>((
            ["text.bwt", "text.sa", "hits"].map(|name| std::fs::read(path(name)).unwrap()),
            runner.report(),
        ))
    };
    let (expected, roomy) = run("cpu").unwrap();
    let crowd = crowd_gpu(200 << 20);
    let (files, crowded) = run("gpu").unwrap();
    assert!(files == expected);
    assert!(crowded["block_capacity"].as_u64().unwrap() < roomy["block_capacity"].as_u64().unwrap());
    // Worker threads may still be letting go of the last run's memory.
    std::thread::sleep(std::time::Duration::from_millis(300));
    let _crowds = (crowd, crowd_gpu(0));
    let (files, full) = run("auto").unwrap();
    assert!(files == expected && full["device"] == "CPU");
    assert!(run("gpu").is_err_and(|error| error.contains("of GPU memory")));
}
