//! Difference covers. The positions whose residue modulo the period is in the cover are the sample. For any two positions
//! there is an offset below the period that takes both into the sample.

/// The residues of Colbourn and Ling's cover, of which there are at most 6r+4 for a period up to
/// 24r²+36r+13.
fn residues(period: u64) -> Vec<u64> {
    let r = (0..).find(|r| 24 * r * r + 36 * r + 13 >= period).expect("the search is unbounded");
    let gaps = [(1, r), (r + 1, 1), (2 * r + 1, r), (4 * r + 3, 2 * r + 1), (2 * r + 2, r + 1), (1, r)];
    let mut residues = vec![0];
    for gap in gaps.into_iter().flat_map(|(gap, times)| std::iter::repeat_n(gap, times as usize)) {
        residues.push((residues[residues.len() - 1] + gap) % period);
    }
    residues.sort_unstable();
    residues.dedup();
    residues
}

/// How many positions below `length` are sampled.
pub fn sample_count(period: u64, length: u64) -> u64 {
    residues(period).iter().map(|residue| length.saturating_sub(*residue).div_ceil(period)).sum()
}

pub struct Cover {
    /// A power of two, from 64.
    pub period: u64,
    pub residues: u64,
    /// For each distance, a residue of the cover that has another at that distance.
    pub meeting_residues: Vec<u32>,
    /// Each residue's place among the residues.
    pub ordinals: Vec<u32>,
    /// One bit for each position of a period, set where it is sampled.
    pub members: Vec<u32>,
}

impl Cover {
    /// The size of the three tables.
    pub fn bytes_for(period: u64) -> u64 {
        (2 * period + period / 32) * size_of::<u32>() as u64
    }

    pub fn new(period: u64) -> Cover {
        let residues = residues(period);
        let size = period as usize;
        let mut meeting_residues = vec![0; size];
        let mut ordinals = vec![0; size];
        let mut members = vec![0; size / 32];
        for (ordinal, &residue) in residues.iter().enumerate() {
            ordinals[residue as usize] = ordinal as u32;
            members[residue as usize / 32] |= 1 << (residue % 32);
            for other in &residues {
                meeting_residues[((other + period - residue) % period) as usize] = residue as u32;
            }
        }
        Cover { period, residues: residues.len() as u64, meeting_residues, ordinals, members }
    }

    /// The offset, below the period, at which both positions are sampled.
    #[inline]
    pub fn meeting_offset(&self, left: u64, right: u64) -> u64 {
        let residue = self.meeting_residues[(right.wrapping_sub(left) & (self.period - 1)) as usize];
        u64::from(residue).wrapping_sub(left) & (self.period - 1)
    }

    /// How many sampled positions come before the sampled `position`.
    #[inline]
    pub fn sample_index(&self, position: u64) -> usize {
        let ordinal = self.ordinals[(position & (self.period - 1)) as usize];
        ((position >> self.period.trailing_zeros()) * self.residues) as usize + ordinal as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sufsort::plan::periods;

    #[test]
    fn every_distance_is_covered() {
        for period in periods() {
            let cover = Cover::new(period);
            let sampled = |position: u64| cover.members[(position % period / 32) as usize] >> (position % 32) & 1 == 1;
            for distance in 0..period {
                let offset = cover.meeting_offset(1234, 1234 + distance);
                assert!(sampled(1234 + offset) && sampled(1234 + distance + offset), "{period} {distance}");
            }
            assert_eq!(sample_count(period, 1000), (0..1000).filter(|&position| sampled(position)).count() as u64);
        }
    }
}
