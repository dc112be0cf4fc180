use anyhow::{Result, ensure};
use fencepost_pg::Span;
use fencepost_pg::journal::{Consumer, Delivery, Event, Reason, Settings};

use super::{LEASE, Rig, Tour};
use crate::database::Database;
use crate::payload::chunks;

pub struct Journal;

impl Tour for Journal {
    const NAME: &str = "journal";
    const CARRIES: bool = true;

    async fn prepare(rig: &Rig, _: &Database, rows: u64) -> Result<()> {
        let journal = rig.client.journal("bench");
        journal.configure(settings()).await?;
        journal.register("bench").await?;
        let event =
            |n: u64| Event::new(n.to_string(), (n % rig.keys).to_string(), rig.payload.clone());
        for numbers in chunks(rows) {
            journal
                .append_all(numbers.map(event))
                .await
                .into_iter()
                .try_for_each(|r| r.map(drop))?;
        }
        Ok(())
    }

    async fn serve(rig: &Rig) -> Result<()> {
        let event = Event::new(rig.name(), rig.key(), rig.payload.clone());
        rig.time("append", rig.client.journal("bench").append(event)).await?;
        rig.time("acknowledge", consumer(rig).acknowledge(&claim(rig).await?)).await?;
        Ok(())
    }

    async fn sweep(rig: &Rig) -> Result<()> {
        let maintained = rig.time("maintain", rig.client.journal("bench").maintain()).await?;
        ensure!(!maintained.pruned.is_empty(), "nothing was pruned");
        Ok(())
    }

    async fn operate(rig: &Rig) -> Result<()> {
        let (journal, consumer) = (rig.client.journal("bench"), consumer(rig));
        journal
            .append(Event::new(format!("bad {}", rig.name()), "bad", rig.payload.clone()))
            .await?;
        let bad = claim(rig).await?;
        rig.time("quarantine", consumer.quarantine(&bad, Reason::Malformed, "")).await?;
        ensure!(rig.time("quarantined", consumer.quarantined(0, 100)).await?.len() == 1);
        rig.time("requeue", consumer.requeue(bad.position)).await?;
        consumer.quarantine(&claim(rig).await?, Reason::Malformed, "").await?;
        rig.time("purge", consumer.purge(bad.position)).await?;

        let other = rig.time("register", journal.register("other")).await?;
        let taken = other.claim(1, LEASE).await?.deliveries;
        let relinquish =
            async { other.relinquish(&taken).await.into_iter().try_for_each(|r| r.map(drop)) };
        rig.time("relinquish", relinquish).await?;
        ensure!(rig.time("consumers", journal.consumers()).await?.len() == 2);
        rig.time("retire", journal.retire("other")).await?;
        rig.time("configure", journal.configure(settings())).await?;
        rig.time("stats", journal.stats()).await?;
        Ok(())
    }
}

fn settings() -> Settings {
    Settings { capacity: 2_000_000, retention: Span::ZERO, ..Settings::default() }
}

fn consumer(rig: &Rig) -> Consumer {
    rig.client.journal("bench").consumer("bench")
}

/// A key has one lease at a time, so a caller may have to wait its turn.
async fn claim(rig: &Rig) -> Result<Delivery> {
    loop {
        if let Some(delivery) =
            rig.time("claim", consumer(rig).claim(1, LEASE)).await?.deliveries.pop()
        {
            ensure!(delivery.payload == rig.payload, "a payload changed");
            return Ok(delivery);
        }
    }
}
