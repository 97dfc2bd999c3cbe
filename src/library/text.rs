//! Suffix sorting of one text.

use std::sync::mpsc::sync_channel;

use anyhow::{Result, anyhow, ensure};
use rayon::prelude::*;

use self::sealed::AnyText;
use super::bytes::{bwt_of_bytes, sort_bytes, suffix_array_of_bytes};
use super::error::Error;
use super::sorter::Sorter;
use crate::seq::packed::PackedDna;
use crate::seq::{AMBIGUOUS, encode};
use crate::sufsort::Rows;
use crate::sufsort::{self, Block, NO_SAMPLES};
use crate::support::huge_pages::touched_vec;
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

/// What a [`Sorter`] takes: [`Dna`], or any bytes, such as a `[u8]`, a `Vec<u8>` or a `str`.
///
/// Bytes compare by their values, and a suffix that is a prefix of another comes first.
pub trait Text: sealed::Sealed {
    /// The symbols of its [`Bwt`]: `Dna` for `Dna`, and `Vec<u8>` for bytes.
    type Symbols;

    #[doc(hidden)]
    fn bwt_by(&self, sorter: &Sorter) -> Result<Bwt<Self::Symbols>, Error>;
}

mod sealed {
    pub enum AnyText<'a> {
        Dna(&'a crate::library::text::Dna),
        Bytes(&'a [u8]),
    }

    pub trait Sealed {
        fn as_any_text(&self) -> AnyText<'_>;
    }
}

impl sealed::Sealed for Dna {
    fn as_any_text(&self) -> AnyText<'_> {
        AnyText::Dna(self)
    }
}

impl Text for Dna {
    type Symbols = Dna;

    fn bwt_by(&self, sorter: &Sorter) -> Result<Bwt, Error> {
        sorter.bwt_of_dna(self).map_err(Error)
    }
}

impl<T: AsRef<[u8]> + ?Sized> sealed::Sealed for T {
    fn as_any_text(&self) -> AnyText<'_> {
        AnyText::Bytes(self.as_ref())
    }
}

impl<T: AsRef<[u8]> + ?Sized> Text for T {
    type Symbols = Vec<u8>;

    fn bwt_by(&self, sorter: &Sorter) -> Result<Bwt<Vec<u8>>, Error> {
        let (symbols, primary) = bwt_of_bytes(&sorter.machine, self.as_ref()).map_err(Error)?;
        Ok(Bwt { symbols, primary })
    }
}

/// The Burrows-Wheeler transform of a text of n symbols. It has n + 1 rows, and row 0 is the empty suffix.
#[non_exhaustive]
pub struct Bwt<Symbols = Dna> {
    /// The symbol before each row's suffix, with the primary row left out.
    pub symbols: Symbols,
    /// The row of the whole text, which no symbol precedes.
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
        text: &(impl Text + ?Sized),
        mut sink: impl FnMut(&[u64]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut taken = Ok(());
        let sorted = self.positions(text.as_any_text(), 0, &mut |positions| {
            taken = sink(positions);
            ensure!(taken.is_ok(), "the sink stopped the sort");
            Ok(())
        });
        taken.and(sorted.map_err(|error| Error(error).into()))
    }

    fn positions(&self, text: AnyText, kept_bytes: u64, sink: &mut dyn FnMut(&[u64]) -> Result<()>) -> Result<()> {
        let sink = &mut |block: Block| if block.first_row > 0 { sink(&block.samples) } else { Ok(()) };
        match text {
            AnyText::Dna(text) => self.sort_dna(text, 1, kept_bytes, sink),
            AnyText::Bytes(bytes) => sort_bytes(&self.machine, bytes, 1, kept_bytes, sink),
        }
    }

    fn sort_dna(&self, text: &Dna, interval: u64, kept: u64, sink: &mut dyn FnMut(Block) -> Result<()>) -> Result<()> {
        let reserved = PackedDna::bytes_for(text.len()) + kept;
        sufsort::sort_marked(&self.machine, &text.0, &[], Rows::ALL, interval, reserved, sink)
    }

