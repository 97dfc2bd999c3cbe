//! The CRAM and BAM that are written: what other readers give back, their size, and that their bytes follow from the records.

use std::collections::BTreeSet;

use bwtsw_gpu::testing::*;

use crate::common::*;

/// Keeps htslib from looking for a reference anywhere else.
pub const LOCAL_ONLY: &str = "export REF_PATH=absent/%s REF_CACHE=absent/%s";
/// The JVM's optimising compiler would only slow so short a run.
pub const CONVERT_WITH_PICARD: &str = "JAVA_OPTIONS='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' PicardCommandLine \
    SamFormatConverter VALIDATION_STRINGENCY=SILENT R=ref.fa";

fn text_of(random: &mut Random, signs: &[u8], length: usize) -> String {
    (0..length).map(|_| char::from(random.pick(signs))).collect()
}

/// Contigs of very different lengths, with ambiguous letters and lower case.
fn contigs(random: &mut Random) -> Vec<Vec<u8>> {
    let contig = |length| {
        let mut contig = letters(&random.codes(length)).into_bytes();
        for _ in 0..length / 300 {
            let (start, letter) = (random.below(length), random.pick(b"NNnRYacgt"));
            contig[start..].iter_mut().take(1 + random.below(4)).for_each(|own| *own = letter);
        }
        contig
    };
    [60, 5000, 1, 400, 90, 20_000].map(contig).into()
}

struct RandomRead {
    flags: usize,
    /// The contig, and the first and the last position, from 1.
    place: Option<(usize, i64, i64)>,
    /// MAPQ and CIGAR; SEQ and QUAL.
    alignment: String,
    letters: String,
}

fn random_read(random: &mut Random, contigs: &[Vec<u8>], place: Option<(usize, usize)>) -> RandomRead {
    let is_mapped = place.is_some() && !random.one_in(8);
    let (contig, start) = place.unwrap_or_default();
    let (mut cigar, mut bases, mut end) = (String::new(), String::new(), start);
    let ends = ["", "", "", "S", "H", "I"];
    let middle: String =
        (0..random.pick(&[0, 0, 1, 3])).map(|_| random.pick(&["IM", "DM", "NM", "PI=", "X=", "DIM", "DX"])).collect();
    for operation in [random.pick(&ends), "M", &middle, random.pick(&ends)].concat().chars() {
        let length = if operation == 'M' { random.pick(&[1, 20, 20, 70]) } else { 1 + random.below(9) };
        cigar += &format!("{length}{operation}");
        for position in (end..end + length).filter(|_| "MIS=X".contains(operation)) {
            let under = contigs[contig].get(position).filter(|_| "M=".contains(operation) && !random.one_in(40));
            let signs = if random.one_in(8) { &b"NNRK"[..] } else { b"ACGT" };
            bases.push(under.map_or(random.pick(signs), u8::to_ascii_uppercase).into());
        }
        end += if "MDN=X".contains(operation) { length } else { 0 };
    }
    let qualities = if random.one_in(10) { "*".into() } else { text_of(random, b"!#FF:~", bases.len()) };
    RandomRead {
        flags: random.pick(&[0, 16]) | if is_mapped { 0 } else { 4 },
        place: place.map(|_| (contig, start as i64 + 1, end as i64)),
        alignment: if is_mapped { format!("{}\t{cigar}", random.pick(&[0, 60, 255])) } else { "0\t*".into() },
        letters: if random.one_in(12) { "*\t*".into() } else { format!("{bases}\t{qualities}") },
    }
}

fn random_tags(random: &mut Random) -> String {
    let choices: [&[&str]; 8] = [
        &["RG:Z:a", "RG:Z:b", "RG:Z:UNKNOWN", "RG:Z:unlisted"],
        &["NM:i:0", "NM:i:1", "NM:i:-1", "NM:i:70000"],
        &["MD:Z:20", "MD:Z:70", "MD:Z:0A0"],
        &["xi:i:5", "xi:i:-5", "xi:i:300", "xi:i:-300", "xi:i:4000000000", "xi:i:-70000", "xi:A:c", "xi:f:0.25"],
        &["xz:Z:", "xz:Z:some text", "xz:Z:~"],
        &["xb:B:c", "xu:B:C,0,9,255", "xb:B:s,-1,300", "xb:B:f,1.5"],
        &["xh:H:", "xh:H:1AE3"],
        &["AS:i:0", "AS:i:9"],
    ];
    choices.map(|tags| if random.one_in(3) { format!("\t{}", random.pick(tags)) } else { String::new() }).concat()
}

