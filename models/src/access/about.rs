//! What is promised of credentials and snapshots, in plain words.

use crate::{About, invariants};

invariants! {
    ACC_1 = "ACC-1": "An issue never takes an account's live credentials past its bound, however many race. A repeated issue is recognised before the bound is applied.";
    ACC_2 = "ACC-2": "No two credentials ever share an id or a principal. A revocation is final, and a credential is dead from its expiry on.";
    ACC_3 = "ACC-3": "A page of credentials and its revision describe one real moment. The revision rises with every issue and revocation, and not with an expiry.";
    ACC_4 = "ACC-4": "A principal's generation only rises, through tombstones too.";
    ACC_5 = "ACC-5": "A publish that was delayed past a removal or a revocation never goes live. Revoking a credential tombstones its principal in the same commit.";
    ACC_6 = "ACC-6": "Every snapshot that is served agrees with its account's status and class. Changing either republishes them in the same commit, and a corrupt one does not stand in the way.";
    ACC_7 = "ACC-7": "A snapshot that is bound to a credential names that credential's account and principal, and does not outlast it.";
    ACC_8 = "ACC-8": "Only the store writes a snapshot's budget, and what is resolved, listed or pushed is what is stored.";
    ACC_9 = "ACC-9": "A credential's activity only moves forward, and only by accepted usage of its own account.";
    ACC_10 = "ACC-10": "Once faults stop, every subscriber comes to hold what is stored.";
}

pub(super) const ABOUT: About = About {
    summary: "Credentials, and the snapshots with which a replica admits a principal without asking the database. They follow the accounts of the quota ledger.",
    state: &[
        "The whole of the quota ledger's model.",
        "For each credential: what was issued, whether it was revoked or has made room for another, and its latest use.",
        "For each principal: its snapshot, its latest tombstone, and the number of its latest change.",
        "The revision, and the calls that must be recognised if they are repeated.",
    ],
    actions: &[
        ("issue", "Adds a credential, if its principal is free and the bound has room."),
        ("revoke", "Ends a credential and tombstones its principal."),
        ("publish", "Stores a snapshot at a higher generation, stamped with the budget."),
        ("remove", "Leaves a tombstone at a higher generation."),
        ("credentials", "Lists an account's credentials, or the live ones of all."),
        ("activity", "Tells when a credential was last used."),
        ("resolve", "Tells how a principal stands."),
        (
            "principals",
            "Lists principals, up to its row limit or the snapshot that reaches its byte limit.",
        ),
        (
            "changes",
            "Lists the principals that changed after a cursor, within the same two limits.",
        ),
        ("set_status", "As in the ledger. It also republishes the account's snapshots."),
        ("set_class", "As in the ledger. It also republishes the account's snapshots."),
        ("ingest", "As in the ledger. It also moves activity forward."),
        ("create", "As in the ledger."),
        ("deposit", "As in the ledger."),
        ("set_schedule", "As in the ledger."),
        ("set_policy", "As in the ledger."),
        ("acquire", "As in the ledger."),
        ("release", "As in the ledger."),
        ("consolidate", "As in the ledger."),
        ("reclaim", "As in the ledger."),
        ("roll", "As in the ledger."),
        ("prune", "As in the ledger."),
        ("forget", "Forgets calls whose window has ended."),
    ],
    life: &[
        ("unknown", "publish", "present"),
        ("unknown", "remove, revoke", "revoked"),
        ("present", "publish, set_status, set_class", "present"),
        ("present", "remove, revoke", "revoked"),
        ("revoked", "publish that saw the tombstone", "present"),
        ("revoked", "remove", "revoked"),
    ],
    invariants: INVARIANTS,
    assumptions: &["A publisher names the generation that it really last saw."],
    not_modelled: &[
        "Secrets, and how a service checks one against a digest.",
        "A cache's memory. The simulator's workload compares real caches with the store.",
    ],
};
