//! The flags of `build` for the classifiers' databases.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};

use super::numbers::{up_to, within};
use crate::formats::KaijuAlphabet;
use crate::formats::settings::{BowtieSettings, CentrifugerSettings, IndexSettings, KaijuSettings, Quirks};
use crate::seq::file_list::FileList;
use crate::support::declined::declined;

#[derive(clap::Parser)]
#[command(next_help_heading = "Centrifuger and Kaiju", about = None, long_about = None)]
pub struct DatabaseFlags {
    /// The FASTA files, one on each line; for Centrifuger a taxon may follow each, in place of --conversion-table
    #[arg(short, long, value_name = "LIST")]
    pub list: Option<PathBuf>,
    /// The list may be a pipe, so it is read once.
    #[arg(skip)]
    listed: OnceLock<FileList>,
}

#[derive(clap::Parser)]
#[command(next_help_heading = "Centrifuger", about = None, long_about = None)]
pub struct CentrifugerFlags {
    /// The taxonomy: nodes.dmp
    #[arg(long, value_name = "NODES")]
    taxonomy_tree: Option<PathBuf>,
    /// The names of the taxa: names.dmp
    #[arg(long, value_name = "NAMES")]
    name_table: Option<PathBuf>,
    /// The name of a sequence and its taxon on each line
    #[arg(long, value_name = "TABLE")]
    conversion_table: Option<PathBuf>,
    /// Index only the sequences under this taxon
    #[arg(long, value_name = "TAXON", default_value_t = 0, hide_default_value = true)]
    subset_tax: u64,
    /// Join the sequences of each taxon, and keep no names of sequences
    #[arg(long)]
    concat_tax_genome: bool,
    /// Leave out the sequences that the table lacks
    #[arg(long)]
    ignore_uncategorized_genome: bool,
    /// The symbols in a block of the compressed BWT; 0 chooses, and 1 does not compress
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = up_to::<65536>)]
    rbbwt_b: u32,
    /// Where sorted rows wait if the host memory cannot hold them [default: the index's folder]
    #[arg(long, value_name = "FOLDER")]
    temp_dir: Option<PathBuf>,
}

#[derive(clap::Parser)]
#[command(next_help_heading = "Kaiju", about = None, long_about = None)]
pub struct KaijuFlags {
    /// protein, DNA, RNA, or the letters; the last one also stands for any other
    #[arg(short, long, value_name = "LETTERS", default_value = "protein")]
    alphabet: KaijuAlphabet,
    /// Keep the position of every 2^N-th row
    #[arg(short = 'e', long, value_name = "N", default_value_t = 5, value_parser = within::<1, 30>)]
    sa_exponent: u32,
    /// The kaiju-mkfmi link passes this, with the .bwt and the .sa file.
    #[arg(long, hide = true)]
    from_bwt: bool,
}

impl DatabaseFlags {
    pub fn file_list(&self) -> Result<Option<&FileList>> {
        if let Some(path) = self.list.as_ref().filter(|_| self.listed.get().is_none()) {
            let list = FileList::read(path)?;
            return Ok(Some(self.listed.get_or_init(|| list)));
        }
        Ok(self.listed.get())
    }
}

/// The second column of a list.
fn taxa_of(list: &FileList, quirks: Quirks) -> Result<Vec<u64>> {
    ensure!(
        quirks == Quirks::Mended || !list.has_blank_lines,
        declined(anyhow!("{}: the real builder reads a file again for each blank line; remove these", list.name))
    );
    let taxa = list.files.iter().map(|file| {
        file.taxon.with_context(|| {
            format!("{}: line {}: no taxon follows the file; add it, or pass --conversion-table", list.name, file.line)
        })
    });
    taxa.collect::<Result<_>>().map_err(declined)
}

impl CentrifugerFlags {
    pub fn apply(&self, list: Option<&FileList>, settings: &mut IndexSettings) -> Result<()> {
        ensure!(
            self.taxonomy_tree.is_some() && self.name_table.is_some(),
            "--format centrifuger needs the taxonomy; pass --taxonomy-tree nodes.dmp --name-table names.dmp"
        );
        let file_taxa = match (&self.conversion_table, list) {
            (Some(_), _) => Vec::new(),
            (None, Some(list)) => taxa_of(list, settings.quirks)?,
            (None, None) => anyhow::bail!(
                "--format centrifuger needs the sequences' taxa; pass --conversion-table, or a --list with a taxon after each file"
            ),
        };
        let BowtieSettings { offrate, lookup_bases, .. } = settings.bowtie;
        settings.centrifuger = CentrifugerSettings {
            tree: self.taxonomy_tree.clone(),
            names: self.name_table.clone(),
            conversion_table: self.conversion_table.clone(),
            file_taxa,
            offrate: offrate.unwrap_or(4),
            lookup_bases,
            block_symbols: self.rbbwt_b.into(),
            subset: Some(self.subset_tax).filter(|&taxon| taxon > 0),
            joins_by_taxon: self.concat_tax_genome,
            skips_uncategorized: self.ignore_uncategorized_genome,
        };
        settings.temporary_folder = self.temp_dir.clone().unwrap_or(std::mem::take(&mut settings.temporary_folder));
        Ok(())
    }
}

impl KaijuFlags {
    pub fn settings(&self) -> KaijuSettings {
        KaijuSettings { alphabet: self.alphabet.clone(), exponent: self.sa_exponent, is_from_bwt: self.from_bwt }
    }
}
