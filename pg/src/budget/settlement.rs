//! Sending a settlement until the database answers, or can no longer recognize a repeat.

use fencepost_core::budget::{Refusal, Settle};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Budget;
use crate::client::resend::{RESEND_BACKOFF, ResendGuard, into_unknown};
use crate::worker::{Incident, Monitor};
use crate::{Client, Done, Error};

/// That a cost was charged, or why that is not known to be so.
pub type Settled = Result<Done<()>, Error<Refusal>>;

#[derive(Default)]
struct AbandonedSettlements(Mutex<Vec<Settle>>);

impl Client {
    /// Removes and returns the settlements that this client has abandoned: each may have been
    /// charged, and its outcome stayed unknown until the end of its namespace's window, when a
    /// resend could have charged it twice. Call it after [`flush`](Self::flush).
    pub fn take_abandoned_settlements(&self) -> Vec<Settle> {
        std::mem::take(&mut self.resident(|_| AbandonedSettlements::default()).0.lock())
    }
}

/// A settlement that the database has not answered.
pub(super) struct Settlement {
    pub budget: Budget,
    pub command: Settle,
    pub guard: ResendGuard,
}

impl Settlement {
    /// Starts sending in the background, and returns the result of the first call.
    pub fn start(mut self) -> impl Future<Output = Settled> + use<> {
        let (sender, receiver) = oneshot::channel();
        let client = self.budget.client.clone();
        client.spawn_owed(async move {
            let result = self.send().await;
            let is_delivered = sender.send(result.clone()).is_ok();
            if !is_delivered || matches!(result, Err(Error::Unknown(_))) {
                self.finish(result).await;
            }
        });
        async { receiver.await.unwrap_or(Err(Error::Unknown(None))) }
    }

    /// Resends while `result` is unknown, and reports a failure that no caller will see.
    async fn finish(&mut self, mut result: Settled) {
        let client = self.budget.client.clone();
        let mut failure_count = 0u32;
        while let Err(Error::Unknown(_)) = result {
            if self.guard.has_expired(&client) {
                return self.abandon();
            }
            failure_count = failure_count.saturating_add(1);
            client.back_off(RESEND_BACKOFF, failure_count).await;
            result = self.send().await;
        }
        if let Err(error) = result {
            let detail = format_args!("{:?} was not charged: {error}", self.command);
            create_monitor().report(Incident::CallFailed, detail);
        }
    }

    /// Makes one call. A failure that time or an operator may cure leaves the outcome unknown.
    async fn send(&mut self) -> Settled {
        let read_window = || self.budget.read_window();
        match self.guard.send(&self.budget.client, &self.command, read_window).await {
            Ok(outcome) => outcome.map_err(Error::Refused),
            Err(Error::Invalid(invalid)) => Err(invalid.into()),
            Err(error) => {
                let span = tracing::warn_span!("fencepost.settlement", settle = ?self.command);
                span.in_scope(|| create_monitor().report_error(&error));
                Err(into_unknown(error))
            }
        }
    }

    fn abandon(&self) {
        tracing::error!(
            settle = ?self.command,
            "abandoned a settlement whose outcome is unknown at the end of its window"
        );
        metrics::counter!("fencepost_budget_abandoned_settlements_total").increment(1);
        let abandoned = self.budget.client.resident(|_| AbandonedSettlements::default());
        abandoned.0.lock().push(self.command.clone());
    }
}

fn create_monitor() -> Monitor {
    Monitor::new("settlement", "budget")
}
