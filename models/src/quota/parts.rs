//! Cutting a history of the ledger into its accounts.

use std::collections::BTreeMap;

use fencepost_core::Text;
use fencepost_core::quota::*;

use crate::Part;

pub(super) const UNSEEN: &str = "identities reused across accounts, the limits of sweeps, the list of rejections, and lookups that found nothing";

/// What an event says about each account.
pub(super) fn split(event: &Event) -> Vec<(Part, Event)> {
    let of = |account: &Text, event| (vec![account.clone()], event);
    match event {
        Event::Trade(_, Err(Refusal::Conflict))
        | Event::Lookup(_, None)
        | Event::Rejections(..) => Vec::new(),
        Event::Administer(Administer { account, .. }, _)
        | Event::Trade(Trade { account, .. }, _)
        | Event::View(View { account }, _)
        | Event::Lookup(_, Some(Usage { account, .. })) => vec![of(account, event.clone())],
        Event::Ingest(call, told) if call.events.len() == told.fates.len() => {
            let mut accounts = BTreeMap::<&Text, (Vec<Usage>, Ingested)>::new();
            let fates = call.events.iter().zip(&told.fates);
            for (usage, fate) in
                fates.filter(|(_, fate)| **fate != Fate::Rejected(Reason::Conflict))
            {
                let (events, told) = accounts.entry(&usage.account).or_default();
                events.push(usage.clone());
                told.fates.push(*fate);
            }
            let ingest =
                |(events, told): (Vec<_>, _)| Event::Ingest(Ingest { events: events.into() }, told);
            accounts.into_iter().map(|(account, own)| of(account, ingest(own))).collect()
        }
        Event::Reclaim(call, told) => {
            let one = |lease: &Reclaimed| Event::Reclaim(call.clone(), vec![lease.clone()]);
            told.iter().map(|lease| of(&lease.account, one(lease))).collect()
        }
        Event::Roll(call, told) => {
            let one = |rolled: &Rolled| Event::Roll(call.clone(), vec![rolled.clone()]);
            told.iter().map(|rolled| of(&rolled.account, one(rolled))).collect()
        }
        Event::Ingest(..) | Event::Prune(..) | Event::Forget(..) => {
            vec![(Part::new(), event.clone())]
        }
    }
}

/// The account that a call may change, if it is only one.
pub(super) fn reach(call: &Call) -> Part {
    let mut accounts = match call {
        Call::Administer(Administer { account, .. }) | Call::Trade(Trade { account, .. }) => {
            vec![account.clone()]
        }
        Call::Ingest(call) => call.events.iter().map(|usage| usage.account.clone()).collect(),
        _ => Vec::new(),
    };
    accounts.dedup();
    if accounts.len() == 1 { accounts } else { Part::new() }
}
