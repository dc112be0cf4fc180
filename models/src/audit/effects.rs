//! What each allowed change does to the audit trail.

use fencepost_core::Span;
use fencepost_core::audit::*;

use super::state::*;
use crate::Moment;

impl AuditSpec {
    pub(super) fn change(&mut self, event: &Event, at: Moment) {
        match event {
            Event::Append(call, _) => {
                let kept = Kept { append: call.clone(), at: at.now, ends: self.ends(at.now, at) };
                self.records.insert(call.entry.id, kept);
            }
            Event::Prune(_, removed) => self.records.retain(|id, _| !removed.contains(id)),
            Event::Configure(call, _) => {
                self.retention.set(Retention(call.retention), at);
                self.configures.remember(call.id, call.clone(), (), at.now + Span::hours(24));
            }
            Event::Forget(..) => self.configures.sweep(at.now),
            Event::ReadPage(..) => {}
        }
    }
}
