use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_pg::audit::{Entry, Fingerprint, Page};

use super::{Rig, Tour};
use crate::database::Database;

pub struct Audit;

impl Tour for Audit {
    const NAME: &str = "audit";

    /// The records are copies of one, whose retention has ended.
    async fn prepare(rig: &Rig, database: &Database, rows: u64) -> Result<()> {
        rig.client.audit().append(entry(rig)).await?;
        let copies = format!(
            "INSERT INTO fencepost.audit_records
             SELECT copy.* FROM fencepost.audit_records one, generate_series(1, {rows}) n,
                 jsonb_populate_record(one, jsonb_build_object('id', gen_random_uuid(),
                     'object', n % 1000, 'keep_until', now() - interval '1 day')) copy"
        );
        database.execute(&copies).await
    }

    async fn serve(rig: &Rig) -> Result<()> {
        rig.time("append", rig.client.audit().append(entry(rig))).await?;
        Ok(())
    }

    async fn sweep(rig: &Rig) -> Result<()> {
        let audit = rig.client.audit();
        rig.time("prune", audit.prune(2)).await?;
        let latest = Page { limit: 1, newest_first: true, ..Page::of(rig.key()) };
        ensure!(rig.time("page", audit.page(latest)).await?.len() == 1);
        Ok(())
    }

    async fn operate(rig: &Rig) -> Result<()> {
        let (audit, mut transaction) = (rig.client.audit(), rig.client.begin().await?);
        rig.time("append_in", audit.append_in(&mut transaction, entry(rig))).await?;
        transaction.commit().await?;
        rig.time("set_retention", audit.set_retention(Duration::from_secs(86_400))).await?;
        Ok(())
    }
}

fn entry(rig: &Rig) -> Entry {
    Entry::new(rig.client.fresh_id(), "bench", rig.key(), Fingerprint::of(rig.name()), "done")
}
