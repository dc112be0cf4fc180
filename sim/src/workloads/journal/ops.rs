//! The journal's setups and operations, and how they are drawn.

use fencepost_pg::journal::{Settings, WhenFull};
use serde::{Deserialize, Serialize};

use super::seconds;
use super::sink::{Mood, Shift};
use crate::Dice;

/// What is fixed for a run of the journal.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub(super) journals: u8,
    /// How many hand-driven consumers are registered at the start.
    pub(super) consumers: u8,
    pub(super) has_warehouse: bool,
    pub(super) effort: u32,
    /// The rules of the first journal, if they are not the defaults.
    pub(super) rules: Option<Rules>,
    keys: u32,
    ids: u32,
    mix: Vec<u32>,
}

/// A journal's settings, in seconds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Rules {
    capacity: u32,
    drops: bool,
    attempts: u32,
    retention: u32,
    window: u32,
}

/// An operation on one of the journals, as one of its consumers.
#[derive(Serialize, Deserialize)]
pub struct Op {
    pub(super) journal: u8,
    pub(super) consumer: u8,
    pub(super) action: Action,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    Append(Vec<Post>),
    /// Claims, and gives the same words on each event, each after its wait.
    Consume {
        limit: u32,
        lease_s: u32,
        words: Vec<(u32, Word)>,
        /// The byte limit of the claim, if it is not the default.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max_bytes: Option<u32>,
    },
    /// Gives a word on an earlier delivery, counted back from the latest, with its position and
    /// its fence raised by so much.
    Echo {
        back: u32,
        ahead: u8,
        fence: u8,
        word: Word,
    },
    /// Runs a real worker for a while.
    Work(Shift),
    /// Lists the quarantine, and treats the last event of the first page.
    Triage {
        page: u32,
        purges: bool,
        /// One of a few identities, which so get repeated and reused.
        #[serde(default)]
        id: Option<u8>,
    },
    Register,
    Retire,
    /// Registers or retires and leaves the catching up, as a caller that crashes does.
    Enrol {
        retires: bool,
    },
    Maintain,
    Configure(Rules),
    Inspect,
    /// Moves the database's clock by so many seconds, so that leases lapse among the other calls.
    Lapse(u32),
    Forget,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Post {
    pub id: u32,
    pub key: u32,
    /// What a sink makes of it. Another taste or key under the same id is a conflict.
    pub taste: u8,
    /// How long ago it was observed.
    pub age_s: i32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Word {
    Acknowledge,
    Relinquish,
    Reject,
    Misread,
    Retry,
    Extend,
}

impl Setup {
    pub(super) fn draw(dice: &mut Dice) -> Self {
        Self {
            journals: dice.pick(&[1, 1, 1, 2]),
            consumers: dice.pick(&[0, 1, 1, 1, 1, 2, 2]),
            has_warehouse: dice.chance(25),
            effort: dice.pick(&[1, 2, 5, 1024, 1024]),
            rules: dice.chance(88).then(|| Rules::draw(dice)),
            keys: dice.pick(&[1, 2, 4, 40]),
            ids: dice.pick(&[6, 30, 100, 10_000]),
            mix: dice.swarm(2, &[24, 28, 10, 3, 6, 2, 1, 2, 5, 2, 4, 6, 1]),
        }
    }
}

impl Op {
    pub(super) fn draw(setup: &Setup, dice: &mut Dice) -> Self {
        let lease_s = dice.pick(&[1, 1, 2, 30]);
        let action = match dice.weighted(&setup.mix) {
            0 => {
                let count = dice.pick(&[1, 1, 1, 2, 5]);
                Action::Append((0..count).map(|_| Post::draw(setup, dice)).collect())
            }
            1 => {
                let wait_ms = |dice: &mut Dice| dice.pick(&[0, 0, 0, 0, 2, 5, 1_000, 2_100]);
                let count = dice.pick(&[0, 1, 1, 1, 1, 2, 3]);
                let words = (0..count).map(|_| (wait_ms(dice), Word::draw(dice))).collect();
                let max_bytes = dice.chance(15).then(|| dice.pick(&[1, 4, 7]));
                Action::Consume { limit: dice.pick(&[1, 1, 2, 8, 1024]), lease_s, words, max_bytes }
            }
            2 => {
                let (ahead, fence) = (dice.pick(&[0, 0, 0, 0, 0, 1, 2]), u8::from(dice.chance(8)));
                Action::Echo { back: dice.skewed(12), ahead, fence, word: Word::draw(dice) }
            }
            3 => Action::Work(Shift {
                at_warehouse: dice.chance(70),
                mood: dice.pick(&[
                    Mood::Choosy,
                    Mood::Choosy,
                    Mood::Choosy,
                    Mood::Down,
                    Mood::Failing,
                ]),
                batch: dice.pick(&[1, 3, 256]),
                concurrency: dice.pick(&[1, 1, 2]),
                lease_s,
                for_ms: dice.pick(&[5, 100, 100, 3_000]),
                sink_ms: dice.pick(&[0, 0, 4, 1_500]),
                drain_ms: dice.pick(&[0, 2_000]),
                timeout_ms: dice.chance(30).then_some(10_000),
            }),
            4 => Action::Triage {
                page: dice.pick(&[1, 2, 100]),
                purges: dice.chance(35),
                id: dice.pick(&[None, None, Some(0), Some(1)]),
            },
            5 => Action::Register,
            6 => Action::Retire,
            7 => Action::Enrol { retires: dice.chance(30) },
            8 => Action::Maintain,
            9 => Action::Configure(Rules::draw(dice)),
            10 => Action::Inspect,
            11 => Action::Lapse(lease_s),
            _ => Action::Forget,
        };
        let consumer = u8::from(dice.chance(if setup.consumers > 1 { 45 } else { 8 }));
        Self { journal: dice.skewed(setup.journals.into()) as u8, consumer, action }
    }
}

impl Rules {
    fn draw(dice: &mut Dice) -> Self {
        Self {
            capacity: dice.pick(&[1, 2, 3, 8, 20, 1_000_000]),
            drops: dice.chance(45),
            attempts: dice.pick(&[1, 2, 2, 3, 1000]),
            retention: dice.pick(&[0, 0, 1, 60, 86_400]),
            window: dice.pick(&[60, 60, 86_400]),
        }
    }

    pub fn settings(self) -> Settings {
        Settings {
            capacity: self.capacity.max(1),
            when_full: if self.drops { WhenFull::DropOldest } else { WhenFull::Refuse },
            max_attempts: self.attempts.clamp(1, 1000),
            retention: seconds(self.retention).into(),
            window: seconds(self.window.max(60)).into(),
        }
    }
}

impl Post {
    /// An id nearly always comes with the same key and taste, so that it is a repeat.
    fn draw(setup: &Setup, dice: &mut Dice) -> Self {
        let id = dice.below(setup.ids);
        let mut own = Dice::new(id.into());
        let key = own.skewed(setup.keys) + u32::from(dice.chance(3));
        let taste = own.skewed(24) as u8 + u8::from(dice.chance(3));
        Self { id, key, taste, age_s: dice.pick(&[0, 0, 0, 0, 1, 60, 90_000, -30]) }
    }
}

impl Word {
    fn draw(dice: &mut Dice) -> Self {
        [
            Self::Acknowledge,
            Self::Relinquish,
            Self::Reject,
            Self::Misread,
            Self::Retry,
            Self::Extend,
        ][dice.weighted(&[10, 4, 2, 1, 1, 1])]
    }
}
