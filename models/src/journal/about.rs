//! The journal's promises, in plain words.

use crate::{About, invariants};

invariants! {
    JRN_1 = "JRN-1": "Every accepted event is acknowledged or quarantined by every consumer, or is counted as dropped. A consumer is owed what was stored when it registered, and all that follows.";
    JRN_2 = "JRN-2": "For one consumer and one ordering key there is at most one live lease, and events are resolved in the order of their positions. A requeued event stands outside that order.";
    JRN_3 = "JRN-3": "Acknowledged and quarantined exclude each other. Only the current fence can quarantine an event, extend its lease, report a failure or give its attempt back, and fences only rise.";
    JRN_4 = "JRN-4": "Consumers are independent. A claim takes the oldest events that it can, and a slow or blocked key delays no other.";
    JRN_5 = "JRN-5": "An event that is out of attempts or unreadable is quarantined and kept, and the same claim can deliver the next event of its key. A sink that is down costs no event an attempt. An event whose lease expired without a report is a suspect, which a worker delivers alone.";
    JRN_6 = "JRN-6": "An event of a newer version is not claimed, counted or judged by an older replica, and only its own key waits.";
    JRN_7 = "JRN-7": "No accepted append leaves more events stored than the capacity. Fully acknowledged events give way first; then the append is refused, or the oldest events are dropped and counted. A quarantined event is never dropped or pruned.";
    JRN_8 = "JRN-8": "Only an event that every consumer has acknowledged is pruned, after its retention, or gives way. With no consumer, none is.";
    JRN_9 = "JRN-9": "Statistics and listings describe one real moment.";
}

pub(super) const ABOUT: About = About {
    summary: "Named journals of events. Each registered consumer receives every event, one at a time for each ordering key, under a lease.",
    state: &[
        "For each journal: its rules, its latest position, and how many events it has dropped.",
        "For each stored event: its id, its ordering key, its payload and when it was observed.",
        "For each consumer and event: its attempts, its latest fence, and its phase.",
        "The calls that must be recognised if they are repeated.",
    ],
    actions: &[
        ("append", "Adds an event unless its id is known, making room for it if need be."),
        ("register", "Adds a consumer, which is owed every stored event."),
        ("retire", "Removes a consumer, with all that it is owed."),
        ("catch_up", "Finishes a registration or a retirement, so that the name can be used."),
        ("consumers", "Lists the consumers."),
        (
            "claim",
            "Leases the first unresolved event of some keys, up to a number, a size, and if asked the first suspect. It quarantines one that is spent.",
        ),
        ("acknowledge", "Resolves an event that was handed out, whoever holds it now."),
        ("quarantine", "Sets an event aside. It needs the current fence."),
        ("relinquish", "Gives an attempt back, once. It needs the current fence."),
        ("retry", "Reports a failure, which spends the attempt. It needs the current fence."),
        ("extend", "Moves the expiry of a lease later. It needs the current fence."),
        ("requeue", "Makes a quarantined event wait again, outside its key's order."),
        ("purge", "Gives a quarantined event up."),
        ("maintain", "Removes fully acknowledged events after their retention."),
        ("configure", "Sets a journal's rules."),
        ("quarantined", "Lists quarantined events."),
        ("stats", "Counts events."),
        ("forget", "Forgets calls whose window has ended."),
    ],
    life: &[
        ("absent", "append, register", "waiting"),
        ("waiting", "claim", "leased"),
        ("leased", "extend, retry, relinquish, or claim after a lapse", "leased"),
        ("leased", "acknowledge", "acknowledged"),
        ("leased", "quarantine, no attempt left", "quarantined"),
        ("quarantined", "requeue", "waiting"),
        ("quarantined", "purge", "purged"),
        ("acknowledged", "maintain, give way", "absent"),
        ("purged", "maintain, give way", "absent"),
        ("waiting", "drop", "dropped"),
        ("leased", "drop", "dropped"),
    ],
    invariants: INVARIANTS,
    assumptions: &[
        "A claim or a report that overlaps a change of the rules may follow the old ones.",
    ],
    not_modelled: &[
        "What a sink does. It may get an event more than once, so it must use the id or the position to recognise it.",
        "Which lapsed leases a claim takes over when there are more of them than its limit.",
        "Which fully acknowledged events give way, or are pruned, first.",
    ],
};
