//! The journal's calls and outcomes, as a story tells them.

use fencepost_core::journal::*;
use fencepost_core::{AnyCommand, AnyOutcome, Done, Protocol};

use super::JOURNALS;
use crate::story::Clock;

pub fn call(command: &dyn AnyCommand) -> Option<String> {
    let (journal, words) = match Journal::call(command)? {
        Call::Append(Append { journal, id, key, payload, .. }) => {
            (journal, format!("{id:?} to key {key:?}{}", version(" at", payload.version)))
        }
        Call::Claim(Claim { journal, consumer, limit, lease, newest_version, .. }) => (
            journal,
            format!("{limit} for {lease} as {consumer}{}", version(" up to", newest_version)),
        ),
        Call::Report(Report { journal, consumer, position, verdict, .. }) => match verdict {
            Verdict::Acknowledge => (journal, format!("event {position} as {consumer}")),
            Verdict::Quarantine { fence, .. }
            | Verdict::Relinquish { fence }
            | Verdict::Retry { fence }
            | Verdict::Extend { fence, .. } => {
                (journal, format!("event {position} fence {fence} as {consumer}"))
            }
        },
        Call::Triage(call) => {
            (call.journal, format!("event {} of {}", call.position, call.consumer))
        }
        Call::Enrol(Enrol { journal, consumer, .. })
        | Call::CatchUp(CatchUp { journal, consumer, .. }) => (journal, consumer.to_string()),
        Call::Configure(Configure { journal, settings, .. }) => {
            let Settings { capacity, when_full, max_attempts, retention, .. } = settings;
            let limits = format!("attempts {max_attempts}, retention {retention}");
            (journal, format!("capacity {capacity} then {when_full}, {limits}"))
        }
        _ => return None,
    };
    let journal = if &*journal == JOURNALS[0] { String::new() } else { format!(" ({journal})") };
    Some(format!("{} {words}{journal}", command.call_name()))
}

pub fn outcome(outcome: &dyn AnyOutcome, clock: Clock) -> Option<String> {
    let again = |repeat| if repeat { "already " } else { "" };
    let mut parts = Vec::new();
    if let Some(Appended { position, gave_way, dropped }) = outcome.get() {
        parts.push(match position {
            Ok(Done { value, repeat }) => format!("{}event {value}", again(*repeat)),
            Err(refusal) => refusal.to_string(),
        });
        parts.extend(gave_way.iter().map(|position| format!("{position} gave way")));
        parts.extend(dropped.iter().map(|position| format!("{position} dropped")));
    } else if let Some(claimed) = outcome.get::<Result<Claimed, Refusal>>() {
        let Ok(Claimed { deliveries, quarantined, passed, .. }) = claimed else {
            return claimed.as_ref().err().map(Refusal::to_string);
        };
        parts.extend(deliveries.iter().map(|Delivery { position, attempt, lease, .. }| {
            let until = clock.tell(lease.expires_at);
            format!("event {position} attempt {attempt}, fence {}, until {until}", lease.fence)
        }));
        parts.extend(quarantined.iter().map(|(position, why)| format!("{position} {why}")));
        parts.extend(passed.iter().map(|position| format!("{position} was dropped")));
    } else {
        parts.push(match outcome.get::<Result<Done<()>, Refusal>>()? {
            Ok(done) => format!("{}done", again(done.repeat)),
            Err(refusal) => refusal.to_string(),
        });
    }
    Some(if parts.is_empty() { "nothing".into() } else { parts.join("; ") })
}

fn version(preposition: &str, version: u32) -> String {
    if version == 1 { String::new() } else { format!("{preposition} version {version}") }
}