/// A single read, or mates whose fields mostly agree with each other in one of the ways that aligners have.
fn random_template(random: &mut Random, contigs: &[Vec<u8>], number: usize) -> String {
    let somewhere = |random: &mut Random| {
        let contig = random.pick(&[0, 1, 1, 1, 1, 1, 1, 2, 3, 4, 5, 5, 5]);
        (!random.one_in(20)).then(|| (contig, random.below(contigs[contig].len())))
    };
    let place = somewhere(random);
    let near = place.map(|(contig, start)| (contig, (start + random.pick(&[0, 0, 5, 90])) % contigs[contig].len()));
    let mate_place = if random.one_in(10) { somewhere(random) } else { near };
    let reads = [place, mate_place].map(|place| random_read(random, contigs, place));
    let five_prime =
        |read: &RandomRead| read.place.map_or(0, |place| if read.flags & 16 == 0 { place.1 } else { place.2 });
    let length = match (reads[0].place, reads[1].place) {
        (Some(one), Some(other)) if one.0 == other.0 && (reads[0].flags | reads[1].flags) & 4 == 0 => {
            let (span, distance) =
                (one.2.max(other.2) - one.1.min(other.1) + 1, five_prime(&reads[1]) - five_prime(&reads[0]));
            random.pick(&[span, span, -span, distance + distance.signum(), 0])
        }
        _ => random.pick(&[0, 0, 0, 7]),
    };
    let name = match random.below(3) {
        0 => format!("m{}:1:{:04}:{number}", random.below(9), random.below(3000)),
        1 => format!("{number}"),
        _ => format!("{}{number}", text_of(random, b"a0:_-/09", [1, 9, 36, 60][number % 4])),
    };
    let (is_pair, first) = (!random.one_in(5), random.below(2));
    let spell =
        |place: Option<(usize, i64, i64)>| place.map_or("*\t0".into(), |place| format!("c{}\t{}", place.0, place.1));
    let line = |own: usize| {
        let (read, mate) = (&reads[own], &reads[1 - own]);
        let mut flags = read.flags | random.pick(&[0, 0, 0, 0, 0, 0, 0x100, 0x400, 0x800]);
        let mut mate_fields = "*\t0\t0".to_string();
        if is_pair {
            flags |= 1 | (mate.flags & 0x14) << 1 | if own == first { 0x40 } else { 0x80 };
            flags ^= if random.one_in(20) { random.pick(&[2, 8, 0x20, 0xc0]) } else { 0 };
            let place = if random.one_in(20) { read.place } else { mate.place };
            mate_fields = format!("{}\t{}", spell(place), [length, -length][own]);
        }
        let RandomRead { place, alignment, letters, .. } = read;
        format!("{name}\t{flags}\t{}\t{alignment}\t{mate_fields}\t{letters}{}\n", spell(*place), random_tags(random))
    };
    (0..1 + usize::from(is_pair)).map(line).collect()
}

/// Writes ref.fa, and in.sam with random records. Half of them get the NM and MD that samtools works out.
fn write_random_case(scratch: &Scratch, random: &mut Random) {
    let contigs = contigs(random);
    let named = || (0..).zip(&contigs);
    scratch.write(
        "ref.fa",
        named().map(|(number, contig)| format!(">c{number}\n{}\n", contig.escape_ascii())).collect::<String>(),
    );
    let header: String = named().map(|(number, contig)| format!("@SQ\tSN:c{number}\tLN:{}\n", contig.len())).collect();
    let header = header + "@RG\tID:b\tSM:s\n@RG\tID:a\tSM:s\n@RG\tID:UNKNOWN\tSM:s\n";
    let count = random.pick(&[20, 800, 800]);
    let mut records = |numbers: std::ops::Range<usize>| -> String {
        numbers.map(|number| random_template(random, &contigs, number)).collect()
    };
    scratch.write("true.sam", header + &records(0..count));
    scratch.write("any.sam", records(count..2 * count));
    scratch.run("samtools faidx ref.fa; samtools sort true.sam | samtools calmd -Q - ref.fa | grep -v ^@HD | cat - any.sam >in.sam");
}

