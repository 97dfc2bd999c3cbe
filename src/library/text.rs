//! Suffix sorting of one text.

use std::sync::mpsc::sync_channel;

use anyhow::{anyhow, ensure};
use rayon::prelude::*;

use super::error::Error;
use super::sorter::Sorter;
use crate::seq::packed::PackedDna;
use crate::seq::{AMBIGUOUS, encode};
use crate::sufsort::Rows;
use crate::sufsort::{self, Block, NO_SAMPLES};
use crate::support::threads;

/// A text of A, C, G and T, at two bits a base.
pub struct Dna(PackedDna);

impl Dna {
    /// Takes either case, and refuses any other letter.
    pub fn from_ascii(letters: &[u8]) -> Result<Dna, Error> {
        if let Some(offset) = letters.par_iter().position_first(|&letter| encode(letter) == AMBIGUOUS) {
            return Err(Error(anyhow!(
                "'{}' at offset {offset} is not A, C, G or T; replace it",
                letters[offset].escape_ascii()
            )));
        }
        PackedDna::from_symbols(letters, encode).map(Dna).map_err(Error)
    }

    /// The text in upper case.
    pub fn to_ascii(&self) -> Vec<u8> {
        (0..self.len()).into_par_iter().map(|position| b"ACGT"[usize::from(self.0.symbol(position))]).collect()
    }

    /// The number of bases.
    pub fn len(&self) -> u64 {
        self.0.len()
    }

    /// Whether there are no bases.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// The Burrows-Wheeler transform of a text of n bases. It has n + 1 rows, and row 0 is the empty suffix.
#[non_exhaustive]
pub struct Bwt {
    /// The base before each row's suffix, with the primary row left out.
    pub symbols: Dna,
    /// The row of the whole text, which no base precedes.
    pub primary: u64,
}

impl Sorter {
    /// Hands the suffix array to `sink` in consecutive pieces, so that it never has to exist as a whole.
    /// The empty suffix is left out. An error from `sink` stops the sort.
    ///
    /// ```
    /// # use bwtsw_gpu::{Dna, Error, Resources, Sorter};
    /// let mut suffixes = 0;
    /// Sorter::new(Resources::default()).sort_blockwise(&Dna::from_ascii(b"GATTACA")?, |positions| {
    ///     suffixes += positions.len();
    ///     Ok::<_, Error>(())
    /// })?;
    /// assert_eq!(suffixes, 7);
    /// # Ok::<_, Error>(())
    /// ```
    pub fn sort_blockwise<E: From<Error>>(
        &self,
        text: &Dna,
        sink: impl FnMut(&[u64]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.positions(text, 0, sink)
    }

    fn positions<E: From<Error>>(
        &self,
        text: &Dna,
        kept_bytes: u64,
        mut sink: impl FnMut(&[u64]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut taken = Ok(());
        let sorted = sufsort::sort(
            &self.machine,
            &text.0,
            &[],
            Rows::ALL,
            1,
            PackedDna::bytes_for(text.len()) + kept_bytes,
            &mut |block| {
                if block.first_row > 0 {
                    taken = sink(&block.samples);
                }
                ensure!(taken.is_ok(), "the sink stopped the sort");
                Ok(())
            },
        );
        taken.and(sorted.map_err(|error| Error(error).into()))
    }

    /// The starts of the non-empty suffixes, in sorted order.
    ///
    /// ```
    /// # use bwtsw_gpu::{Dna, Error, Resources, Sorter};
    /// let sorter = Sorter::new(Resources::default());
    /// assert_eq!(sorter.suffix_array(&Dna::from_ascii(b"GATTACA")?)?, [6, 4, 1, 5, 0, 3, 2]);
    /// # Ok::<_, Error>(())
    /// ```
    pub fn suffix_array(&self, text: &Dna) -> Result<Vec<u64>, Error> {
        let mut array = Vec::new();
        // Page faults are slow, so the array is touched now, while a GPU may still be opening. If it does not fit, the sort refuses.
        if self.machine.host.fits(PackedDna::bytes_for(text.len()) + 8 * text.len()) {
            array.par_extend(rayon::iter::repeat_n(0, text.len() as usize));
            array.clear();
        }
        self.positions(text, 8 * text.len(), |positions| {
            array.par_extend(positions);
            Ok(())
        })?;
        Ok(array)
    }

    /// The BWT, without ever holding the suffix array.
    ///
    /// ```
    /// # use bwtsw_gpu::{Dna, Error, Resources, Sorter};
    /// let bwt = Sorter::new(Resources::default()).bwt(&Dna::from_ascii(b"GATTACA")?)?;
    /// assert_eq!((&bwt.symbols.to_ascii()[..], bwt.primary), (&b"ACTGATA"[..], 5));
    /// # Ok::<_, Error>(())
    /// ```
    pub fn bwt(&self, text: &Dna) -> Result<Bwt, Error> {
        let (sender, blocks) = sync_channel::<Block>(8);
        // Page faults are slow, so another thread puts the result together during the sort.
        let joiner = threads::spawn(move || {
            let mut symbols = PackedDna::zeroed(0)?;
            let mut primary = 0;
            for block in blocks {
                primary = block.primary.unwrap_or(primary);
                block
                    .around_primary()
                    .into_iter()
                    .try_for_each(|(from, count)| symbols.append(&block.symbols, from, count))?;
            }
            Ok(Bwt { symbols: Dna(symbols), primary })
        });
        let joiner = joiner.map_err(Error)?;
        let mut send = move |block| sender.send(block).map_err(|_| anyhow!("the result could not be stored"));
        let sorted = sufsort::sort(
            &self.machine,
            &text.0,
            &[],
            Rows::ALL,
            NO_SAMPLES,
            2 * PackedDna::bytes_for(text.len()),
            &mut send,
        );
        drop(send);
        let bwt: anyhow::Result<Bwt> = joiner.join().expect("joining blocks does not panic");
        bwt.and_then(|bwt| sorted.map(|()| bwt)).map_err(Error)
    }
}
