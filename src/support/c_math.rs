//! Floating-point steps that must round as bwa's C does.

unsafe extern "C" {
    /// From the C library, as in bwa: scores are truncated, so the last bit can matter.
    pub safe fn erfc(value: f64) -> f64;
}

/// A C cast to `int` on x86-64, where whatever does not fit becomes the least integer.
pub fn truncate(value: f64) -> i32 {
    if value > -2_147_483_649.0 && value < 2_147_483_648.0 { value as i32 } else { i32::MIN }
}

/// A probability on the Phred scale.
pub fn phred(probability: f64) -> f64 {
    -4.343 * probability.ln()
}

/// Rounds as bwa does, by adding 0.499.
pub fn nearest(value: f64) -> i32 {
    truncate(value + 0.499)
}