/// The line with = and X as M, which is all that CRAM has, and its tags apart.
fn as_in_cram(line: &str) -> (Vec<String>, BTreeSet<&str>) {
    let mut fields: Vec<String> = line.split('\t').take(11).map(Into::into).collect();
    let mut operations = Vec::<(usize, char)>::new();
    for part in fields[5].replace(['=', 'X'], "M").split_inclusive(char::is_alphabetic).filter(|&part| part != "*") {
        let (length, operation) = (part[..part.len() - 1].parse().unwrap(), part.chars().last().unwrap());
        match operations.last_mut().filter(|last| last.1 == operation) {
            Some(last) => last.0 += length,
            None => operations.push((length, operation)),
        }
    }
    fields[5] = operations.iter().map(|(length, operation)| format!("{length}{operation}")).collect();
    (fields, line.split('\t').skip(11).collect())
}

/// A reader may add the tags that start as one of `added` does, if the record had none, and may lose or change those of `lost`.
#[track_caller]
fn assert_given_back(written: &str, read: &str, added: &[&str], lost: &[&str], context: &str) {
    for (written, read) in written.lines().zip(read.lines()) {
        let [(fields, tags), (read_fields, read_tags)] = [written, read].map(as_in_cram);
        let is_added = |tag: &&str| added.contains(&&tag[..2]) && !tags.iter().any(|own| own[..2] == tag[..2]);
        assert!(
            fields == read_fields
                && read_tags.difference(&tags).all(|tag| is_added(tag) || lost.contains(&&tag[..2]))
                && tags.difference(&read_tags).all(|tag| lost.contains(&&tag[..2])),
            "{context}\n{written}\n{read}"
        );
    }
    assert_eq!(written.lines().count(), read.lines().count(), "{context}");
}

#[test]
#[ignore = "needs samtools, pysam"]
fn htslib_gives_any_records_back() {
    for seed in seeds(4) {
        let scratch = Scratch::new("cpu");
        write_random_case(&scratch, &mut Random(seed));
        let version = ["3.0", "3.1"][seed as usize % 2];
        let written = scratch.text(&format!(
            "bwtsw-gpu finish --sort in.sam --reference ref.fa --cram-version {version} -o out.cram
            bwtsw-gpu finish --sort in.sam -o out.bam; samtools view out.bam"
        ));
        assert_eq!(scratch.read("out.cram")[4..6], [3, seed as u8 % 2]);
        for reader in [
            "samtools view out.cram",
            "python3 -c 'import pysam; print(pysam.view(\"out.cram\"), end=\"\")'",
            "bwtsw-gpu finish --sort out.cram --reference ref.fa | grep -v ^@",
        ] {
            let read = scratch.text(&format!("{LOCAL_ONLY}; {reader}"));
            assert_given_back(&written, &read, &["NM", "MD"], &[], &format!("seed {seed}: {reader}"));
        }
        let query =
            |file| scratch.text(&format!("{LOCAL_ONLY}; samtools view {file} c1:900-1200 c2 c4:1-30 '*' | cut -f 1,2"));
        assert_eq!(query("out.cram"), query("out.bam"), "seed {seed}");
    }
}

