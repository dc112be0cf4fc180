use anyhow::{Result, ensure};
use fencepost_pg::Timestamp;
use fencepost_pg::access::{Credential, Standing, Terms};

use super::{Rig, Tour, quota::open_accounts};
use crate::database::Database;

pub struct Access;

impl Tour for Access {
    const NAME: &str = "access";
    const SWEEPS: bool = false;

    async fn prepare(rig: &Rig, _: &Database, _: u64) -> Result<()> {
        open_accounts(rig, rig.keys).await.map(drop)
    }

    async fn serve(rig: &Rig) -> Result<()> {
        let (access, principal) = (rig.client.access(), rig.name());
        let terms = Terms::new(rig.key(), Timestamp::MAX);
        rig.time("publish", access.admin("bench").publish(&principal, 0, terms)).await?;
        let standing = rig.time("resolve", access.resolve(&principal)).await?;
        ensure!(matches!(standing, Standing::Present(_)), "the snapshot was not there");
        Ok(())
    }

    async fn operate(rig: &Rig) -> Result<()> {
        let (access, id) = (rig.client.access(), rig.client.fresh_id());
        let (admin, account, principal) =
            (access.admin("bench"), rig.key().into(), id.to_string().into());
        let credential = Credential { id, account, principal, digest: [1; 32], expires_at: None };
        rig.time("issue", admin.issue(credential, Some(10))).await?;
        rig.time("credentials", access.credentials(&rig.key(), None, 100)).await?;
        rig.time("live_credentials", access.live_credentials(None, 100)).await?;
        rig.time("principals", access.principals(None, 100)).await?;
        rig.time("activity", access.activity(id)).await?;
        rig.time("revoke", admin.revoke(id)).await?;
        rig.time("remove", admin.remove(&rig.name())).await?;
        Ok(())
    }
}
