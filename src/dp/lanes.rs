//! Portable SIMD: one value for each of several alignments that are computed side by side.
//!
//! Every operation is a plain loop over the lanes. The compiler turns it into the vector instructions that the function
//! it is inlined into is compiled for.

use std::ops::{Add, BitAnd, BitOr, Not, Sub};

/// 16-bit scores fill an AVX-512 register with this many.
pub const LANES: usize = 32;

pub trait Score:
    Copy + Default + Ord + Into<i32> + BitAnd<Output = Self> + BitOr<Output = Self> + Not<Output = Self>
{
    fn of(value: i32) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn saturating_plus(self, other: Self) -> Self;
    /// Subtraction that saturates at 0. Neither score may be negative.
    fn reduced(self, other: Self) -> Self;
}

macro_rules! scores {
    ($($signed:ty, $unsigned:ty);+) => {$(
        impl Score for $signed {
            #[inline(always)]
            fn of(value: i32) -> Self {
                value as Self
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            #[inline(always)]
            fn saturating_plus(self, other: Self) -> Self {
                self.saturating_add(other)
            }

            #[inline(always)]
            fn reduced(self, other: Self) -> Self {
                (self as $unsigned).saturating_sub(other as $unsigned) as Self
            }
        }
    )+};
}
scores!(i16, u16; i32, u32);

/// A comparison gives all ones in the lanes where it holds, and zeros elsewhere.
#[derive(Clone, Copy)]
pub struct Lanes<T, const N: usize>(pub [T; N]);

impl<T: Score, const N: usize> Lanes<T, N> {
    #[inline(always)]
    pub fn all(value: i32) -> Self {
        Lanes([T::of(value); N])
    }

    /// Lanes past the last item get 0.
    #[inline(always)]
    pub fn gather<I>(items: &[I], value: impl Fn(&I) -> i32) -> Self {
        let mut lanes = Self::all(0);
        lanes.0.iter_mut().zip(items).for_each(|(lane, item)| *lane = T::of(value(item)));
        lanes
    }

    #[inline(always)]
    pub fn get(&self, lane: usize) -> i32 {
        self.0[lane].into()
    }

    #[inline(always)]
    fn combine(mut self, other: Self, operation: impl Fn(T, T) -> T) -> Self {
        for lane in 0..N {
            self.0[lane] = operation(self.0[lane], other.0[lane]);
        }
        self
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        self.combine(other, T::max)
    }

    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        self.combine(other, T::min)
    }

    #[inline(always)]
    pub fn reduced(self, other: Self) -> Self {
        self.combine(other, T::reduced)
    }

    #[inline(always)]
    pub fn saturating_add(self, other: Self) -> Self {
        self.combine(other, T::saturating_plus)
    }

    #[inline(always)]
    pub fn above(self, other: Self) -> Self {
        self.combine(other, |own, other| T::of(-i32::from(own > other)))
    }

    #[inline(always)]
    pub fn equals(self, other: Self) -> Self {
        self.combine(other, |own, other| T::of(-i32::from(own == other)))
    }

    /// `self` is the result of a comparison. Takes `chosen` in the lanes where it held, and `otherwise` in the rest.
    #[inline(always)]
    pub fn select(self, chosen: Self, otherwise: Self) -> Self {
        (self & chosen) | (!self & otherwise)
    }

    #[inline(always)]
    pub fn any(self) -> bool {
        self.0.into_iter().fold(T::default(), T::bitor) != T::default()
    }

    #[inline(always)]
    pub fn greatest(self) -> i32 {
        self.0.into_iter().fold(self.0[0], T::max).into()
    }
}

macro_rules! operators {
    ($($operator:ident, $method:ident, $operation:ident);+) => {$(
        impl<T: Score, const N: usize> $operator for Lanes<T, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.combine(other, T::$operation)
            }
        }
    )+};
}
operators!(Add, add, plus; Sub, sub, minus; BitAnd, bitand, bitand; BitOr, bitor, bitor);

impl<T: Score, const N: usize> Not for Lanes<T, N> {
    type Output = Self;

    #[inline(always)]
    fn not(self) -> Self {
        self.combine(self, |own, _| !own)
    }
}
