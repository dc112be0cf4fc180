//! Subscribers, and the trimming that waits for them.

use super::*;
use crate::receipt::Receipts;

/// The scope of the receipts of [`Manage`].
const MANAGING: &str = "log/manage";

fn check_name(name: &str) -> Result<(), Invalid> {
    check_text("the subscriber's name", name, 128)
}

impl Command for Manage {
    type Outcome = Result<Done<bool>, Refusal>;
    const NAMES: &[&str] = &["subscribe", "unsubscribe", "configure"];
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let (call, identity) = (batch[0], (Text::from(MANAGING), batch[0].id));
        let held = tx.lock_or_create(LOCK_SETTINGS, [LogSettings::default()]);
        let subscriber = match &call.change {
            Change::Subscribe { name, .. } => LogSubscriber::KEY.get([key![name]]),
            Change::Unsubscribe { name } => LogSubscriber::KEY.get([key![name]]).for_update(),
            Change::Configure { .. } => LogSubscriber::KEY.get([]),
        };
        let subscriber = tx.run("log.manage.subscriber", subscriber);
        let (head, receipts) = (read_head(tx), Receipts::recall(tx, [identity.clone()]));
        let (now, mut held, mut receipts) = (tx.clock().await, held.await?, receipts.await?);
        let (exists, head) = (subscriber.await.first()?.is_some(), head.await?.position);

        let settings = held.get_mut(&only()).expect("the row was locked or created");
        let expires_at = now + settings.window;
        let change = || match &call.change {
            Change::Subscribe { .. } if exists => Ok(false),
            Change::Subscribe { name, after } => {
                let checkpoint = settings.admit(*after, head)?;
                let subscriber = LogSubscriber { name: name.clone(), checkpoint };
                tx.run("log.manage.add", Insert::rows([subscriber]));
                Ok(true)
            }
            Change::Unsubscribe { name } => {
                tx.run("log.manage.remove", Delete::<LogSubscriber>::keys([key![name]]));
                Ok(exists)
            }
            Change::Configure { window } => {
                Ok(core::mem::replace(&mut settings.window, *window) != *window)
            }
        };
        let outcome = receipts.once(identity, call, expires_at, change)?;
        held.store(tx, "log.manage.write");
        receipts.store(tx);
        Ok(Decided::one(outcome))
    }

    fn name(&self) -> &'static str {
        match self.change {
            Change::Subscribe { .. } => "subscribe",
            Change::Unsubscribe { .. } => "unsubscribe",
            Change::Configure { .. } => "configure",
        }
    }

    fn validate(&self) -> Result<(), Invalid> {
        match &self.change {
            Change::Subscribe { name, after } => {
                check_name(name).and(after.map_or(Ok(()), check_position))
            }
            Change::Unsubscribe { name } => check_name(name),
            // A shorter window could close while the client is still resolving a lost reply.
            Change::Configure { window } => {
                check_range("the window", *window, crate::MIN_WINDOW..=Span::MAX)
            }
        }
    }
}

impl Command for Advance {
    type Outcome = Result<(), Refusal>;
    const NAMES: &[&str] = &["advance"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let (call, key) = (batch[0], key![batch[0].name]);
        // The caller's transaction has no lock time-out, so it must not wait for a stuck peer.
        let lock = LogSubscriber::KEY.get([key.clone()]).for_update().skip_locked();
        let (held, head) = (tx.run("log.advance.lock", lock), read_head(tx));
        let (mut held, head) = (held.await.hold()?, head.await?.position);
        let outcome = match held.get_mut(&key) {
            Some(subscriber) => subscriber.advance(call, head),
            None => {
                let found = tx.run("log.advance.find", LogSubscriber::KEY.get([key])).await;
                Err(found.first()?.map_or(Refusal::Unknown, |_| Refusal::Busy))
            }
        };
        held.store(tx, "log.advance.write");
        Ok(Decided::one(outcome))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_name(&self.name)?;
        check_position(self.after)?;
        check_range("the new checkpoint", self.through, self.after + 1..=Position::MAX)
    }
}

impl Command for Trim {
    type Outcome = Trimmed;
    const NAMES: &[&str] = &["trim"];
    const KIND: Kind = Kind::Background;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { through, limit } = *batch[0];
        let held = tx.lock_or_create(LOCK_SETTINGS, [LogSettings::default()]);
        // Checkpoints only rise, and the lock keeps new subscribers out (LOG-10).
        let slowest = LogSubscriber::SLOWEST.scan(Range::under(key![]), 1);
        let slowest = tx.run("log.trim.slowest", slowest);
        let mut held = held.await?;
        let through = slowest.await.first()?.map_or(through, |s| through.min(s.checkpoint));

        let settings = held.get_mut(&only()).expect("the row was locked or created");
        let range = Range::under(key![]).after(key![settings.trimmed]).through(key![through]);
        let scan = |limit| {
            let oldest = LogEvent::LOGGED.scan(range.clone(), limit);
            tx.run("log.trim.scan", oldest.without(LogEvent::payload))
        };
        let (events, _) = leading_groups(limit, scan, false).await?;
        settings.trimmed = settings.trimmed + events.len() as u32;
        settings.floor = events.iter().copied().fold(settings.floor, Position::max);

        let passed = Range::under(key![Mark::Placeholder]).through(key![settings.floor]);
        let placeholders = tx.run("log.trim.placeholders", LogEvent::MARKED.scan(passed, limit));
        let placeholders = sequences(placeholders).await?;
        remove(tx, "log.trim.remove", &[&events[..], &placeholders].concat());
        let through = settings.trimmed;
        held.store(tx, "log.trim.write");
        Ok(Decided::one(Trimmed { through, events: events.len() as u32, placeholders }))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_position(self.through)?;
        check_range("the trim's limit", self.limit, 1..=MAX_STEP)
    }

    fn contends_for(&self) -> Option<Key> {
        Some(only())
    }
}

impl Command for Checkpoints {
    type Outcome = Vec<Checkpoint>;
    const NAMES: &[&str] = &["checkpoints"];
    const KIND: Kind = Kind::Read;
    const BATCH: usize = 1;

    async fn transact(tx: &Tx, batch: &[&Self]) -> Ruling<Self> {
        let Self { from, limit } = batch[0];
        let range = Range::under(key![]).starting_at(key![from.clone().unwrap_or_default()]);
        let rows = tx.run("log.checkpoints", LogSubscriber::KEY.scan(range, *limit));
        tx.commit();
        let rows = rows.await.all()?.into_iter();
        let rows = rows.map(|row| Checkpoint { name: row.name, position: row.checkpoint });
        Ok(Decided::one(rows.collect()))
    }

    fn validate(&self) -> Result<(), Invalid> {
        self.from.as_deref().map_or(Ok(()), check_name)?;
        check_range("the page's limit", self.limit, 1..=MAX_PAGE)
    }
}
