//! Keeping a worker's claims fast while an old snapshot is open somewhere in the database.
//!
//! Postgres then cannot clear finished messages from the index of due ones, and a claim from the
//! start steps over them all. So once such claims turn slow, a worker carries on from where it got
//! to, and goes back to the start only now and then, for what committed late or was locked.

use std::time::Duration;

use fencepost_core::Timestamp;

/// A claim from the start that is quicker than this is always worth making.
const SLOW: Duration = Duration::from_millis(10);
/// Slow claims from the start get about one part in this many of a worker's time.
const RARITY: u32 = 20;
/// The longest that a message can go unseen behind the bookmark.
const LONGEST_SKIP: Duration = Duration::from_secs(10);

/// Where a worker's next claim starts. Times are on the client's monotonic clock.
#[derive(Default)]
pub(super) struct Bookmark {
    reached: Option<Timestamp>,
    /// When it is time to go back to the start.
    until: Duration,
    /// How long the last claim from the start took.
    last_cost: Duration,
}

impl Bookmark {
    /// The due time from which a claim made `now` should look.
    pub fn start(&self, now: Duration) -> Option<Timestamp> {
        self.reached.filter(|_| now < self.until)
    }

    /// Takes note of a claim that was made at `asked` and has `reached` a due time `now`.
    pub fn advance(&mut self, asked: Duration, now: Duration, reached: Option<Timestamp>) {
        if self.start(asked).is_none() {
            // One slow claim may have been held up by anything.
            let cost = std::mem::replace(&mut self.last_cost, now - asked).min(now - asked);
            if cost >= SLOW {
                self.until = now + (cost * RARITY).min(LONGEST_SKIP);
            }
        }
        self.reached = reached.or(self.reached);
    }

    /// How long an idle worker may rest from `now`, if it would like to for `poll`.
    pub fn rest(&self, now: Duration, poll: Duration) -> Duration {
        self.until.checked_sub(now).map_or(poll, |left| left.min(poll))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a claim between two times in milliseconds, and gives where it started.
    fn claim(bookmark: &mut Bookmark, asked: u64, answered: u64) -> Option<i64> {
        let start = bookmark.start(Duration::from_millis(asked));
        let [asked, now] = [asked, answered].map(Duration::from_millis);
        bookmark.advance(asked, now, Some(Timestamp(answered as i64)));
        start.map(|time| time.0)
    }

    #[test]
    fn claims_skip_ahead_only_while_those_from_the_start_are_slow() {
        let mut bookmark = Bookmark::default();
        for (asked, answered) in [(0, 1), (1, 500), (500, 501), (501, 551), (551, 601)] {
            assert_eq!(claim(&mut bookmark, asked, answered), None);
        }
        assert_eq!(claim(&mut bookmark, 601, 602), Some(601));
        assert_eq!(claim(&mut bookmark, 1600, 1601), Some(602));
        assert_eq!(claim(&mut bookmark, 1601, 1602), None);
        assert_eq!(claim(&mut bookmark, 1602, 1603), None);
    }
}
