//! Parses a line of SAM into BAM's encoding.

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use crate::dp::cigar::Operation;
use crate::records::bam_view::{BamView, FixedFields};
use crate::records::fields::put_field;
use crate::records::record::flag;
use crate::seq::any_fails;
use crate::seq::contigs::Contigs;
use crate::support::quote;

/// BAM has 28 bits for the length of an operation.
const MAX_OPERATION: u32 = (1 << 28) - 1;

/// BAM's code for each letter. Any that it has none for is N.
const NIBBLES: [u8; 256] = {
    let mut nibbles = [15; 256];
    let mut code = 0;
    while code < 16 {
        let letter = b"=ACMGRSVTWYHKDBN"[code];
        nibbles[letter as usize] = code as u8;
        nibbles[letter.to_ascii_lowercase() as usize] = code as u8;
        code += 1;
    }
    nibbles[b'U' as usize] = 8;
    nibbles[b'u' as usize] = 8;
    nibbles
};

pub struct ContigNumbers(FxHashMap<Box<[u8]>, i32>);

impl ContigNumbers {
    pub fn new(contigs: &Contigs) -> Result<ContigNumbers> {
        let mut numbers = FxHashMap::default();
        for (number, contig) in (0..).zip(contigs.iter()) {
            let is_new = numbers.insert(contig.title.into(), number).is_none();
            ensure!(is_new, "the header lists {} twice; rename one contig, and align again", quote(contig.title));
        }
        Ok(ContigNumbers(numbers))
    }

    fn of(&self, name: &[u8]) -> Result<i32> {
        match self.0.get(name) {
            Some(&number) => Ok(number),
            None if name == b"*" => Ok(-1),
            None => {
                bail!("the header has no @SQ line for {}; keep the header, as `samtools view -h` does", quote(name))
            }
        }
    }
}

#[inline(always)]
fn parse_number(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [b'-', digits @ ..] => (-1, digits),
        [b'+', digits @ ..] | digits => (1, digits),
    };
    let add = |sum: i64, digit: &u8| digit.is_ascii_digit().then(|| 10 * sum + i64::from(digit - b'0'));
    (1..=18).contains(&digits.len()).then(|| digits.iter().try_fold(0, add))?.map(|number| sign * number)
}

#[inline(always)]
fn number<T: TryFrom<i64>>(text: &[u8], field: &str) -> Result<T> {
    let number = parse_number(text).and_then(|number| number.try_into().ok());
    number.with_context(|| {
        format!("its {field} is {}, which is no number in the range of that field; mend it", quote(text))
    })
}

/// A position that counts from 1, as one that counts from 0.
fn position(text: &[u8], field: &str) -> Result<i32> {
    Ok(number::<i32>(text, field)?.max(0) - 1)
}

fn parse_cigar(text: &[u8], cigar: &mut Vec<(Operation, u32)>) -> Option<()> {
    cigar.clear();
    for part in text.split_inclusive(|byte| !byte.is_ascii_digit()).filter(|_| text != b"*") {
        let (letter, digits) = part.split_last()?;
        let operation = Operation::ALL[Operation::LETTERS.iter().position(|known| known == letter)?];
        cigar.push((operation, parse_number(digits)?.try_into().ok().filter(|&length| length <= MAX_OPERATION)?));
    }
    (!text.is_empty()).then_some(())
}

fn put_bases(letters: &[u8], qualities: &[u8], bytes: &mut Vec<u8>) -> Result<()> {
    ensure!(
        !any_fails(letters, |letter| letter.is_ascii_alphabetic() | (letter == b'=') | (letter == b'.')),
        "its SEQ has a sign that is no letter; mend it"
    );
    let (pairs, odd) = letters.as_chunks::<2>();
    bytes.extend(pairs.iter().map(|&[first, second]| NIBBLES[usize::from(first)] << 4 | NIBBLES[usize::from(second)]));
    bytes.extend(odd.iter().map(|&last| NIBBLES[usize::from(last)] << 4));
    if qualities == b"*" {
        bytes.resize(bytes.len() + letters.len(), 0xff);
        return Ok(());
    }
    ensure!(
        qualities.len() == letters.len(),
        "it has {} bases and {} qualities; mend it, or write the file again",
        letters.len(),
        qualities.len()
    );
    ensure!(
        !any_fails(qualities, |quality| quality.is_ascii_graphic()),
        "its QUAL has a sign that is no quality; mend it"
    );
    bytes.extend(qualities.iter().map(|quality| quality.wrapping_sub(b'!')));
    Ok(())
}

/// Appends the record of a `line` that has no line end. `cigar` is scratch space.
pub fn parse_line(
    line: &[u8],
    contigs: &ContigNumbers,
    cigar: &mut Vec<(Operation, u32)>,
    bytes: &mut Vec<u8>,
) -> Result<()> {
    ensure!(
        !line.starts_with(b"@"),
        "a header line stands among the records, as when files are joined; name each file on its own"
    );
    ensure!(
        !any_fails(line, |byte| (byte >= b' ') | (byte == b'\t')),
        "it has a control character, so this is not SAM or is damaged; give SAM, BAM or CRAM"
    );
    let mut next = 0;
    let mut fields = memchr::memchr_iter(b'\t', line)
        .chain([line.len()])
        .map(|end| &line[std::mem::replace(&mut next, end + 1)..end]);
    let mut first = [&line[..0]; 11];
    for field in &mut first {
        *field =
            fields.next().context("it has fewer than SAM's 11 fields with tabs between them; give SAM, BAM or CRAM")?;
    }
    let [name, flags, contig, own_position, mapq, operations, mate_contig, mate_position, length, letters, qualities] =
        first;
    ensure!((1..255).contains(&name.len()), "its name is empty, or over BAM's limit of 254 bytes; mend it");
    parse_cigar(operations, cigar).with_context(|| format!("{} is no CIGAR; mend it", quote(operations)))?;
    // bwa prints nothing for the bases of an empty read.
    let letters = if letters == b"*" { &[] } else { letters };
    let contig = contigs.of(contig)?;
    let operation_count = u16::try_from(cigar.len()).unwrap_or(0);
    let mut fixed = FixedFields {
        size: 0,
        contig,
        position: position(own_position, "POS")?,
        name_length: name.len() as u8 + 1,
        mapq: number(mapq, "MAPQ")?,
        bin: 0,
        operations: operation_count,
        // As in htslib, a record without a CIGAR is unmapped.
        flags: number::<u16>(flags, "FLAG")? | if cigar.is_empty() { flag::UNMAPPED } else { 0 },
        bases: letters.len().try_into()?,
        mate_contig: if mate_contig == b"=" { contig } else { contigs.of(mate_contig)? },
        mate_position: position(mate_position, "PNEXT")?,
        template_length: number(length, "TLEN")?,
    };
    let start = bytes.len();
    for part in [bytemuck::bytes_of(&fixed), name, &[0]] {
        bytes.extend_from_slice(part);
    }
    for &(operation, length) in &cigar[..operation_count.into()] {
        bytes.extend_from_slice(&(length << 4 | operation as u32).to_le_bytes());
    }
    put_bases(letters, qualities, bytes)?;
    for field in fields.filter(|field| !field.is_empty()) {
        put_field(field, bytes)
            .with_context(|| format!("{} is not a SAM field such as NM:i:0; mend it", quote(field)))?;
    }
    fixed.size = (bytes.len() - start - 4).try_into()?;
    fixed.write_over(&mut bytes[start..]);
    if cigar.len() > operation_count.into() {
        BamView::first_of(&bytes.split_off(start)).append_with_cigar(cigar, bytes);
    }
    Ok(())
}
