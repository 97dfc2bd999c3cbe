//! The flags of `count` and `locate`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::numbers::up_to;
use crate::query::command::{Query, Question};
use crate::query::rules::{MAX_BULGE, MAX_MISMATCHES, PamSide, SiteRules};
use crate::seq::pattern_files::PatternSource;

fn bulge_sizes(text: &str) -> Result<[u32; 2], String> {
    let (dna, rna) = text.split_once(',').unwrap_or((text, text));
    Ok([up_to::<MAX_BULGE>(dna)?, up_to::<MAX_BULGE>(rna)?])
}

fn pam_side() -> impl TypedValueParser<Value = PamSide> {
    PossibleValuesParser::new(["3", "5"]).map(|side| if side == "3" { PamSide::ThreePrime } else { PamSide::FivePrime })
}

#[derive(Args)]
pub struct QueryArguments {
    /// A bwa or a classic index
    pub prefix: PathBuf,
    /// Bases and IUPAC codes in either case; or FASTA, FASTQ or a file with one on each line; - for standard input
    #[arg(required = true, value_name = "PATTERN")]
    patterns: Vec<OsString>,
    /// The most bases of a site that may differ from the pattern
    #[arg(short = 'k', long, value_name = "INT", default_value_t = 0, value_parser = up_to::<MAX_MISMATCHES>)]
    mismatches: u32,
    /// Each pattern is a guide, beside which this must match exactly, such as NGG; a site spans both
    #[arg(long, value_name = "CODES")]
    pam: Option<String>,
    /// The end of the guide at which the PAM stands: 3 for Cas9, 5 for Cas12a
    #[arg(long, value_name = "END", default_value = "3", value_parser = pam_side(), requires = "pam")]
    pam_side: PamSide,
    /// Allow one DNA or RNA bulge of up to SIZE bases, as Cas-OFFinder 3 does; two sizes are DNA's and RNA's
    #[arg(long, value_name = "SIZE[,SIZE]", default_value = "0", value_parser = bulge_sizes)]
    bulges: [u32; 2],
    /// Write to FILE instead of standard output
    #[arg(short = 'f', short_alias = 'o', long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

impl QueryArguments {
    pub fn sources(&self) -> Result<Vec<PatternSource>> {
        self.patterns.iter().map(|word| PatternSource::of(word)).collect()
    }

    pub fn query(&self, question: Question) -> Result<Query<'_>> {
        let mut rules = SiteRules::from(self.mismatches).with_bulges(self.bulges[0], self.bulges[1]);
        if let Some(pam) = &self.pam {
            rules = rules.with_pam(pam, self.pam_side);
        }
        Ok(Query { question, prefix: &self.prefix, sources: self.sources()?, rules, output: self.output.as_deref() })
    }
}

#[derive(Args)]
pub struct CountArguments {
    #[command(flatten)]
    pub query: QueryArguments,
    /// Write a column for each number of mismatches, from 0, instead of their sum
    #[arg(long)]
    pub by_mismatches: bool,
}

#[derive(Args)]
pub struct LocateArguments {
    #[command(flatten)]
    pub query: QueryArguments,
    /// Add a column of the site's bases, with the mismatches in lower case
    #[arg(long)]
    pub sequence: bool,
}
