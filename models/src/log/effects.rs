//! What each change does to the log's model.

use fencepost_core::log::*;

use super::state::*;
use crate::Moment;

impl LogSpec {
    pub(super) fn change(&mut self, event: &Event, at: Moment) {
        match event {
            Event::Publish(call, Ok(done)) => self.publish(call, &done.value, at),
            Event::Fold(_, told) => {
                self.unfolded.retain(|group| !told.sequences.contains(&group[0]));
                self.lane.extend(&told.sequences);
            }
            Event::Close(_, closed) => {
                self.closed.extend(closed.iter().map(|run| (run.last, run.first)));
                self.placeholders.extend(closed.iter().map(|run| run.last));
            }
            Event::Manage(Manage { id, change }, Ok(done)) => {
                self.changes.remember(
                    *id,
                    change.clone(),
                    done.value,
                    at.now + self.window.current.0,
                );
                match change {
                    Change::Subscribe { name, after } => {
                        self.checkpoints
                            .entry(name.clone())
                            .or_insert(after.unwrap_or(self.trimmed));
                    }
                    Change::Unsubscribe { name } => drop(self.checkpoints.remove(name)),
                    Change::Configure { window } => self.window.set(Window(*window), at),
                }
            }
            Event::Advance(call, Ok(())) => {
                self.checkpoints.insert(call.name.clone(), call.through);
            }
            Event::Trim(_, told) => {
                self.trimmed = told.through;
                self.placeholders.retain(|number| !told.placeholders.contains(number));
            }
            Event::Forget(..) => {
                self.publishes.sweep(at.now);
                self.changes.sweep(at.now);
            }
            _ => {}
        }
    }

    fn publish(&mut self, call: &Publish, numbers: &[Position], at: Moment) {
        for (&sequence, payload) in numbers.iter().zip(&call.events) {
            let entry = Entry {
                position: sequence,
                sequence,
                group: call.id,
                last: numbers.last() == Some(&sequence),
                published_at: at.now,
                payload: payload.clone(),
            };
            self.events.insert(sequence, entry);
        }
        self.unfolded.push(numbers.to_vec());
        let until = self.window_end(at);
        self.publishes.remember(call.id, call.events.clone(), numbers.to_vec(), until);
    }
}
