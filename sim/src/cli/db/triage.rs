//! What dead messages and quarantined events have in common: paging, asking, and acting on many.

use std::fmt::{Debug, Display};
use std::io::{self, IsTerminal, Write};
use std::pin::pin;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Result;
use super::listing::{Cell, Listing};
use super::spool::Spool;
use crate::cli::redaction::{redact_message, redact_text};
use crate::cli::{Outcome, Output, Report};

/// How many are listed, or acted on, at a time.
pub const PAGE: u32 = 256;

#[derive(clap::Args)]
pub struct Limit {
    /// List at most this many
    #[arg(long, value_name = "N", default_value = "100")]
    limit: usize,
}

impl Limit {
    /// Writes the first of `rows` to `listing`, and reports whether there are more.
    pub async fn list_rows<const WIDTH: usize>(
        &self,
        mut listing: Listing<'_, WIDTH>,
        rows: impl Stream<Item = Result<[Cell; WIDTH]>>,
    ) -> Outcome {
        let mut rows = pin!(rows);
        let has_more = loop {
            match rows.try_next().await? {
                Some(row) if listing.count_rows() < self.limit && listing.is_open() => {
                    listing.push(row)
                }
                next_row => break next_row.is_some(),
            }
        };
        listing.finish();
        let mut report = Report::default();
        report.set("more", has_more);
        if has_more {
            report.say("There are more: raise --limit to see them.");
        }
        Ok(report)
    }
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Fails unless the operator agrees to lose `count` things, which `what` describes.
    pub fn obtain(&self, count: usize, what: impl Display) -> Result<()> {
        if self.yes || count == 0 {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(
                format!("this would purge {count} of {what} for good: add --yes to agree").into()
            );
        }
        let what = redact_message(&what.to_string());
        write!(io::stderr(), "Purge {count} of {what} for good? [y/N] ")?;
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        let agrees = ["y", "yes"].contains(&&*answer.trim().to_lowercase());
        if agrees { Ok(()) } else { Err("nothing was purged".into()) }
    }
}

/// Every item, with one page in memory. `fetch_page` returns those that follow an item. A page is
/// also limited in bytes, so only an empty one is the end.
pub fn stream_pages<T: Clone>(
    fetch_page: impl AsyncFn(Option<&T>) -> Result<Vec<T>>,
) -> impl Stream<Item = Result<T>> {
    let pages = stream::try_unfold((fetch_page, None), async |(fetch_page, last)| -> Result<_> {
        let page = fetch_page(Option::as_ref(&last)).await?;
        let Some(last) = page.last().cloned() else { return Ok(None) };
        Ok(Some((stream::iter(page).map(Ok), (fetch_page, Some(last)))))
    });
    pages.try_flatten()
}

/// Acts on each target. `done` is the word for those on which that succeeds.
pub async fn act<T: Debug + Serialize + DeserializeOwned, E: Display>(
    output: &mut Output,
    done: &'static str,
    targets: Spool<T>,
    action: impl AsyncFn(&T) -> std::result::Result<(), E>,
) -> Outcome {
    let target_count = targets.len();
    let results = stream::iter(targets.into_items()?).map_ok(async |target| {
        let error = action(&target).await.err().map(|error| error.to_string());
        Ok((target, error))
    });
    let mut results = pin!(results.try_buffered(PAGE as usize));
    // Nothing is written meanwhile: a slow reader would stall the calls in flight.
    let mut successes = Spool::new();
    let mut failures = Spool::new();
    while let Some((target, error)) = results.try_next().await? {
        match error {
            None => successes.push(&target)?,
            Some(error) => failures.push(&(target, error))?,
        }
    }
    for target in successes.into_items()? {
        output.write_element(done, target?);
    }
    output.end_array(done);

    let failure_count = failures.len();
    output.write_text(format_args!("{} {done}\n", target_count - failure_count));
    write_failures(output, failures)?;
    Ok(match failure_count {
        0 => Report::default(),
        _ => Report::error(format_args!("{failure_count} of {target_count} could not be {done}")),
    })
}

/// A target that failed may be a connection string whose `--postgres` was left out.
fn write_failures<T: Debug + Serialize + DeserializeOwned>(
    output: &mut Output,
    failures: Spool<(T, String)>,
) -> Result<()> {
    for failure in failures.into_items()? {
        let (target, error) = failure?;
        let error = redact_text(&error);
        output.write_text(format_args!("{}: {error}\n", redact_text(&format!("{target:?}"))));
        let target = match json!(target) {
            Value::String(key) => redact_text(&key).into(),
            position => position,
        };
        output.write_element("failed", json!({ "target": target, "error": error }));
    }
    output.end_array("failed");
    Ok(())
}
