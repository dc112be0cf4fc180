//! Publishers and placeholders, which compete for insert sequences.

use alloc::{collections::BTreeSet, format};

use super::*;
use crate::receipt::{Receipt, Receipts};
use crate::{Id, Timestamp};

/// The scope of the rows by which publishers lock their identities. None is ever committed.
const LOCK_SCOPE: &str = "log/lock";
/// The most numbers that a publisher draws to bring a restarted sequence up to date.
const MAX_SEQUENCE_LAG: i64 = 1 << 20;
/// The most numbers that one statement draws.
const MAX_DRAW_COUNT: i64 = 1 << 16;

/// Queues a lock on each of `ids`, which is held until the transaction ends: an insert waits for
/// any open transaction that has written its key, even if that one has deleted the row again.
fn lock_identities(tx: &Tx, ids: impl Iterator<Item = Id> + Clone) {
    let scope = Text::from(LOCK_SCOPE);
    let rows = ids.clone().map(|id| Receipt {
        scope: scope.clone(),
        id,
        fingerprint: Id::default(),
        result: Default::default(),
        expires_at: Timestamp::MAX,
    });
    tx.run("log.publish.lock", Insert::rows(rows).or_skip());
    tx.run("log.publish.lock.delete", Delete::<Receipt>::keys(ids.map(|id| key![scope, id])));
}

/// Draws numbers until the sequence has reached `highest_used`. It is behind if it was restarted, as
/// after logical replication. The service role may not call `setval`.
async fn advance_sequence(tx: &Tx, highest_used: Position) -> Result<(), Corrupt> {
    let mut draw_count = 1;
    while let Some(last_value) = tx.draw("log.publish.advance", &SEQUENCE, draw_count).await.pop() {
        let lag = highest_used.0.saturating_sub(last_value);
        if lag > MAX_SEQUENCE_LAG {
            let name = SEQUENCE.name;
            let problem = format!(
                "the sequence is at {last_value}, but the log has used numbers up to {highest_used}; \
                 as the owner, with the log's schema on the search_path, run \
                 SELECT setval('{name}', {highest_used})"
            );
            return Err(Corrupt { table: name, key: "last_value".into(), problem });
        }
        draw_count = lag.clamp(0, MAX_DRAW_COUNT) as u32;
    }
    Ok(())
}

/// Whether no reader has passed, or will pass, the numbers that a publisher has inserted (LOG-7).
/// `highest_used` is the highest number that had a row before, or has been trimmed.
async fn may_keep(tx: &Tx, drawn: &[Position], highest_used: Position) -> Result<bool, Corrupt> {
    let (Some(&lowest), Some(&highest)) = (drawn.first(), drawn.last()) else { return Ok(true) };
    if lowest <= highest_used || highest <= highest_used + NEAR {
        return Ok(lowest > highest_used);
    }
    let created = create_gate(tx);
    tx.run("log.publish.gate", LogGate::KEY.get([only()]).for_share());
    let above = Range::under(key![Mark::Placeholder]).after(key![lowest]);
    let above = first_taken(tx.run("log.publish.placeholder", LogEvent::MARKED.scan(above, 1)));
    let floor = read_settings(tx).await?.floor;
    let is_clear = above.await?.is_none_or(|first| highest < first);
    // Before the gate there was no run, and drawing again while others wait for it could deadlock.
    Ok(!created.await.raw().is_empty() || is_clear && lowest > floor)
}

fn create_gate(tx: &Tx) -> Pending<Rows<LogGate>> {
    tx.run("log.gate.create", Insert::rows([LogGate { only: true }]).or_skip())
}

impl Command for Open {
    type Outcome = ();
    const NAMES: &[&str] = &["open"];
    const KIND: Kind = Kind::Background;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        create_gate(tx);
        Ok(batch.iter().map(|_| ()).collect())
    }
}

impl Command for Publish {
    type Outcome = Result<Done<Vec<Position>>, Conflict>;
    const NAMES: &[&str] = &["publish"];

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        lock_identities(tx, batch.iter().filter(|call| !call.is_id_generated).map(|call| call.id));
        // An identity is nearly always new. A first try bets on that, and loses at the receipt.
        let scope = Text::from(TOPIC);
        let identity = |call: &Self| (scope.clone(), call.id);
        let doubtful = if tx.is_first_try() { &[] } else { batch };
        let mut receipts = Receipts::recall(tx, doubtful.iter().map(|call| identity(call))).await?;
        let mut seen = BTreeSet::new();
        let is_new = |call: &&&Self| !receipts.has(&identity(call)) && seen.insert(call.id);
        let rows: Vec<LogEvent> = batch.iter().filter(is_new).flat_map(|c| c.rows()).collect();

