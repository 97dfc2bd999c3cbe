//! Numbers as bwa reads them.

use crate::seq::reads::Shard;

/// bwa reads the whole part of any integer, and pipelines pass 2.0 or 2000000.0000000002. It would read `2e6` as 2,
/// so that is refused.
pub fn whole<T: TryFrom<i64>>(text: &str) -> Result<T, String> {
    let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
    let number = match whole {
        "" if !decimals.is_empty() => Some(0),
        _ => whole.parse::<i64>().ok(),
    };
    let number = number.filter(|_| decimals.bytes().all(|byte| byte.is_ascii_digit()));
    let number = number.ok_or("expected a number, written without an exponent")?;
    T::try_from(number).map_err(|_| if number < 0 { "it cannot be negative" } else { "it is too large" }.into())
}

pub fn within<const LEAST: u32, const MOST: u32>(text: &str) -> Result<u32, String> {
    Some(whole(text)?)
        .filter(|number| (LEAST..=MOST).contains(number))
        .ok_or(format!("it must be from {LEAST} to {MOST}"))
}

pub fn up_to<const MOST: u32>(text: &str) -> Result<u32, String> {
    within::<0, MOST>(text)
}

pub fn shard(text: &str) -> Result<Shard, String> {
    let numbers = text.split_once('/').and_then(|(number, count)| number.parse::<u32>().ok().zip(count.parse().ok()));
    let (number, count) = numbers
        .filter(|&(number, count)| (1..=count).contains(&number))
        .ok_or("expected I/N with I from 1 to N, such as 2/8")?;
    Ok(Shard { index: number - 1, count })
}
