//! CRAM's data series: one column for each field of the records. Each gets an external block.

use super::codecs::Contents;
use super::framing::put_integer;

#[derive(Clone, Copy, PartialEq)]
pub enum Series {
    Flags,
    CramFlags,
    Contig,
    Length,
    Position,
    ReadGroup,
    MateFlags,
    MateContig,
    MatePosition,
    TemplateLength,
    MateDistance,
    TagList,
    Features,
    FeaturePosition,
    Deletion,
    Skip,
    Padding,
    HardClip,
    MappingQuality,
    FeatureCode,
    Substitution,
    UnmappedBases,
    Qualities,
    Name,
    Insertion,
    Clip,
    Bases,
}

/// How the values of a series follow each other.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueKind {
    Integer,
    Byte,
    /// Strings that end in NUL.
    Terminated,
}

/// The key, the values and the contents of each series, in the order of `Series`.
pub const SERIES: [(&[u8; 2], ValueKind, Contents); Series::Bases as usize + 1] = {
    use Contents::*;
    use ValueKind::*;
    [
        (b"BF", Integer, Correlated),
        (b"CF", Integer, Counts),
        (b"RI", Integer, Numbers),
        (b"RL", Integer, Numbers),
        (b"AP", Integer, Numbers),
        (b"RG", Integer, Numbers),
        (b"MF", Integer, Counts),
        (b"NS", Integer, Numbers),
        (b"NP", Integer, Numbers),
        (b"TS", Integer, Numbers),
        (b"NF", Integer, Numbers),
        (b"TL", Integer, Numbers),
        (b"FN", Integer, Counts),
        (b"FP", Integer, Numbers),
        (b"DL", Integer, Counts),
        (b"RS", Integer, Numbers),
        (b"PD", Integer, Counts),
        (b"HC", Integer, Numbers),
        (b"MQ", Integer, Numbers),
        (b"FC", Byte, Counts),
        (b"BS", Byte, Counts),
        (b"BA", Byte, Correlated),
        (b"QS", Byte, Correlated),
        (b"RN", Terminated, Names),
        (b"IN", Terminated, Text),
        (b"SC", Terminated, Text),
        (b"BB", Terminated, Text),
    ]
};

#[derive(Default)]
pub struct DataSeries(pub [Vec<u8>; SERIES.len()]);

impl DataSeries {
    #[inline]
    pub fn number(&mut self, series: Series, number: i32) {
        put_integer(&mut self.0[series as usize], number);
    }

    #[inline]
    pub fn bytes(&mut self, series: Series, bytes: &[u8]) {
        self.0[series as usize].extend_from_slice(bytes);
    }

    #[inline]
    pub fn text(&mut self, series: Series, text: &[u8]) {
        self.bytes(series, text);
        self.bytes(series, &[0]);
    }
}
