//! What a duplicate rule decides. Sorting, spilling, flags and counts are the same for all rules.

use anyhow::Result;

use super::batch::{Neighbourhood, Verdict, Verdicts};
use crate::records::bam_view::BamView;
use crate::records::entry::Signature;

pub trait DuplicateRule: Send + Sync {
    /// The signature of a primary record without a mapped mate. The caller fills in the library.
    fn sign_single(&self, read: &BamView) -> Signature;

    /// The signatures of two mapped mates.
    fn sign_pair(&self, mates: &[BamView; 2]) -> [Signature; 2];

    /// How many bases away a record can be and still change another's verdict, if no end in a signature lies further
    /// than `longest_offset` from its record.
    fn context_bases(&self, longest_offset: u64) -> u64;

    /// Raises the verdicts of the duplicates among `records`. These include the context on both sides of the records
    /// that `verdicts` covers, so no state passes from one call to the next.
    fn judge(&self, records: &Neighbourhood, verdicts: &mut Verdicts) -> Result<()>;

    /// The tags, in BAM's encoding, that a duplicate with that verdict gets.
    fn tags(&self, verdict: Verdict) -> &'static [u8];
}
