//! The queue's promises, in plain words.

use crate::{About, invariants};

invariants! {
    QUE_1 = "QUE-1": "A message exists if, and only if, the transaction that enqueued it committed.";
    QUE_2 = "QUE-2": "No message has two live leases. A worker renews its lease, and runs a handler only while it holds it.";
    QUE_3 = "QUE-3": "A key's fences only rise, even if it is redriven or used again. Only the live lease can change a claimed message.";
    QUE_4 = "QUE-4": "A completed message stays completed. A dead one stays dead until an operator redrives or purges it.";
    QUE_5 = "QUE-5": "A message is claimed no more often than its limit allows, even if every attempt kills its worker. A lost claim reply that the client resolves costs no attempt. A message whose lease expired is a suspect until a failure is reported: it records why, and a worker runs it alone.";
    QUE_6 = "QUE-6": "Messages are claimed earliest due first and never early, and each ends completed or dead. A worker reports what its handler did.";
    QUE_7 = "QUE-7": "Pruning removes only completed messages whose retention has passed, and history never hides due work.";
    QUE_8 = "QUE-8": "Claims that run at once get different messages, and none waits for another.";
    QUE_9 = "QUE-9": "Statistics and the list of dead letters describe one real moment.";
}

pub(super) const ABOUT: About = About {
    summary: "Named queues of messages. A worker claims a message under a lease, and its fence tells it apart from every earlier holder.",
    state: &[
        "For each queue: its attempt limit, its retention and its window.",
        "For each message: its payload, its attempts, its latest fence, its last error, whether it is a suspect, and its phase.",
        "The calls that must be recognised if they are repeated.",
    ],
    actions: &[
        ("enqueue", "Adds a pending message, unless its key is known."),
        (
            "claim",
            "Leases some due messages, up to a number, a size, and if asked the first suspect. A due message with no attempt left becomes dead.",
        ),
        ("extend", "Moves the expiry of a live lease later."),
        ("complete", "Ends a message for good. It needs the live lease."),
        ("retry", "Makes a message pending, or dead on its last attempt. It needs the live lease."),
        ("release", "Makes a message pending and returns its attempt. It needs the live lease."),
        ("redrive", "Makes a dead message pending, with all of its attempts."),
        ("purge", "Removes a dead message."),
        (
            "prune",
            "Removes completed messages after retention, and forgets their keys after the window.",
        ),
        ("configure", "Sets a queue's rules."),
        ("dead_letters", "Lists dead messages."),
        ("stats", "Counts messages."),
        ("oldest_in_flight", "Gives the age of the oldest live lease."),
        ("forget", "Forgets calls whose window has ended."),
    ],
    life: &[
        ("absent", "enqueue", "pending"),
        ("pending", "claim", "claimed"),
        ("claimed", "extend, or claim after a lapse", "claimed"),
        ("claimed", "retry, release", "pending"),
        ("claimed", "complete", "completed"),
        ("claimed", "no attempt left", "dead"),
        ("dead", "redrive", "pending"),
        ("dead", "purge", "removed"),
        ("completed", "prune", "removed"),
        ("removed", "prune", "absent"),
    ],
    invariants: INVARIANTS,
    assumptions: &[
        "A call that overlaps a change of a queue's rules may follow the old ones.",
        "A claim that names a starting time may pass over messages due before it. A worker names one only while claims from the start are slow, and for ten seconds at most.",
    ],
    not_modelled: &[
        "What a handler does. It may run more than once, so it must use the key or the fence to protect what it writes.",
        "The order of messages that are due at the same instant.",
    ],
};
