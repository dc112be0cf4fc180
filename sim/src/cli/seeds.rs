//! Reading `--seeds`, `--shard` and `--time`.

use std::{ops::Range, time::Duration};

/// `N` means `0..N`.
pub fn seeds(text: &str) -> Result<Range<u64>, String> {
    let (start, end) = text.split_once("..").unwrap_or(("0", text));
    let number = |text: &str| {
        text.parse().map_err(|_| "give a count, as in 1000, or a range, as in 500..600")
    };
    let seeds = number(start)?..number(end)?;
    if seeds.is_empty() { Err("that is zero seeds: give at least one".into()) } else { Ok(seeds) }
}

/// `I/N`, counted from 1; the result counts from 0.
pub fn shard(text: &str) -> Result<(u64, u64), String> {
    let numbers = text.split_once('/').and_then(|(i, n)| Some((i.parse().ok()?, n.parse().ok()?)));
    match numbers {
        Some((index, count)) if (1..=count).contains(&index) => Ok((index - 1, count)),
        _ => Err("give I/N with I from 1 to N, as in 2/4".into()),
    }
}

/// A length of time such as `30s` or `5m`.
pub fn time(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(time) if time.is_zero() => Err("that is no time at all".into()),
        time => time.map_err(|error| format!("{error}; give a time such as 30s or 5m")),
    }
}

/// Where a commit's seeds start: below 2^48, so that any JSON reader keeps a seed exact.
pub fn of_commit(hash: &str) -> u64 {
    let fencepost_core::Id(bytes) = hash.trim().to_ascii_lowercase().as_str().into();
    (u128::from_be_bytes(bytes) >> 80) as u64
}