#[test]
#[ignore = "needs samtools, PicardCommandLine"]
fn picard_gives_any_records_back_but_for_nm_and_md() {
    for seed in seeds(1) {
        let scratch = Scratch::new("cpu");
        write_random_case(&scratch, &mut Random(seed + 1));
        let written = scratch.text("bwtsw-gpu finish --sort in.sam | grep -v ^@");
        let read = scratch.text(&format!(
            "bwtsw-gpu finish --sort in.sam --reference ref.fa -o out.cram
            {CONVERT_WITH_PICARD} I=out.cram O=read.bam >&2; samtools view read.bam"
        ));
        // htsjdk turns a tag of type H into an array, and an unsigned array in any CRAM file into a signed one.
        assert_given_back(&written, &read, &["cF"], &["NM", "MD", "xh", "xu"], &format!("seed {seed}"));
    }
}

#[test]
#[ignore = "needs samtools"]
fn a_long_cigar_is_given_back_and_a_record_that_cram_cannot_hold_is_refused() {
    let scratch = Scratch::new("cpu");
    let bases = random_bases(1, 80_000);
    scratch.write("ref.fa", format!(">c\n{bases}\n"));
    let write = |fields: &str| scratch.write("in.sam", format!("@SQ\tSN:c\tLN:80000\nread\t{fields}\t*\n"));
    let finish = "bwtsw-gpu finish --sort --reference ref.fa";
    write(&format!("0\tc\t5\t9\t{}1M\t*\t0\t0\t{}", "1M1D".repeat(33_000), &bases[..33_001]));
    let written = scratch.text(&format!("{finish} in.sam -o out.cram; tail -n 1 in.sam"));
    for reader in ["samtools view out.cram", &format!("{finish} out.cram")] {
        assert!(scratch.text(&format!("{LOCAL_ONLY}; {reader} | grep -v ^@ | cut -f -11")) == written, "{reader}");
    }
    write("4096\tc\t5\t9\t1M\t*\t0\t0\tA");
    scratch.refuses(&format!("{finish} in.sam -o new.cram"), &["CRAM cannot hold", "\"read\"", "FLAG", "write BAM"]);
    scratch.refuses("bwtsw-gpu finish in.sam -o new.cram", &["--reference"]);
    scratch.refuses(&format!("{finish} in.sam --cram-version 3.1 -o new.bam"), &["--cram-version", ".cram"]);
    for (header, cause) in
        [("SN:d\tLN:80000", "no contig"), ("SN:c\tLN:9", "and not 9"), ("SN:c\tLN:80000\tM5:0", "M5")]
    {
        scratch.write("in.sam", format!("@SQ\t{header}\n"));
        scratch
            .refuses(&format!("{finish} in.sam -o new.cram"), &["ref.fa is not what the reads were aligned to", cause]);
    }
    assert!(!scratch.path("new.cram").exists());
}

#[test]
#[ignore = "needs samtools"]
fn files_are_about_as_small_as_samtools_and_the_same_in_any_budget() {
    let scratch = Scratch::indexed("cpu");
    // Enough for several slices, with repeated qualities as secondary records have them.
    scratch.run(
        "bwtsw-gpu map ref.fa [12].fq.gz >one.sam
        (grep ^@SQ one.sam; for copy in 1 2 3; do sed -n \"/^@/!s/^/$copy/p\" one.sam; done) >in.sam",
    );
    for (file, version, most_percent) in [("cram", "3.0", 105), ("cram", "3.1", 105), ("bam", "", 110)] {
        let [ours, theirs] = match file {
            "cram" => [format!("--cram-version {version}"), format!("-O cram,version={version}")],
            _ => [String::new(), "-b".into()],
        };
        let written = |resources: &str| {
            scratch.run(&format!("{resources} bwtsw-gpu finish in.sam --reference ref.fa {ours} -o out.{file}"));
            scratch.run(&format!("cat out.{file}*"))
        };
        assert!(
            written("RAYON_NUM_THREADS=1 BWTSW_HOST_MEMORY=256MiB") == written("RAYON_NUM_THREADS=5"),
            "{file} {version}"
        );
        let their_size = scratch.run(&format!("{LOCAL_ONLY}; samtools view -T ref.fa {theirs} out.{file}")).len();
        let size = scratch.read(&format!("out.{file}")).len();
        assert!(100 * size <= most_percent * their_size, "{file} {version}: {size} and {their_size}");
    }
}
