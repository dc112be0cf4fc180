use anyhow::{Result, ensure};
use fencepost_pg::quota::{Actor, Class, Fate, Opening, Policy, Status, Usage};
use futures_util::future::try_join_all;

use super::{LEASE, Rig, Tour};
use crate::database::Database;
use crate::payload::chunks;

pub struct Quota;

impl Tour for Quota {
    const NAME: &str = "quota";

    /// So many leases are active.
    async fn prepare(rig: &Rig, _: &Database, rows: u64) -> Result<()> {
        let (quota, names) = (rig.client.quota(), open_accounts(rig, rig.keys).await?);
        for numbers in chunks(rows) {
            let acquire = |n: u64| quota.acquire(&names[(n % rig.keys) as usize], 1.into(), LEASE);
            try_join_all(numbers.map(acquire)).await?;
        }
        Ok(())
    }

    async fn serve(rig: &Rig) -> Result<()> {
        let (quota, account) = (rig.client.quota(), rig.key());
        let grant = rig.time("acquire", quota.acquire(&account, 10.into(), LEASE)).await?.value;
        let usage = Usage::new(rig.client.fresh_id(), &*account, (&grant).into(), 1.into());
        ensure!(rig.time("ingest", quota.ingest([usage])).await?.fates == [Fate::Accepted]);
        rig.time("release", quota.release(&account, &grant, 9.into())).await?;
        Ok(())
    }

    async fn sweep(rig: &Rig) -> Result<()> {
        let quota = rig.client.quota();
        rig.time("reclaim", quota.reclaim(10)).await?;
        rig.time("roll", quota.roll(10)).await?;
        rig.time("prune", quota.prune(10)).await?;
        Ok(())
    }

    async fn operate(rig: &Rig) -> Result<()> {
        let (quota, account) = (rig.client.quota(), rig.name());
        let admin = quota.admin(Actor::operator("bench"));
        rig.time("create", admin.create(&account, Opening::default())).await?;
        rig.time("deposit", admin.deposit("first", &account, 100.into())).await?;
        rig.time("set_status", admin.set_status(&account, Status::Active)).await?;
        rig.time("set_class", admin.set_class(&account, Class::Assured)).await?;
        rig.time("set_schedule", admin.set_schedule(&account, Some(100.into()))).await?;
        rig.time("set_policy", admin.set_policy(&account, Policy::default())).await?;
        let grant = quota.acquire(&account, 10.into(), LEASE).await?.value;
        let trade = quota.consolidate(&account, &grant, 10.into(), 20.into(), 1.into());
        rig.time("consolidate", trade).await?;
        ensure!(rig.time("view", quota.view(&account)).await?.leases == 1);
        rig.time("lookup", quota.lookup("none")).await?;
        rig.time("rejections", quota.rejections(None, 100)).await?;
        Ok(())
    }
}

pub async fn open_accounts(rig: &Rig, count: u64) -> Result<Vec<String>> {
    let admin = rig.client.quota().admin(Actor::operator("bench"));
    let names: Vec<_> = (0..count).map(|account| account.to_string()).collect();
    for names in names.chunks(1_000) {
        let opening = Opening::active(u32::MAX.into());
        try_join_all(names.iter().map(|name| admin.create(name, opening))).await?;
    }
    Ok(names)
}
