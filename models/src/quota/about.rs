//! The ledger's promises, in plain words.

use crate::{About, invariants};

invariants! {
    QUO_1 = "QUO-1": "For every account, after every commit and in every view: deposited + overage = balance + active grants + settled usage + loss + expired.";
    QUO_2 = "QUO-2": "An account's fences are unique and rise. A fence opens only its own lease, and a newer one does not void older leases.";
    QUO_3 = "QUO-3": "A grant follows the account's policy. What is used and returned never passes it. A holder gives a lease back once: by a consolidation within its grace, or by a release, which after a sweep turns loss back into balance.";
    QUO_4 = "QUO-4": "A usage event is billed at most once. A bad one is rejected with its reason and kept, and never fails its batch.";
    QUO_5 = "QUO-5": "Each period boundary is crossed once. A lapsed allowance is never granted and never returns to the balance, even before a sweep. Top-ups never lapse.";
    QUO_6 = "QUO-6": "A deposit, acquire, consolidation or release that is repeated in time gives its first result, so a lost reply costs nothing. A grant whose lease has ended is given only inside a refusal.";
    QUO_7 = "QUO-7": "Holders together never spend more than was funded and the overage that they are allowed, through crashes and pauses. A lease that is flushed and released within its retention leaves no loss.";
    QUO_8 = "QUO-8": "A closed account stays closed. A provisioner creates only empty, suspended, best-effort accounts, activates only its own, and cannot undo an operator's suspension.";
    QUO_9 = "QUO-9": "Every administrative call answers with the true state before and after it, and leaves one audit record.";
}

pub(super) const ABOUT: About = About {
    summary: "Accounts with a balance. A replica leases a block of units, spends it locally, reports its usage and returns the rest.",
    state: &[
        "For each account: its status, class, policy and schedule, its latest fence, and the terms of the equation.",
        "For each lease: its grant, how much came from which period's allowance, its usage, and how it was settled.",
        "The events that were billed, and those that were rejected.",
        "The administrative calls that must be recognised if they are repeated.",
    ],
    actions: &[
        ("create", "Adds an account, unless it exists."),
        ("set_status", "Activates, suspends or closes an account."),
        ("set_class", "Sets an account's capacity class."),
        ("deposit", "Adds a top-up."),
        ("set_schedule", "Sets or clears the monthly allowance. It deposits nothing."),
        ("set_policy", "Sets an account's rules."),
        ("acquire", "Moves units from the balance into a new lease, allowance first."),
        (
            "release",
            "Settles a lease, even a reclaimed one. Unspent units return, and the unreported rest is loss.",
        ),
        ("consolidate", "Releases and acquires, all or nothing."),
        ("ingest", "Bills each event to its lease, or as overage, or rejects it."),
        ("reclaim", "Settles leases whose grace has ended. The unreported rest is loss."),
        ("roll", "Expires what is left of an allowance, and deposits the next."),
        ("prune", "Removes settled leases, usage and rejections after their retention."),
        ("view", "Shows every term of the equation."),
        ("lookup", "Shows an event that was billed."),
        ("rejections", "Lists rejected events."),
        ("forget", "Forgets calls whose window has ended."),
    ],
    life: &[
        ("absent", "acquire, consolidate", "active"),
        ("active", "ingest", "active"),
        ("active", "release, consolidate", "released"),
        ("active", "reclaim", "reclaimed"),
        ("released", "late usage", "released"),
        ("reclaimed", "late usage", "reclaimed"),
        ("reclaimed", "release", "released"),
        ("released", "prune", "absent"),
        ("reclaimed", "prune", "absent"),
    ],
    invariants: INVARIANTS,
    assumptions: &[
        "A holder returns only units that it has not spent and never will.",
        "An event or a trade that overlaps the creation of its account, or a change in another account, may be refused for the reason that held just before.",
        "An event is recognised as a duplicate for its account's retention.",
    ],
    not_modelled: &["A holder's memory. The simulator's workload counts what real holders spend."],
};
