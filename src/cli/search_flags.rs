//! The flags of `bwa aln`, turned into validated options.

use anyhow::Result;
use clap::{ArgMatches, Args};

use super::numbers::{up_to, whole};
use crate::align::options::{AlnOptions, mode};
use crate::seq::reads::MAX_BARCODE_BASES;

#[derive(Clone, Copy)]
enum Differences {
    Count(i32),
    Missed(f32),
}

/// As in bwa, only a dot makes a fraction. bwa would read `1e-2` as 1, so that is refused.
fn differences(text: &str) -> Result<Differences, String> {
    let parsed = match text.contains('.') {
        true => text
            .parse::<f64>()
            .ok()
            .map(|fraction| fraction as f32)
            .filter(|&fraction| fraction > 0.0)
            .map(Differences::Missed),
        false => text.parse().ok().map(Differences::Count),
    };
    parsed
        .ok_or("expected a whole number of differences, or a fraction above 0 written with a dot, such as 0.01".into())
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SearchPreset {
    /// -l 1024 -n 0.01 -o 2, as ancient-DNA pipelines run bwa aln
    Ancient,
}

#[derive(Args)]
#[command(next_help_heading = "Search")]
pub struct SearchFlags {
    /// Most differences, or with a dot the share of reads that may be missed at 2% errors [default: 0.04]
    #[arg(short = 'n', value_name = "NUM", value_parser = differences)]
    differences: Option<Differences>,
    /// Most gap opens [default: 1]
    #[arg(short = 'o', value_name = "INT", value_parser = whole::<i32>)]
    opens: Option<i32>,
    /// Most gap extensions; -1 allows no long gaps [default: -1]
    #[arg(short = 'e', value_name = "INT", value_parser = whole::<i32>)]
    extensions: Option<i32>,
    /// No indel within this many bases of an end [default: 5]
    #[arg(short = 'i', value_name = "INT", value_parser = whole::<i32>)]
    end_skip: Option<i32>,
    /// Extend a long deletion only below this many occurrences [default: 10]
    #[arg(short = 'd', value_name = "INT", value_parser = whole::<i32>)]
    deletion_occurrences: Option<i32>,
    /// Seed length [default: 32]
    #[arg(short = 'l', value_name = "INT", value_parser = whole::<i32>)]
    seed_length: Option<i32>,
    /// Most differences in the seed [default: 2]
    #[arg(short = 'k', value_name = "INT", value_parser = whole::<i32>)]
    seed_differences: Option<i32>,
    /// Most entries in the queue [default: 2000000]
    #[arg(short = 'm', value_name = "INT", value_parser = whole::<i32>)]
    max_entries: Option<i32>,
    /// Mismatch penalty [default: 3]
    #[arg(short = 'M', value_name = "INT", value_parser = whole::<i32>)]
    mismatch_penalty: Option<i32>,
    /// Gap open penalty [default: 11]
    #[arg(short = 'O', value_name = "INT", value_parser = whole::<i32>)]
    open_penalty: Option<i32>,
    /// Gap extension penalty [default: 4]
    #[arg(short = 'E', value_name = "INT", value_parser = whole::<i32>)]
    extension_penalty: Option<i32>,
    /// Look for worse hits only up to this many best ones [default: 30]
    #[arg(short = 'R', value_name = "INT", value_parser = whole::<i32>)]
    max_best: Option<i32>,
    /// Let the distance of a gap from the ends grow with the logarithm of its length
    #[arg(short = 'L')]
    log_gaps: bool,
    /// Find all hits within the budget, not only the best two scores
    #[arg(short = 'N')]
    exhaustive: bool,
    /// Defaults for a kind of data, which flags override
    #[arg(long)]
    preset: Option<SearchPreset>,

    /// Trim the 3' end by this quality, down to 35 bases [default: 0]
    #[arg(short = 'q', value_name = "INT", help_heading = "Reads", value_parser = whole::<i32>)]
    trim_quality: Option<i32>,
    /// Bases of barcode at the 5' end [default: 0]
    #[arg(short = 'B', value_name = "INT", help_heading = "Reads", value_parser = up_to::<{ MAX_BARCODE_BASES as u32 }>)]
    barcode_bases: Option<u32>,
    /// Qualities are Phred+64 (Illumina 1.3 to 1.7)
    #[arg(short = 'I', help_heading = "Reads")]
    illumina_qualities: bool,
    /// Drop reads that Casava marked as filtered
    #[arg(short = 'Y', help_heading = "Reads")]
    drop_filtered: bool,
    /// The reads are BAM
    #[arg(short = 'b', help_heading = "Reads")]
    bam: bool,
    /// With -b, take the single-end reads
    #[arg(short = '0', help_heading = "Reads")]
    bam_single: bool,
    /// With -b, take the first read of each pair
    #[arg(short = '1', help_heading = "Reads")]
    bam_first: bool,
    /// With -b, take the second read of each pair
    #[arg(short = '2', help_heading = "Reads")]
    bam_second: bool,
}

impl SearchFlags {
    /// `matches` are the subcommand's, for the order of -N and -R.
    pub fn options(&self, matches: &ArgMatches, threads: Option<u32>) -> Result<AlnOptions> {
        let mut options = match self.preset {
            Some(SearchPreset::Ancient) => {
                AlnOptions { seed_length: 1024, missed_fraction: 0.01, max_opens: 2, ..AlnOptions::default() }
            }
            None => AlnOptions::default(),
        };
        match self.differences {
            Some(Differences::Count(count)) => (options.max_differences, options.missed_fraction) = (count, -1.0),
            Some(Differences::Missed(fraction)) => options.missed_fraction = fraction,
            None => {}
        }
        let long_gaps = self.extensions.filter(|&extensions| extensions > 0);
        let unlimited = self.exhaustive && matches.index_of("exhaustive") > matches.index_of("max_best");
        let given = [
            (&mut options.max_opens, self.opens),
            (&mut options.max_extensions, long_gaps),
            (&mut options.end_skip, self.end_skip),
            (&mut options.deletion_occurrences, self.deletion_occurrences),
            (&mut options.seed_length, self.seed_length),
            (&mut options.seed_differences, self.seed_differences),
            (&mut options.max_entries, self.max_entries),
            (&mut options.mismatch_penalty, self.mismatch_penalty),
            (&mut options.open_penalty, self.open_penalty),
            (&mut options.extension_penalty, self.extension_penalty),
            (&mut options.max_best, if unlimited { Some(i32::MAX) } else { self.max_best }),
            (&mut options.trim_quality, self.trim_quality),
            (&mut options.threads, threads.map(|threads| threads as i32)),
        ];
        given.into_iter().for_each(|(field, value)| *field = value.unwrap_or(*field));
        let modes = [
            (mode::NUCLEOTIDES, true),
            (mode::EXTENSIONS_ARE_DIFFERENCES, long_gaps.is_none()),
            (mode::LOG_GAPS, self.log_gaps),
            (mode::EXHAUSTIVE, self.exhaustive),
            (mode::DROP_FILTERED, self.drop_filtered),
            (mode::ILLUMINA_QUALITIES, self.illumina_qualities),
            (mode::BAM, self.bam),
            (mode::BAM_SINGLE, self.bam_single),
            (mode::BAM_FIRST, self.bam_first),
            (mode::BAM_SECOND, self.bam_second),
        ];
        let barcode = self.barcode_bases.unwrap_or(0) << 24;
        options.mode = modes.iter().filter(|mode| mode.1).fold(barcode, |bits, mode| bits | mode.0);
        options.validate()?;
        Ok(options)
    }
}
