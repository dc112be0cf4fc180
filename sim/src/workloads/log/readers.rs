//! Real listeners and subscribers, with what they are given passed on to be judged.

use std::sync::Arc;

use fencepost_models::log::{LOG_3, LOG_6, LOG_7};
use fencepost_models::{Verdict, require};
use fencepost_pg::log::{Entry, Lane, ListenError, Position, Publishing, Refusal};
use fencepost_pg::{Backoff, Error, Transaction};
use futures_util::StreamExt;
use parking_lot::Mutex;

use super::hearsay::{Heard, echo};
use super::{HANDLER_FAILED, LISTENED, LogWorkload, STEADY, millis};
use crate::{Replica, Trouble, Work};

/// How long listeners get to reach the end of a lane, once the faults are over.
const PATIENCE_MS: u32 = 90_000;

impl LogWorkload {
    /// Listens until the stream ends.
    pub(super) async fn listen(
        &self,
        replica: &Replica,
        lane: Lane,
        after: Option<Position>,
        page: u32,
        mut reached: impl FnMut(Position),
    ) -> Work {
        let mut listener = replica.log().listener(lane, after);
        listener.page = page.clamp(1, 1024);
        let (mut stream, heard) = (listener.stream(), self.hearsay.listener(lane, after));
        while let Some(item) = stream.next().await {
            let position = match item {
                Ok(entry) => self.hearsay.note(lane, &entry).map(|()| entry.position)?,
                Err(ListenError::Unreadable(unreadable)) => unreadable.position,
                Err(ListenError::Ended(error)) => return Ok(may_end(&error, after)?),
            };
            let count = Heard::add(&heard, position)?;
            (count > page as usize).then(|| replica.hit(LISTENED));
            reached(position);
        }
        Err(LOG_6.broken("a listener ended without saying why").into())
    }

    pub(super) async fn follow_for_ever(&self, replica: &Replica, lane: Lane) -> Work {
        let reached = Arc::new(Mutex::new(Position::START));
        self.hearsay.follower(lane, &reached);
        loop {
            self.listen(replica, lane, None, self.setup.page, |at| *reached.lock() = at).await?;
            replica.wait(200).await;
        }
    }

    /// Runs a subscriber whose work is to publish an [`echo`] of what it was given.
    pub(super) async fn subscribe(
        &self,
        replica: &Replica,
        name: u8,
        batch: u32,
        (handler_ms, mut failures): (u32, u8),
        shutdown: impl Future + Send,
    ) -> Work {
        let mut subscriber = replica.log().subscriber(STEADY[usize::from(name % 2)]);
        subscriber.batch = batch.clamp(1, 1024);
        subscriber.backoff = Backoff { first: millis(10), cap: millis(500) };
        let (own, hearsay) = (replica.clone(), self.hearsay.clone());
        let handler = async move |transaction: &mut Publishing<Transaction>, given: Vec<Entry>| {
            if let Err(violation) = check_batch(&given, batch).and(hearsay.given(name % 2, &given))
            {
                own.environment.fail(violation);
            }
            echo(name % 2, &given).into_iter().for_each(|event| transaction.publish(event));
            own.wait(handler_ms).await;
            let fails = failures & 1 == 1;
            failures >>= 1;
            fails.then(|| own.hit(HANDLER_FAILED));
            match (fails, failures & 1) {
                (false, _) => Ok(()),
                (true, 0) => Err("failed"),
                (true, _) => std::panic::resume_unwind(Box::new("as planned")),
            }
        };
        match subscriber.run(handler, shutdown).await {
            Ok(()) => Ok(()),
            Err(error @ (ListenError::Unreadable(_) | ListenError::Ended(Error::Corrupt(_)))) => {
                Err(Trouble::Call(error.to_string()))
            }
            Err(error) => Err(LOG_6.broken(format!("a subscriber gave up: {error}")).into()),
        }
    }

    /// Waits until the replicas' own folds have logged everything, and every reader has it.
    pub(super) async fn catch_up(&self, replica: &Replica) -> Work {
        let log = replica.log();
        let is_level = async |name: &str| {
            let checkpoint = log.subscriber(name).checkpoint().await;
            log.status().await.is_ok_and(|now| !now.unfolded && checkpoint == Ok(now.head))
        };
        let names: Vec<_> = log.checkpoints(None, 100).await?.into_iter().map(|c| c.name).collect();
        // One subscriber's last echo is news to the other, but causes no further one.
        for (name, number) in STEADY.into_iter().zip(0..).cycle().take(3) {
            if names.contains(&name.into()) {
                let level = async {
                    while !is_level(name).await {
                        replica.wait(100).await;
                    }
                };
                self.subscribe(replica, number, 1024, (0, 0), level).await?;
            }
        }

        let extent = loop {
            match log.status().await? {
                extent if extent.unfolded => replica.wait(200).await,
                extent => break extent,
            }
        };
        for (lane, end) in [(Lane::Commit, extent.head), (Lane::Insert, extent.last_sequence)] {
            if log.page(lane, None, 1).await?.after == end {
                continue;
            }
            let reached = Arc::new(Mutex::new(Position::START));
            self.hearsay.follower(lane, &reached);
            let level = async {
                while !self.hearsay.have_reached(lane, end) {
                    replica.wait(50).await;
                }
            };
            tokio::select! {
                biased;
                () = level => {}
                () = replica.wait(PATIENCE_MS) => {
                    let broken = if lane == Lane::Commit { LOG_6 } else { LOG_7 };
                    let problem = format!("a listener to the {lane} lane never reached {end}");
                    return Err(broken.broken(problem).into());
                }
                ended = self.listen(replica, lane, None, 1024, |at| *reached.lock() = at) => {
                    return ended.and(Err(Trouble::Call("a listener ended".into())));
                }
            }
        }
        Ok(())
    }
}

fn may_end(error: &Error<Refusal>, started_after: Option<Position>) -> Verdict {
    let is_lasting = match error {
        Error::Refused(Refusal::Trimmed { .. }) | Error::Corrupt(_) => true,
        Error::Refused(Refusal::PastHead { head }) => started_after > Some(*head),
        _ => false,
    };
    require!(LOG_6, is_lasting, "a listener gave up: {error}");
    Ok(())
}

fn check_batch(given: &[Entry], limit: u32) -> Verdict {
    let is_dense = given.windows(2).all(|pair| pair[0].position + 1 == pair[1].position);
    let fits = (1..=limit.max(1) as usize).contains(&given.len());
    require!(LOG_6, is_dense && fits, "a subscriber was given a malformed batch");
    let end = given.iter().rposition(|entry| entry.last);
    require!(
        LOG_3,
        end.is_none_or(|end| end + 1 == given.len()),
        "a batch split a group needlessly"
    );
    Ok(())
}
