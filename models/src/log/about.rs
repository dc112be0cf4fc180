//! The log's promises, in plain words.

use crate::{About, invariants};

invariants! {
    LOG_1 = "LOG-1": "Commit sequences are 1, 2, 3 and so on with no hole, and one that is assigned never changes.";
    LOG_2 = "LOG-2": "Every committed event is logged exactly once. Rolled-back events and placeholders never are.";
    LOG_3 = "LOG-3": "A group of any size is logged and trimmed in one piece, in insert order, and only its last event is marked as the last.";
    LOG_4 = "LOG-4": "A fold logs the groups that it sees in order of lowest sequence. A group that committed before another drew its first number comes first.";
    LOG_5 = "LOG-5": "Folds that race, crash or restart cannot diverge: a step is all or nothing, and starts from the head.";
    LOG_6 = "LOG-6": "Every listener sees the same lane, with no skip or repeat, and reaches its head. An event that cannot be read is an error in its position, and a reader that is past the head, or whose last event was lost in a restore, is refused.";
    LOG_7 = "LOG-7": "The insert lane never passes a number that can still commit, and a burnt number does not block it for ever. A hole of any width costs a bounded number of rows.";
    LOG_8 = "LOG-8": "An unrelated open transaction stalls neither lane, and a stuck publisher does not stall the commit lane.";
    LOG_9 = "LOG-9": "The order is in the rows alone, so it survives a dump and a restore.";
    LOG_10 = "LOG-10": "A subscriber's database work is applied exactly once for each event, and trimming never passes a subscriber.";
}

pub(super) const ABOUT: About = About {
    summary: "Events are published in groups, each with its transaction. They can be read by the numbers they drew, or in one dense order that folds give them after they commit.",
    state: &[
        "Every event ever committed, under its insert sequence.",
        "Every number ever closed by a placeholder.",
        "The groups that wait for a fold, in the order they committed.",
        "The commit lane, as a list of insert sequences, and how much of it is trimmed.",
        "Each subscriber's checkpoint.",
        "The calls that must be recognised if they are repeated, and for how long.",
    ],
    actions: &[
        ("open", "Creates a row for locks, and changes nothing that the model sees."),
        ("publish", "Adds a group of events under rising numbers that nothing else has had."),
        ("fold", "Appends some waiting groups to the commit lane."),
        (
            "read",
            "Gives a page of a lane, which ends at its row limit or with the event that reaches its byte limit. A page of the insert lane stops at a hole.",
        ),
        ("close", "Gives placeholders to numbers that lie below a committed event."),
        ("subscribe", "Adds a subscriber, at a position that is not trimmed."),
        ("unsubscribe", "Removes a subscriber."),
        ("configure", "Sets how long calls are remembered."),
        ("advance", "Moves a checkpoint forward from exactly where it is."),
        ("trim", "Removes the oldest groups that every subscriber has passed."),
        ("checkpoints", "Lists subscribers."),
        ("status", "Says where the log begins and ends."),
        ("forget", "Forgets calls whose window has ended."),
    ],
    life: &[
        ("unused", "publish", "unfolded"),
        ("unused", "close", "placeholder"),
        ("unfolded", "fold", "logged"),
        ("logged", "trim", "trimmed"),
        ("placeholder", "trim", "trimmed"),
    ],
    invariants: INVARIANTS,
    assumptions: &[
        "The sequence gives out rising numbers one at a time. A publisher that finds it below a committed number advances it first.",
        "A publish that overlaps a change of the window may follow the old one.",
    ],
    not_modelled: &[
        "What a subscriber does outside the database. That may happen more than once.",
        "In a history, the numbers of a publish that was never answered are guessed, and only near the last committed one.",
        "A publisher that has drawn numbers and not yet committed. The model sees only that it never commits a closed number.",
    ],
};