        let (drawn, window) = loop {
            let top = last_sequence(tx, "log.publish.top");
            let insert = Insert::rows(rows.iter().cloned()).stamp(LogEvent::published_at);
            let insert = insert.number(LogEvent::sequence, &SEQUENCE).or_skip();
            let drawn = sequences(tx.run("log.publish.insert", insert));
            // Read after the insert, so that the floor covers any placeholder that was trimmed.
            let settings = read_settings(tx).await?;
            let drawn = drawn.await?;
            let highest_used = top.await?.max(settings.floor);
            if drawn.len() == rows.len() && may_keep(tx, &drawn, highest_used).await? {
                break (drawn, settings.window);
            }
            // A placeholder won a number, or the sequence is behind. All are drawn again, to keep
            // each group in order.
            remove(tx, "log.publish.withdraw", &drawn);
            advance_sequence(tx, highest_used).await?;
        };

        let (mut drawn, expires_at) = (drawn.into_iter(), tx.now().await + window);
        let mut outcomes = Vec::with_capacity(batch.len());
        for call in batch {
            let numbers = || Ok(drawn.by_ref().take(call.events.len()).collect());
            outcomes.push(receipts.once(
                identity(call),
                &call.fingerprints(),
                expires_at,
                numbers,
            )?);
        }
        receipts.store(tx);
        Ok(outcomes.into_iter().collect())
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_range("the number of events in the group", self.events.len(), 1..=MAX_GROUP_EVENTS)?;
        self.events.iter().try_for_each(Payload::check)?;
        let bytes = self.events.iter().map(|event| event.bytes.len()).sum();
        check_range("the group's size in bytes", bytes, 0..=MAX_GROUP_BYTES)
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.id])
    }

    fn weight(&self) -> usize {
        // A row costs something even if its payload is empty.
        self.events.iter().map(|event| event.bytes.len() + 128).sum()
    }
}

impl Command for Close {
    type Outcome = Vec<Placeholder>;
    const NAMES: &[&str] = &["close"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let after = batch[0].after;
        let held = tx.lock_or_create(LOCK_SETTINGS, [LogSettings::default()]);
        // Every number below a committed one has been drawn, and no crash issues it again.
        let next = next_taken(tx, "log.close.next", after);
        let is_trimmed = held.await?.iter().any(|settings| after < settings.floor);
        let Some(next) = next.await?.filter(|&next| after + 1 < next && !is_trimmed) else {
            return Ok(Decided::one(Vec::new()));
        };

        let (near, end) = (after + NEAR, Position(next.0 - 1));
        let numbers = (after.0 + 1..end.0.min(near.0 + 1)).map(Position).chain([end]);
        let insert = Insert::rows(numbers.map(LogEvent::placeholder)).or_skip();
        let won = sequences(tx.run("log.close.insert", insert)).await?;
        let mut closed: Vec<_> =
            won.into_iter().map(|n| Placeholder { first: n, last: n }).collect();
        if closed.len() > NEAR as usize && near + 1 < end {
            // While publishers hold the gate, the hole still shrinks by what was won.
            let gate = LogGate::KEY.get([only()]).for_update().skip_locked();
            let (gate, next) =
                (tx.run("log.close.gate", gate), next_taken(tx, "log.close.again", near));
            if !gate.await.raw().is_empty() && next.await? == Some(end) {
                let run = LogEvent { run_from: Some(near + 1), ..LogEvent::placeholder(end) };
                tx.run("log.close.run", Update::rows(&[LogEvent::run_from], [run]));
                closed[NEAR as usize].first = near + 1;
            }
        }
        Ok(Decided::one(closed))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_position(self.after)
    }

    fn contends_for(&self) -> Option<Key> {
        Some(key![self.after])
    }
}

/// Queues a read of where the first row after a number starts.
fn next_taken(
    tx: &Tx,
    site: &'static str,
    after: Position,
) -> impl Future<Output = Result<Option<Position>, Corrupt>> + Send + use<> {
    let next = LogEvent::KEY.scan(Range::under(key![]).after(key![after]), 1);
    first_taken(tx.run(site, next.without(LogEvent::payload)))
}

async fn first_taken(rows: Pending<Rows<LogEvent>>) -> Result<Option<Position>, Corrupt> {
    rows.await.raw().first().map(|row| Ok(Lane::Insert.stretch_of(row)?.0)).transpose()
}
