//! Finds the barcodes of reads, and tells the user where they and `--barcode-tag` do not go together.

use anyhow::{Result, ensure};

use super::bam_view::BamView;
use super::options::RecordOptions;
use crate::seq::tags::UMI_TAG;
use crate::support::monitor::Monitor;
use crate::support::quote;

/// What was seen of barcodes in the primary records that a duplicate rule signed.
#[derive(Clone, Copy, Default)]
pub struct BarcodeCounts {
    with_barcode: u64,
    without_barcode: u64,
    has_ignored_umi: bool,
}

impl BarcodeCounts {
    /// Notes whether a `read` that is marked without a barcode has a UMI.
    pub fn note_unused(&mut self, read: &BamView) {
        self.has_ignored_umi = self.has_ignored_umi || read.fields().any(|field| field.name == UMI_TAG);
    }

    /// The value of the `read`'s `tag`, if it has one.
    pub fn barcode_of<'a>(&mut self, read: &BamView<'a>, tag: [u8; 2]) -> Result<Option<&'a [u8]>> {
        let Some(field) = read.fields().find(|field| field.name == tag) else {
            self.without_barcode += 1;
            return Ok(None);
        };
        ensure!(
            field.kind == b'Z',
            "the {} tag of read {} is not text, as a barcode is; give --barcode-tag a tag of type Z",
            tag.escape_ascii(),
            quote(read.name())
        );
        self.with_barcode += 1;
        Ok(Some(&field.value[..field.value.len() - 1]))
    }

    pub fn absorb(&mut self, other: BarcodeCounts, monitor: &Monitor) {
        if other.has_ignored_umi && !self.has_ignored_umi {
            monitor.warn("the reads have UMIs in RX tags, but duplicates are marked without them; pass --barcode-tag RX to keep molecules with different UMIs apart");
        }
        self.has_ignored_umi |= other.has_ignored_umi;
        self.with_barcode += other.with_barcode;
        self.without_barcode += other.without_barcode;
    }

    /// Fails if no read had the tag, since molecules would then be lost that the user meant to keep apart.
    pub fn check(&self, options: &RecordOptions, monitor: &Monitor) -> Result<()> {
        let tag = options.marking.and_then(|marking| marking.barcode_tag);
        let Some(tag) = tag.filter(|_| self.without_barcode > 0) else { return Ok(()) };
        let tag = tag.escape_ascii();
        ensure!(
            self.with_barcode > 0,
            "no read has the {tag} tag that --barcode-tag names; check its name, and that the aligner copies it, as with -C or --keep-tags"
        );
        monitor.warn(format_args!(
            "{} reads have no {tag} tag, and were compared only with each other",
            self.without_barcode
        ));
        Ok(())
    }
}
