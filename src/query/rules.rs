//! What makes a place a site of a pattern: the mismatches, the PAM and the bulges.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::seq::patterns::{check, is_plain};
use crate::support::quote;

pub const MAX_MISMATCHES: u32 = 16;
pub const MAX_BULGE: u32 = 4;
const MAX_PAM_BASES: usize = 32;
/// Each place of a bulge is searched for, so the work grows with the square of a guide's length.
const MAX_BASES_WITH_BULGES: usize = 64;

/// The end of a guide at which its PAM stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PamSide {
    /// After the guide, as for Cas9.
    #[default]
    ThreePrime,
    /// Before the guide, as for Cas12a.
    FivePrime,
}

/// Bases of a site or of its guide that have no partner in the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Bulge {
    /// Positive for a DNA bulge, which makes the site longer, negative for an RNA bulge, and 0 for none.
    pub size: i8,
    /// The bases of the guide on its 5' side.
    pub offset: u8,
}

impl Bulge {
    /// For each base of the site without its PAM, the base of the guide that it pairs with.
    pub(crate) fn partners(self, guide_length: usize) -> impl DoubleEndedIterator<Item = Option<usize>> {
        let offset = usize::from(self.offset);
        let [dna, rna] = [self.size, -self.size].map(|size| size.max(0) as usize);
        (0..offset).map(Some).chain(std::iter::repeat_n(None, dna)).chain((offset + rna..guide_length).map(Some))
    }
}

/// What makes a place a site of a pattern. A number converts to the rules that allow that many mismatches.
///
/// ```
/// use bwtsw_gpu::{PamSide, SiteRules};
///
/// let cas12a = SiteRules::from(3).with_pam("TTTV", PamSide::FivePrime).with_bulges(1, 1);
/// ```
#[derive(Clone, Debug, Default)]
pub struct SiteRules {
    pub(crate) mismatches: u32,
    pam: Option<Vec<u8>>,
    pub(crate) pam_side: PamSide,
    dna_bulge: u32,
    rna_bulge: u32,
}

impl From<u32> for SiteRules {
    fn from(mismatches: u32) -> SiteRules {
        SiteRules { mismatches, ..SiteRules::default() }
    }
}

impl From<&SiteRules> for SiteRules {
    fn from(rules: &SiteRules) -> SiteRules {
        rules.clone()
    }
}

impl SiteRules {
    /// Each pattern is then a guide, beside which these bases or IUPAC codes must match. A site spans both.
    pub fn with_pam(self, pam: impl AsRef<[u8]>, side: PamSide) -> SiteRules {
        SiteRules { pam: Some(pam.as_ref().into()), pam_side: side, ..self }
    }

    /// Allows one bulge: up to `dna` more bases in the site, or up to `rna` more in the guide. The limit of each is 4.
    pub fn with_bulges(self, dna: u32, rna: u32) -> SiteRules {
        SiteRules { dna_bulge: dna, rna_bulge: rna, ..self }
    }

    pub(crate) fn pam(&self) -> &[u8] {
        self.pam.as_deref().unwrap_or_default()
    }

    pub(crate) fn has_bulges(&self) -> bool {
        self.dna_bulge > 0 || self.rna_bulge > 0
    }

    /// Whether there is a PAM or a bulge, which only a sweep looks for.
    pub(crate) fn are_for_guides(&self) -> bool {
        self.pam.is_some() || self.has_bulges()
    }

    /// How many counts a pattern has: one for each number of mismatches.
    pub(crate) fn levels(&self) -> usize {
        self.mismatches as usize + 1
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(self.mismatches <= MAX_MISMATCHES, "the mismatches must be from 0 to {MAX_MISMATCHES}");
        ensure!(self.dna_bulge.max(self.rna_bulge) <= MAX_BULGE, "a bulge's size must be from 0 to {MAX_BULGE}");
        let Some(pam) = &self.pam else { return Ok(()) };
        ensure!((1..=MAX_PAM_BASES).contains(&pam.len()), "the PAM must have from 1 to {MAX_PAM_BASES} bases, as NGG");
        check(pam).context("the PAM")
    }

    pub(crate) fn check_guide(&self, guide: &[u8]) -> Result<()> {
        ensure!(
            !self.has_bulges() || guide.len() <= MAX_BASES_WITH_BULGES,
            "a guide may have at most {MAX_BASES_WITH_BULGES} bases with bulges; shorten it, or search without them"
        );
        // Other tools take a guide with its PAM, or with an N for each base of it. That would be a search for two PAMs here.
        let pam = self.pam();
        let parts = match self.pam_side {
            PamSide::ThreePrime => guide.split_at_checked(guide.len().wrapping_sub(pam.len())),
            PamSide::FivePrime => guide.split_at_checked(pam.len()).map(|(end, rest)| (rest, end)),
        };
        let has_pam = parts.is_some_and(|(rest, end)| {
            let is_pam = end.eq_ignore_ascii_case(pam) || end.iter().all(|letter| letter.eq_ignore_ascii_case(&b'N'));
            is_pam && !is_plain(end) && !rest.is_empty() && is_plain(rest)
        });
        ensure!(!has_pam, "{} seems to include the PAM; give the guide alone", quote(guide));
        Ok(())
    }

    /// Each size of bulge, 0 included, with the offsets at which it may stand. These are Cas-OFFinder 3's: a DNA bulge may stand
    /// beside the PAM, and an RNA bulge may take the guide's first base but not its last.
    pub(crate) fn bulges(&self, guide_length: usize) -> impl Iterator<Item = (i8, Range<usize>)> {
        let first_for_dna = usize::from(self.pam_side == PamSide::ThreePrime);
        (-(self.rna_bulge as i8)..=self.dna_bulge as i8).map(move |size| match size {
            0 => (size, 0..1),
            1.. => (size, first_for_dna..first_for_dna + guide_length),
            _ => (size, 0..guide_length.saturating_sub(size.unsigned_abs().into())),
        })
    }

    pub(crate) fn site_length(&self, guide_length: usize, bulge: Bulge) -> usize {
        (guide_length + self.pam().len()).saturating_add_signed(bulge.size.into())
    }
}
