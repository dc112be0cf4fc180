//! `fencepost db dead`.

use fencepost_core::queue::DeadLetters;
use fencepost_pg::queue::{DeadLetter, Queue};
use fencepost_pg::{Client, Text};
use futures_util::{Stream, TryStreamExt};

use super::Result;
use super::listing::{Cell, Listing};
use super::spool::Spool;
use super::triage::{Consent, Limit, PAGE, act, stream_pages};
use crate::cli::{Outcome, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List dead messages, in the order they died
    List {
        /// The queue
        queue: Text,
        #[command(flatten)]
        limit: Limit,
    },
    /// Make dead messages pending, with all of their attempts
    Redrive(Choice),
    /// Remove dead messages for good
    Purge {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Choice {
    /// The queue
    queue: Text,
    /// The messages' keys
    #[arg(value_name = "KEY", required_unless_present = "all", conflicts_with = "all")]
    keys: Vec<Text>,
    /// Every message that is dead now
    #[arg(long)]
    all: bool,
}

impl Command {
    pub async fn run(self, client: &Client, output: &mut Output) -> Outcome {
        match self {
            Self::List { queue, limit } => {
                let columns = ["key", "died_at", "attempts", "payload", "error"];
                let rows = stream_letters(client, &queue).map_ok(|letter| row(&letter));
                limit.list_rows(Listing::new(output, "dead", columns), rows).await
            }
            Self::Redrive(choice) => {
                let (queue, keys) = choice.resolve(client).await?;
                act(output, "redriven", keys, async |key| queue.redrive(key).await).await
            }
            Self::Purge { choice, consent } => {
                let (queue, keys) = choice.resolve(client).await?;
                consent
                    .obtain(keys.len(), format_args!("the dead messages in {:?}", choice.queue))?;
                act(output, "purged", keys, async |key| queue.purge(key).await).await
            }
        }
    }
}

impl Choice {
    async fn resolve(&self, client: &Client) -> Result<(Queue, Spool<Text>)> {
        let queue = client.queue(self.queue.clone());
        let keys = match self.all {
            true => {
                Spool::from_stream(stream_letters(client, &self.queue).map_ok(|it| it.key)).await?
            }
            false => Spool::from_slice(&self.keys)?,
        };
        Ok((queue, keys))
    }
}

/// Uses the command and not the handle, which fills a page whatever its size in bytes.
fn stream_letters(client: &Client, queue: &Text) -> impl Stream<Item = Result<DeadLetter>> {
    stream_pages(async move |last: Option<&DeadLetter>| {
        let after = last.map(|last| (last.died_at, last.key.clone()));
        Ok(client
            .call(DeadLetters { queue: queue.clone(), after, limit: PAGE, max_bytes: None })
            .await?)
    })
}

fn row(letter: &DeadLetter) -> [Cell; 5] {
    [
        Cell::new(&letter.key),
        Cell::time(letter.died_at),
        Cell::new(letter.attempts),
        Cell::payload(Some(&letter.payload)),
        Cell::prose(letter.error.as_deref()),
    ]
}
