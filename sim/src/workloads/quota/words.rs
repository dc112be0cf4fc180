//! The ledger's calls and outcomes in words, for a story.

use fencepost_core::quota::*;
use fencepost_core::{AnyCommand, AnyOutcome, Done, Id, Protocol};

use crate::story::Clock;

/// The end of an id, which is enough to tell those of one story apart.
pub(in crate::workloads) fn short(id: Id) -> String {
    format!("#{:02x}{:02x}", id.0[14], id.0[15])
}

fn list(items: impl Iterator<Item = String>) -> String {
    let items: Vec<_> = items.collect();
    if items.is_empty() { "nothing".into() } else { items.join("; ") }
}

pub(super) fn call(command: &dyn AnyCommand) -> Option<String> {
    let words = match Quota::call(command)? {
        Call::Administer(Administer { account, id, by, change }) => {
            let detail = match change {
                Change::Create(Opening { balance, status, .. }) => {
                    format!("{status} with {balance}")
                }
                Change::SetStatus { status } => status.to_string(),
                Change::SetClass { class } => class.to_string(),
                Change::Deposit { amount } => format!("{amount} as {}", short(id)),
                Change::SetSchedule { allowance } => {
                    allowance.map_or("none".into(), |a| format!("{a} a month"))
                }
                Change::SetPolicy(Policy { divisor, minimum, longest, grace, .. }) => {
                    format!(
                        "divisor {divisor}, minimum {minimum}, longest {longest}, grace {grace}"
                    )
                }
            };
            format!("{account:?} {detail}, by {} {}", by.role, by.name)
        }
        Call::Trade(Trade { account, deal }) => {
            let give = deal
                .give()
                .map(|g| format!("{} fence {}, {} unspent", short(g.id), g.fence, g.unspent));
            let ask =
                deal.ask().map(|a| format!("{} for {} as {}", a.units, a.length, short(a.id)));
            format!("{account:?} {}", list(give.into_iter().chain(ask)))
        }
        Call::Ingest(call) => {
            list(call.events.iter().map(|Usage { id, account, source, units, .. }| {
                let source = match *source {
                    Source::Lease { id, fence } => format!("{} fence {fence}", short(id)),
                    Source::Overage => "overage".into(),
                };
                format!("{}: {units} of {account:?} on {source}", short(*id))
            }))
        }
        Call::View(View { account }) => format!("{account:?}"),
        _ => return None,
    };
    Some(format!("{} {words}", command.call_name()))
}

fn terms(account: &Account) -> String {
    let Account { status, deposited, used, loss, expired, .. } = account;
    let balance = account.balance();
    format!(
        "{status}, balance {balance} (deposited {deposited}, used {used}, loss {loss}, expired {expired})"
    )
}

fn told<T>(told: &Result<Done<T>, Refusal>, tell: impl Fn(&T) -> String) -> String {
    match told {
        Ok(Done { value, repeat: true }) => format!("as before: {}", tell(value)),
        Ok(Done { value, .. }) => tell(value),
        Err(refusal) => refusal.to_string(),
    }
}

pub(super) fn outcome(outcome: &dyn AnyOutcome, clock: Clock) -> Option<String> {
    let traded = |traded: &Traded| match *traded {
        Traded::Granted(Grant { units, lease, .. }) => {
            format!("{units} units, fence {}, until {}", lease.fence, clock.tell(lease.expires_at))
        }
        Traded::Released(Released { credited, expired, loss }) => {
            format!("credited {credited}, expired {expired}, loss {loss}")
        }
        Traded::Recovered(Released { credited, expired, loss }) => {
            format!("out of the loss: credited {credited}, expired {expired}, leaving {loss}")
        }
    };
    let fate = |fate: &Fate| match fate {
        Fate::Accepted => "accepted".into(),
        Fate::Duplicate => "duplicate".into(),
        Fate::Rejected(reason) => format!("rejected: {reason}"),
    };
    let lost = |lease: &Reclaimed| format!("{} loses {}", short(lease.id), lease.loss);
    let viewed = |Ledger { account, granted, .. }: &Ledger| {
        format!("{}, {granted} on lease", terms(account))
    };
    None.or_else(|| Some(told(outcome.get()?, traded)))
        .or_else(|| Some(told(outcome.get()?, |changed: &Changed| terms(&changed.after))))
        .or_else(|| Some(list(outcome.get::<Ingested>()?.fates.iter().map(fate))))
        .or_else(|| Some(list(outcome.get::<Vec<Reclaimed>>()?.iter().map(lost))))
        .or_else(|| outcome.get::<Result<Ledger, Refusal>>()?.as_ref().ok().map(viewed))
}
