//! Seeded texts and reads.

/// SplitMix64, so that a seed means the same everywhere.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        (crate::support::scramble(self.0) % limit as u64) as usize
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn codes(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.below(4) as u8).collect()
    }
}

/// Random text, single bases, short periods, a text written twice, a Fibonacci word and a satellite.
pub fn hard_texts(random: &mut Random, length: usize) -> Vec<Vec<u8>> {
    let periodic = |unit: &[u8]| unit.iter().copied().cycle().take(length).collect::<Vec<u8>>();
    let mut fibonacci = vec![0, 1];
    let mut previous = vec![0];
    while fibonacci.len() < length {
        (fibonacci, previous) = ([&fibonacci[..], &previous].concat(), fibonacci);
    }
    let mut satellite = periodic(&random.codes(17));
    satellite.iter_mut().for_each(|code| *code ^= u8::from(random.below(200) == 0));
    let units =
        [vec![0], vec![3], vec![0, 1], vec![2, 0, 0], random.codes(171), random.codes(length.div_ceil(2)), fibonacci];
    units.iter().map(|unit| periodic(unit)).chain([random.codes(length), satellite]).collect()
}

pub fn letters(codes: &[u8]) -> String {
    codes.iter().map(|&code| char::from(b"ACGTN"[usize::from(code)])).collect()
}

pub fn reverse_complement(codes: &[u8]) -> Vec<u8> {
    crate::seq::oriented(codes, true).into_owned()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Changes {
    Substitutions,
    WithIndels,
}

/// A copy with about `rate` changes in a thousand bases, some of them Ns.
pub fn mutate(random: &mut Random, codes: &[u8], rate: usize, changes: Changes) -> Vec<u8> {
    let gaps = changes == Changes::WithIndels;
    let mut copy = Vec::new();
    let mut rest = codes.iter();
    while let Some(&code) = rest.next() {
        let length = 1 + random.below(2) * random.below(5);
        match (random.below(1000) < rate).then(|| random.below(12)) {
            Some(0) => copy.push(4),
            Some(1) if gaps && !copy.is_empty() => drop(rest.nth(length - 1)),
            Some(2) if gaps => copy.extend(random.codes(length)),
            Some(_) => copy.push((code + 1 + random.below(3) as u8) % 4),
            None => copy.push(code),
        }
    }
    copy
}

/// Text made of unique stretches, tandem repeats and diverged copies of its own earlier parts.
pub fn repeat_rich(random: &mut Random, length: usize) -> Vec<u8> {
    let mut codes = random.codes(40);
    while codes.len() < length {
        let size = 10 + random.below(300);
        let start = random.below(codes.len());
        let unit = 1 + random.below(6);
        let rate = random.below(60);
        let source = match random.below(6) {
            0 => random.codes(unit).into_iter().cycle().take(size / 3).collect(),
            1 => codes[start..codes.len().min(start + size)].to_vec(),
            2 => reverse_complement(&codes[start..codes.len().min(start + size)]),
            _ => random.codes(size),
        };
        codes.extend(mutate(random, &source, rate, Changes::WithIndels).iter().map(|code| code % 4));
    }
    codes.truncate(length);
    codes
}

/// Each flag with one chance in four, and then one of its values.
pub fn flags(random: &mut Random, choices: &[(&str, &[&str])]) -> String {
    let mut flag =
        |(flag, values): &(&str, &[&str])| random.one_in(4).then(|| format!("{flag} {} ", random.pick(values)));
    choices.iter().filter_map(&mut flag).collect()
}

/// The seeds of a randomised test. BWTSW_TEST_CASES sets their number and BWTSW_TEST_SEED the first.
pub fn seeds(usual_count: u64) -> std::ops::Range<u64> {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("BWTSW_TEST_SEED", 0);
    first..first + setting("BWTSW_TEST_CASES", usual_count)
}
