//! The log's calls and outcomes, as a story tells them.

use fencepost_core::log::*;
use fencepost_core::{AnyCommand, AnyOutcome, Conflict, Done, Protocol};

pub fn call(command: &dyn AnyCommand) -> Option<String> {
    let start = |after: Option<Position>| match after {
        Some(after) => format!("after {after}"),
        None => "from the start".into(),
    };
    let words = match Log::call(command)? {
        Call::Publish(Publish { events, .. }) => format!(" a group of {}", events.len()),
        Call::Fold(Fold { limit }) => format!(" up to {limit}"),
        Call::Read(Read { lane, after, .. }) => format!(" the {lane} lane {}", start(after)),
        Call::Close(Close { after }) => format!(" the hole after {after}"),
        Call::Manage(Manage { change, .. }) => match change {
            Change::Subscribe { name, after } => format!(" {name:?} {}", start(after)),
            Change::Unsubscribe { name } => format!(" {name:?}"),
            Change::Configure { window } => format!(" window {window}"),
        },
        Call::Advance(Advance { name, after, through }) => {
            format!(" {name:?} from {after} to {through}")
        }
        Call::Trim(Trim { through, .. }) => format!(" through {through}"),
        Call::Open(_) | Call::Status(_) | Call::Checkpoints(_) | Call::Forget(_) => String::new(),
    };
    Some(command.call_name().to_owned() + &words)
}

pub fn outcome(outcome: &dyn AnyOutcome) -> Option<String> {
    if let Some(Ok(done)) = outcome.get::<Result<Done<Vec<Position>>, Conflict>>() {
        return Some(format!(
            "{}{}",
            if done.repeat { "already " } else { "" },
            events(&done.value)
        ));
    }
    if let Some(Ok(done)) = outcome.get::<Result<Done<bool>, Refusal>>() {
        return Some(if done.value { "done" } else { "nothing to change" }.into());
    }
    if let Some(Folded { after, sequences, .. }) = outcome.get() {
        return Some(format!("logged {} after position {after}", events(sequences)));
    }
    if let Some(closed) = outcome.get::<Vec<Placeholder>>() {
        let ends = closed.first().zip(closed.last());
        return Some(
            ends.map_or("nothing".into(), |(a, z)| format!("closed {} to {}", a.first, z.last)),
        );
    }
    Some(match outcome.get::<Result<Page, Refusal>>()? {
        Ok(page) => {
            let sequences: Vec<_> =
                page.entries.iter().flatten().map(|entry| entry.sequence).collect();
            let hole = if page.blocked { ", then a hole" } else { "" };
            format!("{}, reaching {}{hole}", events(&sequences), page.through)
        }
        Err(refusal) => refusal.to_string(),
    })
}

/// Events by their insert sequences.
fn events(sequences: &[Position]) -> String {
    let list =
        |some: &[Position]| some.iter().map(Position::to_string).collect::<Vec<_>>().join(", ");
    match sequences {
        [] => "no event".into(),
        [one] => format!("event {one}"),
        [.., last] if sequences.len() > 8 => format!("events {} .. {last}", list(&sequences[..3])),
        _ => format!("events {}", list(sequences)),
    }
}
