//! Splits a slice's records into their columns.

use anyhow::Result;

use super::features::FeatureWriter;
use super::mates::MateLink;
use super::record::{SliceRecord, refusal};
use super::reference::{CramReference, ReferenceWindow};
use super::series::{DataSeries, Series};
use super::tags::{ReadGroupNumbers, TagColumns};
use crate::records::bam_view::FixedFields;
use crate::records::record::flag;

/// The bits of a record's CRAM flags.
const HAS_QUALITIES: i32 = 1;
const DETACHED: i32 = 2;
const HAS_MATE_DOWNSTREAM: i32 = 4;
const HAS_NO_BASES: i32 = 8;

pub struct RecordColumns<'a> {
    pub series: DataSeries,
    pub tags: TagColumns,
    features: FeatureWriter,
    window: ReferenceWindow<'a>,
    read_groups: &'a ReadGroupNumbers,
    /// The previous record's position, if positions are stored as differences: all records are then sorted and on one contig.
    previous: Option<i32>,
    /// The current record's bases.
    letters: Vec<u8>,
}

impl<'a> RecordColumns<'a> {
    /// `start` is the first position of a slice on one contig. Without it, each record stores its own contig.
    pub fn new(
        reference: &'a CramReference,
        read_groups: &'a ReadGroupNumbers,
        start: Option<i32>,
        records: &[SliceRecord],
    ) -> Self {
        let mut series = DataSeries::default();
        let total = |size: fn(&FixedFields) -> usize| records.iter().map(|record| size(&record.view.fixed)).sum();
        series.0[Series::Qualities as usize].reserve_exact(total(|fixed| fixed.bases as usize));
        series.0[Series::Name as usize].reserve_exact(total(|fixed| fixed.name_length.into()));
        RecordColumns {
            series,
            tags: TagColumns::default(),
            features: FeatureWriter::default(),
            window: ReferenceWindow::new(reference, start.is_some()),
            read_groups,
            previous: start,
            letters: Vec::new(),
        }
    }

    /// Returns the CRAM flag that goes with the link.
    fn mate(&mut self, fixed: &FixedFields, link: MateLink) -> i32 {
        match link {
            MateLink::Detached => {
                // htslib would flag a single read as paired if these were set.
                let has = |flag| i32::from(fixed.has(flag::PAIRED) && fixed.has(flag));
                self.series.number(Series::MateFlags, has(flag::MATE_REVERSE) | has(flag::MATE_UNMAPPED) << 1);
                self.series.number(Series::MateContig, fixed.mate_contig);
                self.series.number(Series::MatePosition, fixed.mate_position.wrapping_add(1));
                self.series.number(Series::TemplateLength, fixed.template_length);
                DETACHED
            }
            MateLink::Before(distance) => {
                self.series.number(Series::MateDistance, distance as i32);
                HAS_MATE_DOWNSTREAM
            }
            MateLink::After => 0,
        }
    }

    pub fn push(&mut self, record: &SliceRecord, link: MateLink) -> Result<()> {
        let SliceRecord { view, length, is_past_end, .. } = record;
        let fixed = &view.fixed;
        let mut cram_flags = self.mate(fixed, link) | if fixed.bases == 0 { HAS_NO_BASES } else { 0 };
        let series = &mut self.series;
        if view.has_qualities() {
            cram_flags |= HAS_QUALITIES;
            series.bytes(Series::Qualities, view.qualities());
        }
        series.number(Series::Flags, fixed.flags.into());
        series.number(Series::CramFlags, cram_flags);
        let position = fixed.position + 1;
        let origin = self.previous.as_mut().map(|previous| std::mem::replace(previous, position));
        if origin.is_none() {
            series.number(Series::Contig, fixed.contig);
        }
        series.number(Series::Length, *length as i32);
        series.number(Series::Position, position - origin.unwrap_or(0));
        series.text(Series::Name, view.name());

        self.letters.clear();
        view.spell(&mut self.letters);
        self.letters.resize(*length, b'N');
        let mut restored = None;
        if fixed.has(flag::UNMAPPED) {
            series.bytes(Series::UnmappedBases, &self.letters);
        } else {
            restored = self.features.push(series, &mut self.window, view, &self.letters).filter(|_| !is_past_end);
            series.number(Series::MappingQuality, fixed.mapq.into());
        }
        self.tags.push(series, view, self.read_groups, restored, *is_past_end).map_err(|cause| refusal(view, cause))
    }
}
