//! Building the commit lane, and reading its status.

use super::*;

impl Command for Fold {
    type Outcome = Folded;
    const NAMES: &[&str] = &["fold"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let heads = tx.lock_or_create(["log.fold.create", "log.fold.lock"], [LogHead::default()]);
        // It drains what is visible and not yet logged. A cursor would have to wait (LOG-8).
        let scan = |limit| {
            let unfolded = LogEvent::MARKED.scan(Range::under(key![Mark::Unfolded]), limit);
            tx.run("log.fold.scan", unfolded.without(LogEvent::payload))
        };
        let sequences = leading_groups(batch[0].limit, scan, true);
        let mut heads = heads.await?;
        let (sequences, more) = sequences.await?;

        let head = heads.get_mut(&only()).expect("the row was locked or created");
        let after = head.position;
        let logged = sequences.iter().map(|&sequence| {
            head.position = head.position + 1;
            LogEvent {
                mark: None,
                position: Some(head.position),
                ..LogEvent::placeholder(sequence)
            }
        });
        tx.run("log.fold.write", Update::rows(&[LogEvent::mark, LogEvent::position], logged));
        heads.store(tx, "log.fold.head");
        if !sequences.is_empty() {
            tx.hint(TOPIC.into());
        }
        Ok(Decided::one(Folded { after, sequences, more }))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_range("the fold's limit", self.limit, 1..=MAX_STEP)
    }

    fn contends_for(&self) -> Option<Key> {
        Some(only())
    }
}

impl Command for Status {
    type Outcome = Extent;
    const NAMES: &[&str] = &["status"];
    const KIND: Kind = Kind::Read;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let (settings, head) = (read_settings(tx), read_head(tx));
        let last = last_sequence(tx, "log.status.last");
        let unfolded = LogEvent::MARKED.scan(Range::under(key![Mark::Unfolded]), 1);
        let unfolded = tx.run("log.status.unfolded", unfolded.without(LogEvent::payload));
        tx.commit();
        let LogSettings { trimmed, floor, .. } = settings.await?;
        let extent = Extent {
            trimmed,
            head: head.await?.position,
            last_sequence: last.await?.max(floor),
            unfolded: !unfolded.await.raw().is_empty(),
        };
        Ok(batch.iter().map(|_| extent).collect())
    }
}
