//! What `samtools flagstat` and `samtools idxstats` print.

use std::io::{self, Write};

use crate::records::tally::{FLAGSTAT_LINES, Tally};
use crate::seq::contigs::Contigs;

pub fn write_flagstat(tally: &Tally, text: &mut impl Write) -> io::Result<()> {
    for line in &FLAGSTAT_LINES {
        let [passed, failed] = tally.passed_and_failed(line);
        write!(text, "{passed} + {failed} {}", line.label)?;
        if let Some(whole) = FLAGSTAT_LINES.iter().find(|whole| Some(whole.name) == line.share_of) {
            // samtools divides in single precision.
            let share = |part: u64, whole: u64| match whole {
                0 => "N/A".into(),
                _ => format!("{:.2}%", f64::from(part as f32 / whole as f32) * 100.0),
            };
            let [all_passed, all_failed] = tally.passed_and_failed(whole);
            write!(text, " ({} : {})", share(passed, all_passed), share(failed, all_failed))?;
        }
        writeln!(text)?;
    }
    Ok(())
}

pub fn write_idxstats(tally: &Tally, contigs: &Contigs, text: &mut impl Write) -> io::Result<()> {
    let counts = |contig: i32| tally.contigs.get(&contig).copied().unwrap_or_default();
    for (number, contig) in (0..).zip(contigs.iter()) {
        let [mapped, unmapped] = counts(number);
        text.write_all(contig.title)?;
        writeln!(text, "\t{}\t{mapped}\t{unmapped}", contig.length)?;
    }
    writeln!(text, "*\t0\t0\t{}", counts(-1).iter().sum::<u64>())
}
