//! Compresses a slice's columns into blocks, and writes the compression header that tells a reader where each column is.

use anyhow::Result;

use super::codecs::{BlockCompressor, Contents, CramVersion};
use super::framing::{BlockContent, plain_block, put_block, put_integer, put_with_length};
use super::series::{DataSeries, SERIES, ValueKind};
use super::tags::{END_OF_TEXT, TagColumns, TagLayout};

/// Encodings, as the specification numbers them.
const EXTERNAL: u8 = 1;
const HUFFMAN: u8 = 3;
const BYTE_ARRAY_LEN: u8 = 4;
const BYTE_ARRAY_STOP: u8 = 5;

fn encoding(kind: u8, parameters: &[&[u8]]) -> Vec<u8> {
    let mut bytes = vec![kind];
    put_with_length(&mut bytes, &parameters.concat());
    bytes
}

fn integer(number: i32) -> Vec<u8> {
    let mut bytes = Vec::new();
    put_integer(&mut bytes, number);
    bytes
}

/// A code of one symbol, which takes no bits. `value` is in ITF-8.
fn constant(value: &[u8]) -> Vec<u8> {
    encoding(HUFFMAN, &[&[1], value, &[1, 0]])
}

/// The one value of a column of ITF-8 numbers, if it has no other.
fn only_integer(data: &[u8]) -> Option<&[u8]> {
    let width = 1 + data.first()?.leading_ones().min(4) as usize;
    let (first, later) = data.split_at_checked(width)?;
    data.starts_with(later).then_some(first)
}

fn put_map(bytes: &mut Vec<u8>, entries: &[Vec<u8>]) {
    put_with_length(bytes, &[integer(entries.len() as i32), entries.concat()].concat());
}

pub struct SliceBlocks {
    pub compression_header: Vec<u8>,
    /// The core block, which is empty, and the external ones.
    pub bytes: Vec<u8>,
    /// The content IDs of the external blocks.
    pub content_ids: Vec<i32>,
}

impl SliceBlocks {
    /// `has_differences` says that each position is stored as its distance from the previous one.
    pub fn new(series: &DataSeries, tags: &TagColumns, has_differences: bool, version: CramVersion) -> Result<Self> {
        let mut compressor = BlockCompressor::new(version);
        let mut bytes = plain_block(BlockContent::Core, &[]);
        let mut content_ids = Vec::new();
        let mut add_block = |id: i32, data: &[u8], contents: Contents| -> Result<Vec<u8>> {
            if !data.is_empty() {
                let (method, stored) = compressor.compress(data, contents)?;
                put_block(&mut bytes, method, BlockContent::External, id, &stored, data.len());
                content_ids.push(id);
            }
            Ok(integer(id))
        };

        let mut of_series = Vec::new();
        for (id, (&(key, kind, contents), data)) in (1..).zip(SERIES.iter().zip(&series.0)) {
            let encoding = match kind {
                // htsjdk needs an encoding for the qualities even if there are none.
                _ if data.is_empty() && key != b"QS" => continue,
                ValueKind::Terminated => encoding(BYTE_ARRAY_STOP, &[&[0], &add_block(id, data, contents)?]),
                _ => match only_integer(data).filter(|_| kind == ValueKind::Integer) {
                    Some(value) => constant(value),
                    None => encoding(EXTERNAL, &[&add_block(id, data, contents)?]),
                },
            };
            of_series.push([&key[..], &encoding].concat());
        }
        let mut of_tags = Vec::new();
        for column in &tags.columns {
            let contents = if let TagLayout::Text = column.layout { Contents::Text } else { Contents::Numbers };
            let id = add_block(column.key, &column.data, contents)?;
            let external = encoding(EXTERNAL, &[&id]);
            let encoding = match column.layout {
                TagLayout::Fixed(width) => encoding(BYTE_ARRAY_LEN, &[&constant(&[width as u8]), &external]),
                TagLayout::Text => encoding(BYTE_ARRAY_STOP, &[&[END_OF_TEXT], &id]),
                TagLayout::Array => encoding(BYTE_ARRAY_LEN, &[&external, &external]),
            };
            of_tags.push([id, encoding].concat());
        }

        let mut dictionary = b"TD".to_vec();
        put_with_length(&mut dictionary, &tags.dictionary);
        // A substitution's code is its rank among the four other letters.
        let substitutions = [&b"SM"[..], &[0b00_01_10_11; 5]].concat();
        let differences = vec![b'A', b'P', has_differences.into()];
        let mut header = Vec::new();
        put_map(&mut header, &[b"RN\x01".to_vec(), differences, b"RR\x01".to_vec(), substitutions, dictionary]);
        put_map(&mut header, &of_series);
        put_map(&mut header, &of_tags);
        Ok(SliceBlocks {
            compression_header: plain_block(BlockContent::CompressionHeader, &header),
            bytes,
            content_ids,
        })
    }
}
