use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_pg::Amount;
use fencepost_pg::core::budget::{Expire, Prune};
use futures_util::future::try_join_all;

use super::{Rig, Tour};
use crate::database::Database;
use crate::payload::chunks;

pub struct Budget;

impl Tour for Budget {
    const NAME: &str = "budget";

    /// So many holds are live.
    async fn prepare(rig: &Rig, _: &Database, rows: u64) -> Result<()> {
        let budget = rig.client.budget("bench");
        budget.set_default_cap(Amount::MAX).await?;
        for numbers in chunks(rows) {
            let subjects: Vec<_> = numbers.map(|number| (number % rig.keys).to_string()).collect();
            drop(try_join_all(subjects.iter().map(|name| budget.reserve(name, 1.into()))).await?);
        }
        Ok(())
    }

    async fn serve(rig: &Rig) -> Result<()> {
        let budget = rig.client.budget("bench");
        let reservation = rig.time("reserve", budget.reserve(&rig.key(), 10.into())).await?;
        rig.time("settle", reservation.settle(7.into())).await?;
        Ok(())
    }

    async fn sweep(rig: &Rig) -> Result<()> {
        rig.time("expire", rig.client.call(Expire { namespace: "bench".into(), limit: 10 }))
            .await?;
        rig.time("prune", rig.client.call(Prune { limit: 10 })).await?;
        let balance = rig.time("balance", rig.client.budget("bench").balance(&rig.key())).await?;
        ensure!(balance.spent >= 7.into(), "the cost was not charged");
        Ok(())
    }

    async fn operate(rig: &Rig) -> Result<()> {
        let budget = rig.client.budget("bench");
        rig.time("release", budget.reserve(&rig.key(), 10.into()).await?.release()).await?;
        rig.time("set_subject_cap", budget.set_subject_cap(&rig.key(), Amount::MAX)).await?;
        rig.time("set_default_cap", budget.set_default_cap(Amount::MAX)).await?;
        rig.time("set_namespace_cap", budget.set_namespace_cap(None)).await?;
        rig.time("set_window", budget.set_window(Duration::from_secs(3_600))).await?;
        rig.time("total", budget.total()).await?;
        Ok(())
    }
}
