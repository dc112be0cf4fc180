//! The queue's calls and outcomes, as a story tells them.

use fencepost_core::queue::*;
use fencepost_core::{
    AnyCommand, AnyOutcome, Conflict, Done, Fence, LeaseLost, Protocol, Timestamp, When,
};

use super::QUEUES;
use crate::story::Clock;

pub fn call(command: &dyn AnyCommand, clock: Clock) -> Option<String> {
    let when = |when| match when {
        When::Now => String::new(),
        When::At(time) => format!(" for {}", clock.tell(time)),
        When::After(delay) => format!(" in {delay}"),
    };
    let (queue, words) = match Queue::call(command)? {
        Call::Enqueue(call) => (call.queue, format!("{:?}{}", call.key, when(call.available))),
        Call::Claim(call) => (call.queue, format!("{} for {}", call.limit, call.lease)),
        Call::Report(Report { queue, key, fence, verdict }) => {
            let detail = match verdict {
                Verdict::Complete => String::new(),
                Verdict::Extend { lease, .. } => format!(" by {lease}"),
                Verdict::Retry { available, .. } | Verdict::Release { available } => {
                    when(available)
                }
            };
            (queue, format!("{key:?} fence {fence}{detail}"))
        }
        Call::Triage(call) => (call.queue, format!("{:?}", call.key)),
        Call::Configure(Configure { queue, settings, .. }) => {
            let Settings { max_attempts, retention, window } = settings;
            (queue, format!("attempts {max_attempts}, retention {retention}, window {window}"))
        }
        _ => return None,
    };
    let queue = if &*queue == QUEUES[0] { String::new() } else { format!(" ({queue})") };
    Some(format!("{} {words}{queue}", command.call_name()))
}

pub fn outcome(outcome: &dyn AnyOutcome, clock: Clock) -> Option<String> {
    let again = |repeat| if repeat { "already " } else { "" };
    if let Some(Ok(done)) = outcome.get::<Result<Done<Timestamp>, Conflict>>() {
        return Some(format!("{}enqueued", again(done.repeat)));
    }
    if let Some(Claimed { messages, dead, .. }) = outcome.get() {
        let leased = messages.iter().map(|Delivery { key, attempt, lease, .. }| {
            let (fence, until): (Fence, _) = (lease.fence, clock.tell(lease.expires_at));
            format!("{key:?} attempt {attempt}, fence {fence}, until {until}")
        });
        let all: Vec<_> = leased.chain(dead.iter().map(|key| format!("{key:?} dead"))).collect();
        return Some(if all.is_empty() { "nothing".into() } else { all.join("; ") });
    }
    Some(match outcome.get::<Result<Done<Standing>, Refusal>>()? {
        Ok(Done { value, repeat }) => {
            again(*repeat).to_owned()
                + &match value {
                    Standing::Claimed { expires_at } => {
                        format!("leased until {}", clock.tell(*expires_at))
                    }
                    Standing::Pending { available_at } => {
                        format!("due at {}", clock.tell(*available_at))
                    }
                    Standing::Completed => "completed".into(),
                    Standing::Dead => "dead".into(),
                }
        }
        Err(Refusal::LeaseLost(LeaseLost::StaleFence { current })) => {
            format!("stale fence (the latest is {current})")
        }
        Err(refusal) => refusal.to_string(),
    })
}
