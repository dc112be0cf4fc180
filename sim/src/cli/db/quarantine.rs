//! `fencepost db quarantine`.

use fencepost_core::journal::Quarantined;
use fencepost_pg::journal::{Consumer, Suspect};
use fencepost_pg::{Client, Text};
use futures_util::{Stream, TryStreamExt};

use super::Result;
use super::listing::{Cell, Listing};
use super::spool::Spool;
use super::triage::{Consent, Limit, PAGE, act, stream_pages};
use crate::cli::{Outcome, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List quarantined events, by position
    List {
        #[command(flatten)]
        whose: Whose,
        #[command(flatten)]
        limit: Limit,
    },
    /// Deliver quarantined events anew, outside their keys' order
    Requeue(Choice),
    /// Give quarantined events up for good
    Purge {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Whose {
    /// The journal
    journal: Text,
    /// The consumer
    consumer: Text,
}

#[derive(clap::Args)]
pub struct Choice {
    #[command(flatten)]
    whose: Whose,
    /// The events' positions
    #[arg(value_name = "POSITION", required_unless_present = "all", conflicts_with = "all")]
    positions: Vec<i64>,
    /// Every event that is in quarantine now
    #[arg(long)]
    all: bool,
}

impl Command {
    pub async fn run(self, client: &Client, output: &mut Output) -> Outcome {
        match self {
            Self::List { whose, limit } => {
                let columns = ["position", "id", "key", "attempts", "payload", "reason", "detail"];
                let rows = whose.stream_suspects(client).map_ok(|suspect| row(&suspect));
                limit.list_rows(Listing::new(output, "quarantined", columns), rows).await
            }
            Self::Requeue(choice) => {
                let (consumer, positions) = choice.resolve(client).await?;
                act(output, "requeued", positions, async |&at| consumer.requeue(at).await).await
            }
            Self::Purge { choice, consent } => {
                let (consumer, positions) = choice.resolve(client).await?;
                let name = choice.whose.consumer;
                consent
                    .obtain(positions.len(), format_args!("the quarantined events of {name:?}"))?;
                act(output, "purged", positions, async |&at| consumer.purge(at).await).await
            }
        }
    }
}

impl Whose {
    fn handle(&self, client: &Client) -> Consumer {
        client.journal(self.journal.clone()).consumer(self.consumer.clone())
    }

    /// Uses the command and not the handle, which fills a page whatever its size in bytes.
    fn stream_suspects(&self, client: &Client) -> impl Stream<Item = Result<Suspect>> {
        stream_pages(async move |last: Option<&Suspect>| {
            let page = Quarantined {
                journal: self.journal.clone(),
                consumer: self.consumer.clone(),
                max_bytes: None,
                after: last.map_or(0, |last| last.position),
                limit: PAGE,
            };
            Ok(client.ask(page).await?)
        })
    }
}

impl Choice {
    async fn resolve(&self, client: &Client) -> Result<(Consumer, Spool<i64>)> {
        let consumer = self.whose.handle(client);
        let positions = match self.all {
            true => {
                let suspects = self.whose.stream_suspects(client);
                Spool::from_stream(suspects.map_ok(|suspect| suspect.position)).await?
            }
            false => Spool::from_slice(&self.positions)?,
        };
        Ok((consumer, positions))
    }
}

fn row(suspect: &Suspect) -> [Cell; 7] {
    let (id, payload) = suspect.event.as_ref().map(|(id, payload)| (id, payload)).unzip();
    [
        Cell::new(suspect.position),
        Cell::new(id),
        Cell::new(&suspect.key),
        Cell::new(suspect.attempts),
        Cell::payload(payload),
        Cell::new(suspect.reason),
        Cell::prose(suspect.detail.as_deref()),
    ]
}
