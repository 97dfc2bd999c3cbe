//! The letters of a Kaiju index. Their codes count from 1, and 0 ends a sequence.

use std::str::FromStr;

const PROTEIN: &str = "ACDEFGHIKLMNPQRSTVWYX";
/// The end marker, as the files spell it.
pub const END_LETTER: u8 = b'*';
/// One more than the highest code.
pub const MOST_CODES: usize = 32;

/// The last letter also stands for every letter that is not among them.
#[derive(Clone, Debug)]
pub struct KaijuAlphabet(String);

impl Default for KaijuAlphabet {
    fn default() -> Self {
        KaijuAlphabet(PROTEIN.into())
    }
}

impl FromStr for KaijuAlphabet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let letters = match text {
            "protein" => PROTEIN,
            "DNA" => "ACGTN",
            "RNA" => "ACGUN",
            letters => letters,
        };
        let upper = letters.to_ascii_uppercase().into_bytes();
        let is_new_letter = |(at, letter): (usize, &u8)| letter.is_ascii_uppercase() && !upper[..at].contains(letter);
        // Another spelling of a name would be taken for its letters.
        let is_misspelt = ["PROTEIN", "DNA", "RNA"].iter().any(|name| name.as_bytes() == upper);
        match upper.len() >= 2 && !is_misspelt && upper.iter().enumerate().all(is_new_letter) {
            true => Ok(KaijuAlphabet(letters.into())),
            false => Err("expected protein, DNA, RNA, or two or more different letters".into()),
        }
    }
}

impl KaijuAlphabet {
    /// The letter of each code.
    pub fn letters(&self) -> Vec<u8> {
        [&[END_LETTER], self.0.as_bytes()].concat()
    }

    pub fn last_code(&self) -> u8 {
        self.0.len() as u8
    }

    /// The code of a letter in either case, if the alphabet has it.
    pub fn code_of(&self, letter: u8) -> Option<u8> {
        self.0.bytes().position(|own| own.eq_ignore_ascii_case(&letter)).map(|at| at as u8 + 1)
    }
}
