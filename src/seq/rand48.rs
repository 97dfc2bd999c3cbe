//! POSIX's rand48 generator, which decides bwa's ambiguous bases and its choice among equal hits.

/// The period of the bases. It is this short because they are bits 17 and 18 of a state whose low bits depend on no higher ones.
pub const BASE_CYCLE: u64 = 1 << 19;

pub struct Rand48(u64);

impl Rand48 {
    /// As `srand48`.
    pub fn new(seed: u32) -> Self {
        Rand48(u64::from(seed) << 16 | 0x330e)
    }

    fn advance(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(0x5_deec_e66d).wrapping_add(11);
        self.0 & ((1 << 48) - 1)
    }

    /// The low two bits of `lrand48`.
    pub fn base(&mut self) -> u64 {
        self.advance() >> 17 & 3
    }

    /// As `drand48`.
    pub fn fraction(&mut self) -> f64 {
        self.advance() as f64 / (1u64 << 48) as f64
    }
}
