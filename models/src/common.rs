//! What every protocol promises.

crate::invariants! {
    ALL_1 = "ALL-1": "A success that was reported to a caller was committed, and outlives any crash of a replica or of the database.";
    ALL_2 = "ALL-2": "Within its window, repeating a call changes nothing and gives the first result, marked as a repeat. Using its identity for another call is a conflict. Refusals are not remembered.";
    ALL_3 = "ALL-3": "A call that may have taken effect is never reported as not having happened.";
    ALL_4 = "ALL-4": "Only the database's clock stamps and judges, and it is read after the locks are won. A lease or hold is live strictly before its expiry.";
    ALL_5 = "ALL-5": "Amounts are exact, and overflow is refused. A stored value that makes no sense is reported as corruption and is never given a default.";
    ALL_6 = "ALL-6": "Transactions that the library owns never deadlock with one another.";
    ALL_7 = "ALL-7": "Every call keeps to its deadline and its batch limit. A row that a sweep cannot process neither aborts nor starves it.";
    ALL_8 = "ALL-8": "Once faults stop, all owed work finishes, even if every notification was lost.";
    ALL_9 = "ALL-9": "Caps, capacities and attempt limits are stored in the database, and every replica follows the stored ones.";
    ALL_10 = "ALL-10": "A payload comes back byte for byte as it went in.";
}

/// What every invariant rests on.
pub const ASSUMPTIONS: &[&str] = &[
    "Isolation: changes run at read committed, with row locks and unique keys as Postgres gives them. Reads of several rows run in one snapshot.",
    "Durability: a commit that Postgres acknowledged survives. After a failover, that takes a synchronous standby.",
    "Clock: the database's clock may jump either way. A replica has a monotonic clock that counts pauses.",
    "Fairness: progress is promised only once faults stop and some replica keeps working.",
    "Nothing but the library writes to its tables.",
];

/// What no spec covers.
pub const NOT_MODELLED: &[&str] = &[
    "Postgres itself, and the text of the SQL. Replay on a real server compares those with the simulated database.",
    "The cost of a call, which benchmarks measure.",
    "Who may connect, and the secrecy of what is stored.",
];

/// The files in which specs share checks of these invariants.
pub const SOURCES: &[crate::Source] = crate::sources!["memory.rs", "stored.rs"];
