//! The audit trail's promises, in plain words.

use crate::{About, invariants};

invariants! {
    AUD_1 = "AUD-1": "A record exists if, and only if, the transaction that appended it committed.";
    AUD_2 = "AUD-2": "A record never changes, and nobody but the owner of its table can remove it before its retention ends.";
    AUD_3 = "AUD-3": "Pruning removes only records whose retention has ended, and no more in one pass than its limit.";
    AUD_4 = "AUD-4": "Metadata is a JSON object of at most 32 entries and 16 KiB. Each key, at any depth, has 1 to 128 bytes and names no password, secret, token, credential or authorization.";
    AUD_5 = "AUD-5": "A page lists the records that it asks for, in order and with none left out, as they were at one real moment.";
}

pub(super) const ABOUT: About = About {
    summary: "Records of who did what. Each commits with the work that it describes, and then nobody can change it.",
    state: &[
        "The retention of new records.",
        "Every record that a caller appended and that has not been pruned.",
        "The changes of retention that must be recognised if they are repeated.",
    ],
    actions: &[
        ("append", "Adds a record, unless its id is known."),
        (
            "page",
            "Lists records by time, of all objects or of one, up to its row limit or the record that reaches its byte limit.",
        ),
        ("prune", "Removes some records whose retention has ended."),
        ("configure", "Sets the retention of the records that follow."),
        ("forget", "Forgets calls whose window has ended."),
    ],
    life: &[
        ("absent", "append, and commit", "kept"),
        ("kept", "its retention ends", "prunable"),
        ("prunable", "prune", "absent"),
    ],
    invariants: INVARIANTS,
    assumptions: &[
        "An append that overlaps a change of the retention may follow the old one.",
        "Services do not connect as the owner of the tables, who can switch their guards off.",
    ],
    not_modelled: &[
        "Which records the administrative calls of other protocols leave. Their form is checked, and they may appear in any page or prune.",
        "The database's refusal of other statements (AUD-2), which is tested on real Postgres.",
    ],
};
