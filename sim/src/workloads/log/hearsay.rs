//! What listeners and subscribers were given. The oracle judges each page; this judges what the
//! streams and the subscribers' loop made of the pages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use fencepost_core::Payload;
use fencepost_core::log::{Entry, Lane, Position};
use fencepost_models::log::{LOG_6, LOG_7, LOG_10};
use fencepost_models::{Verdict, require};
use parking_lot::Mutex;

use super::{STEADY, WORKED};
use crate::Replica;

/// Clones share the record.
#[derive(Clone, Default)]
pub struct Hearsay(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    /// The insert sequences that are known to have committed.
    committed: BTreeSet<Position>,
    commit_lane: BTreeMap<Position, Entry>,
    listeners: Vec<Arc<Mutex<Heard>>>,
    /// How far each listener that must reach the end has come, while it lives.
    followers: Vec<(Lane, Weak<Mutex<Position>>)>,
    /// The lowest position that each steady subscriber was given.
    starts: BTreeMap<u8, Position>,
}

/// The positions that one listener gave.
pub struct Heard {
    lane: Lane,
    after: Option<Position>,
    positions: Vec<Position>,
}

impl Heard {
    /// Adds the next position, and says how many there are.
    pub fn add(
        heard: &Mutex<Self>,
        position: Position,
    ) -> Result<usize, fencepost_models::Violation> {
        let mut heard = heard.lock();
        if let Some(last) = heard.positions.last().copied().or(heard.after) {
            let follows =
                if heard.lane == Lane::Commit { last + 1 == position } else { last < position };
            require!(LOG_6, follows, "a listener gave {position} after {last}");
        }
        heard.positions.push(position);
        Ok(heard.positions.len())
    }
}

/// A subscriber's work for a batch: an event that names the positions of those that are no echoes.
pub fn echo(subscriber: u8, given: &[Entry]) -> Option<Payload> {
    let originals = given.iter().filter(|entry| echoed(entry).is_none());
    let positions: Vec<Position> = originals.map(|entry| entry.position).collect();
    Payload::json(&(subscriber, &positions)).ok().filter(|_| !positions.is_empty())
}

fn echoed(entry: &Entry) -> Option<(u8, Vec<Position>)> {
    entry.payload.parse().ok()
}

impl Hearsay {
    pub fn published(&self, sequences: &[Position]) {
        self.0.lock().committed.extend(sequences);
    }

    pub fn note(&self, lane: Lane, entry: &Entry) -> Verdict {
        let mut record = self.0.lock();
        record.committed.insert(entry.sequence);
        if lane == Lane::Commit {
            let known = record.commit_lane.entry(entry.position).or_insert_with(|| entry.clone());
            require!(LOG_6, known == entry, "two readers disagree about {}", entry.position);
        }
        Ok(())
    }

    pub fn given(&self, subscriber: u8, entries: &[Entry]) -> Verdict {
        entries.iter().try_for_each(|entry| {
            let mut record = self.0.lock();
            let start = record.starts.entry(subscriber).or_insert(entry.position);
            *start = entry.position.min(*start);
            drop(record);
            self.note(Lane::Commit, entry)
        })
    }

    /// The highest commit sequence that any reader has seen.
    pub fn head(&self) -> Option<Position> {
        self.0.lock().commit_lane.keys().next_back().copied()
    }

    pub fn listener(&self, lane: Lane, after: Option<Position>) -> Arc<Mutex<Heard>> {
        let heard = Arc::new(Mutex::new(Heard { lane, after, positions: Vec::new() }));
        self.0.lock().listeners.push(heard.clone());
        heard
    }

    pub fn follower(&self, lane: Lane, reached: &Arc<Mutex<Position>>) {
        self.0.lock().followers.push((lane, Arc::downgrade(reached)));
    }

    pub fn have_reached(&self, lane: Lane, end: Position) -> bool {
        let record = self.0.lock();
        let followers = record.followers.iter().filter(|(own, _)| *own == lane);
        followers.filter_map(|(_, reached)| reached.upgrade()).all(|reached| *reached.lock() >= end)
    }

    /// Once every reader has caught up: no listener passed an event, and no work is missing or doubled.
    pub fn judge(&self, replica: &Replica) -> Verdict {
        let record = self.0.lock();
        for heard in record.listeners.iter().map(|heard| heard.lock()) {
            let (Some(first), Some(last)) = (heard.positions.first(), heard.positions.last())
            else {
                continue;
            };
            let mut owed = record.committed.range(heard.after.map_or(*first, |at| at + 1)..=*last);
            let passed = owed.find(|number| heard.positions.binary_search(number).is_err());
            if let (Lane::Insert, Some(number)) = (heard.lane, passed) {
                return Err(LOG_7.broken(format!("a listener passed event {number}")));
            }
        }
        for (&subscriber, start) in &record.starts {
            let mut times = BTreeMap::new();
            for entry in record.commit_lane.range(start..).map(|(_, entry)| entry) {
                match echoed(entry) {
                    None => drop(times.insert(entry.position, 0)),
                    Some((by, _)) if by != subscriber => {}
                    Some((_, done)) => {
                        done.into_iter().for_each(|at| *times.entry(at).or_default() += 1)
                    }
                }
            }
            for (position, times) in times {
                let name = STEADY[usize::from(subscriber)];
                require!(LOG_10, times == 1, "{name:?} did its work for {position} {times} times");
            }
            replica.hit(WORKED);
        }
        Ok(())
    }
}
