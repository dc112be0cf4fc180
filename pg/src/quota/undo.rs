//! Releasing a lease that its caller will never receive.

use fencepost_core::quota::{Deal, Trade, Traded};

use super::{Quota, Refusal};
use crate::Done;
use crate::client::resend::RESEND_BACKOFF;
use crate::worker::{Incident, Monitor};

impl Quota {
    /// Finds out in the background what `trade` granted, and releases that in full.
    pub(super) fn undo_trade(&self, trade: Trade) {
        let quota = self.clone();
        self.client.spawn_owed(async move {
            let (Ok(Done { value: Traded::Granted(grant), .. }) | Err(Refusal::Ended(grant))) =
                quota.send_until_answered(&trade).await
            else {
                return;
            };
            let release = Trade { deal: Deal::Release(grant.with_unspent(grant.units)), ..trade };
            if let Err(refusal) = quota.send_until_answered(&release).await {
                let detail = format_args!("{release:?} was refused: {refusal}");
                create_monitor().report(Incident::LeaseLost, detail);
            }
        });
    }

    async fn send_until_answered(&self, trade: &Trade) -> Result<Done<Traded>, Refusal> {
        let mut failure_count = 0u32;
        loop {
            match self.client.call(trade.clone()).await {
                Ok(outcome) => return outcome,
                Err(error) => create_monitor().report_error(&error),
            }
            failure_count = failure_count.saturating_add(1);
            self.client.back_off(RESEND_BACKOFF, failure_count).await;
        }
    }
}

fn create_monitor() -> Monitor {
    Monitor::new("undo", "quota")
}
