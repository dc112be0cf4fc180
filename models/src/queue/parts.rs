//! A queue's history, cut into the lives of single messages.

use fencepost_core::Text;
use fencepost_core::queue::*;

use crate::Part;

pub(super) const UNSEEN: &str = "statistics, the order and completeness of a list of messages, \
    a call's identity used again for another message, and whether a call about several messages \
    took effect on all of them at once";

/// What an event says about each message.
pub(super) fn split(event: &Event) -> Vec<(Part, Event)> {
    let whole = |part: &[&Text]| vec![(part.iter().copied().cloned().collect(), event.clone())];
    let piece = |queue: &Text, key: &Text, event| (vec![queue.clone(), key.clone()], event);
    match event {
        // The call that had the identity first may be about another message.
        Event::Report(_, Err(Refusal::Conflict)) | Event::Triage(_, Err(Refusal::Conflict)) => {
            Vec::new()
        }
        Event::Enqueue(Enqueue { queue, key, .. }, _)
        | Event::Report(Report { queue, key, .. }, _)
        | Event::Triage(Triage { queue, key, .. }, _) => whole(&[queue, key]),
        Event::Claim(call, told) => {
            // A claim that took too many leaves no room for any one of them.
            let limit = u32::from(told.messages.len() + told.dead.len() <= call.limit as usize);
            let call = Claim { limit, chosen: Vec::new(), ..call.clone() };
            let one = |key, messages, dead| {
                let suspect = told.suspect.clone().filter(|suspect| suspect == key);
                let told = Claimed { messages, dead, repeat: told.repeat, reached: None, suspect };
                piece(&call.queue, key, Event::Claim(call.clone(), told))
            };
            let leased = told.messages.iter().map(|got| one(&got.key, vec![got.clone()], vec![]));
            leased.chain(told.dead.iter().map(|key| one(key, vec![], vec![key.clone()]))).collect()
        }
        Event::Prune(call, told) => {
            let mut keys = std::collections::BTreeMap::<&Text, Pruned>::new();
            for key in &told.removed {
                keys.entry(key).or_default().removed.push(key.clone());
            }
            for key in &told.forgotten {
                keys.entry(key).or_default().forgotten.push(key.clone());
            }
            let limit = u32::from(told.removed.len() <= call.limit as usize);
            let one = |told| Event::Prune(Prune { limit, ..call.clone() }, told);
            keys.into_iter().map(|(key, told)| piece(&call.queue, key, one(told))).collect()
        }
        Event::DeadLetters(call, letters) => {
            let one = |letter: &DeadLetter| Event::DeadLetters(call.clone(), vec![letter.clone()]);
            letters.iter().map(|letter| piece(&call.queue, &letter.key, one(letter))).collect()
        }
        Event::Configure(call, _) => whole(&[&call.queue]),
        Event::Forget(..) => whole(&[]),
        Event::Stats(..) | Event::OldestInFlight(..) => Vec::new(),
    }
}

/// The messages that a call may change, whatever its outcome.
pub(super) fn reach(call: &Call) -> Part {
    match call {
        Call::Enqueue(Enqueue { queue, key, .. })
        | Call::Report(Report { queue, key, .. })
        | Call::Triage(Triage { queue, key, .. }) => vec![queue.clone(), key.clone()],
        Call::Claim(Claim { queue, .. })
        | Call::Prune(Prune { queue, .. })
        | Call::Configure(Configure { queue, .. })
        | Call::DeadLetters(DeadLetters { queue, .. })
        | Call::OldestInFlight(OldestInFlight { queue })
        | Call::Stats(Stats { queue }) => vec![queue.clone()],
        Call::Forget(_) => Part::new(),
    }
}