    /// The starts of the non-empty suffixes, in sorted order.
    ///
    /// ```
    /// # use bwtsw_gpu::{Dna, Error, Resources, Sorter};
    /// let sorter = Sorter::new(Resources::default());
    /// assert_eq!(sorter.suffix_array(&Dna::from_ascii(b"GATTACA")?)?, [6, 4, 1, 5, 0, 3, 2]);
    /// assert_eq!(sorter.suffix_array(b"banana")?, [5, 3, 1, 0, 4, 2]);
    /// # Ok::<_, Error>(())
    /// ```
    pub fn suffix_array(&self, text: &(impl Text + ?Sized)) -> Result<Vec<u64>, Error> {
        let array = match text.as_any_text() {
            AnyText::Dna(text) => self.suffix_array_of_dna(text),
            AnyText::Bytes(bytes) => suffix_array_of_bytes(&self.machine, bytes),
        };
        array.map_err(Error)
    }

    fn suffix_array_of_dna(&self, text: &Dna) -> Result<Vec<u64>> {
        let length = text.len();
        let mut array = Vec::new();
        // Page faults are slow, so the array is touched now, while a GPU may still be opening. If it does not fit, the sort refuses.
        if self.machine.host.fits(PackedDna::bytes_for(length) + 8 * length) {
            array = touched_vec(length as usize);
        }
        self.positions(AnyText::Dna(text), 8 * length, &mut |positions| {
            array.par_extend(positions);
            Ok(())
        })?;
        Ok(array)
    }

    /// For each suffix in `suffix_array`, the length of the prefix that it shares with the one before; 0 for the first.
    ///
    /// It takes linear time on the CPU, and refuses an array that is not the text's
    /// [`suffix_array`](Sorter::suffix_array).
    ///
    /// ```
    /// # use bwtsw_gpu::{Error, Resources, Sorter};
    /// let sorter = Sorter::new(Resources::default());
    /// assert_eq!(sorter.lcp_array(b"banana", &sorter.suffix_array(b"banana")?)?, [0, 1, 3, 0, 0, 2]);
    /// # Ok::<_, Error>(())
    /// ```
    pub fn lcp_array(&self, text: &(impl Text + ?Sized), suffix_array: &[u64]) -> Result<Vec<u64>, Error> {
        let lengths = match text.as_any_text() {
            AnyText::Dna(text) => sufsort::lcp_array(&self.machine, &text.to_ascii(), suffix_array, text.len()),
            AnyText::Bytes(bytes) => sufsort::lcp_array(&self.machine, bytes, suffix_array, 0),
        };
        lengths.map_err(Error)
    }

    /// The BWT, without ever holding the suffix array.
    ///
    /// ```
    /// # use bwtsw_gpu::{Dna, Error, Resources, Sorter};
    /// let sorter = Sorter::new(Resources::default());
    /// let bwt = sorter.bwt(&Dna::from_ascii(b"GATTACA")?)?;
    /// assert_eq!((&bwt.symbols.to_ascii()[..], bwt.primary), (&b"ACTGATA"[..], 5));
    /// let bwt = sorter.bwt(b"banana")?;
    /// assert_eq!((&bwt.symbols[..], bwt.primary), (&b"annbaa"[..], 4));
    /// # Ok::<_, Error>(())
    /// ```
    pub fn bwt<T: Text + ?Sized>(&self, text: &T) -> Result<Bwt<T::Symbols>, Error> {
        text.bwt_by(self)
    }

    fn bwt_of_dna(&self, text: &Dna) -> Result<Bwt> {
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
        })?;
        let mut send = move |block| sender.send(block).map_err(|_| anyhow!("the result could not be stored"));
        let sorted = self.sort_dna(text, NO_SAMPLES, PackedDna::bytes_for(text.len()), &mut send);
        drop(send);
        let bwt: Result<Bwt> = joiner.join().expect("joining blocks does not panic");
        bwt.and_then(|bwt| sorted.map(|()| bwt))
    }
}
