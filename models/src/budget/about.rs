//! A budget's promises, in plain words.

use crate::{About, invariants};

invariants! {
    BUD_1 = "BUD-1": "No admission takes what is spent and held past a cap, however many replicas ask. Every admission has a live hold: a repeated reserve is checked again once its hold has lapsed, and refused once it is settled.";
    BUD_2 = "BUD-2": "A reserve is denied only if a cap really lacks room. The denial names that scope, the subject first, says what is left, and holds nothing.";
    BUD_3 = "BUD-3": "A settlement frees its hold and charges its cost in both scopes together, exactly once, even if the hold has lapsed.";
    BUD_4 = "BUD-4": "What a subject has spent is the sum of its settlements, and what it holds is the sum of its holds. A namespace's figures are the sums of its subjects'.";
    BUD_5 = "BUD-5": "A lapsed hold counts against neither scope, whichever subject asks next.";
    BUD_6 = "BUD-6": "A namespace cap counts what was spent and held before it was set, and setting it again changes nothing.";
    BUD_7 = "BUD-7": "A call changes no namespace but its own.";
}

pub(super) const ABOUT: About = About {
    summary: "Caps on spending. Work reserves an estimate against its subject's cap and its namespace's, and later settles what it really cost.",
    state: &[
        "For each namespace: its cap, its subjects' default cap, their own caps, and its window.",
        "Every settlement that was ever charged.",
        "For each reservation that is remembered: its reserve, its settlement, and whether its hold was freed.",
        "The changes of rules that must be recognised if they are repeated.",
    ],
    actions: &[
        ("reserve", "Frees some lapsed holds, then holds an estimate if both scopes have room."),
        (
            "settle",
            "Frees a reservation's hold and charges its cost. It needs no reserve before it.",
        ),
        ("set_default_cap", "Sets the cap of subjects that have none of their own."),
        ("set_subject_cap", "Sets or lifts one subject's own cap."),
        ("set_namespace_cap", "Sets or lifts the cap on all subjects together."),
        ("set_window", "Sets how long an ended reservation is remembered."),
        ("read", "Gives what is spent, held and remaining."),
        ("expire", "Frees some lapsed holds."),
        ("prune", "Forgets reservations whose window has ended."),
        ("forget", "Forgets changes of rules whose window has ended."),
    ],
    life: &[
        ("absent", "reserve", "held"),
        ("held", "settle", "settled"),
        ("held", "reserve or expire, after its time to live", "lapsed"),
        ("lapsed", "reserve", "held"),
        ("lapsed", "settle", "settled"),
        ("absent", "settle", "settled"),
        ("lapsed", "prune", "absent"),
        ("settled", "prune", "absent"),
    ],
    invariants: INVARIANTS,
    assumptions: &[
        "A caller repeats a settlement only within its window. After that it cannot be told from a new one. The client stops its own resends in time, unless the database's clock jumps forward.",
        "A settlement is lost if its replica ends before the database has confirmed it.",
    ],
    not_modelled: &[
        "Work that a service chooses to admit while the database is unreachable. No cap limits it, and the database sees only its settlement.",
    ],
};
