//! What each audit call may answer, and what always holds.

use fencepost_core::audit::*;
use fencepost_core::{Conflict, Done, Id, Timestamp};

use super::{about::*, state::*};
use crate::byte_budget::ByteBudget;
use crate::common::{ALL_2, ALL_4, ALL_7};
use crate::{About, Moment, Spec, Verdict, require};

impl Spec for AuditSpec {
    type Protocol = Audit;
    const ABOUT: About = ABOUT;
    const SOURCES: &[crate::Source] =
        crate::sources!["state.rs", "spec.rs", "effects.rs", "storage.rs"];

    fn check(&self, event: &Event, at: Moment) -> Verdict {
        match event {
            Event::Append(call, told) => {
                require!(AUD_4, is_fit(&call.entry.metadata), "unfit metadata was accepted");
                let broken = match (self.records.contains_key(&call.entry.id), told) {
                    (true, _) => ALL_2,
                    (false, Ok(Done { repeat: false, .. })) => ALL_4,
                    (false, _) => AUD_1,
                };
                let expected = self.append(call, at);
                require!(broken, *told == expected, "an append was misjudged");
            }
            Event::ReadPage(call, told) => self.check_page(call, told)?,
            Event::Prune(call, told) => self.check_prune(call, told, at)?,
            Event::Configure(call, told) => {
                self.configures.check(&call.id, call, told, || Ok(()))?
            }
            Event::Forget(call, told) => require!(ALL_7, *told <= call.limit, "a sweep overran"),
        }
        Ok(())
    }

    fn changes(event: &Event) -> bool {
        match event {
            Event::Append(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Configure(_, told) => matches!(told, Ok(Done { repeat: false, .. })),
            Event::Prune(_, removed) => !removed.is_empty(),
            Event::Forget(_, count) => *count > 0,
            Event::ReadPage(..) => false,
        }
    }

    fn apply(&mut self, event: &Event, at: Moment) {
        self.change(event, at);
    }

    fn invariants(before: &Self, after: &Self) -> Verdict {
        for (id, old) in &before.records {
            let is_same = after.records.get(id).is_none_or(|new| new == old);
            require!(AUD_2, is_same, "record {id} changed");
        }
        Ok(())
    }
}

impl AuditSpec {
    pub(super) fn append(&self, call: &Append, at: Moment) -> Result<Done<Timestamp>, Conflict> {
        match self.records.get(&call.entry.id) {
            None => Ok(Done::first(at.now)),
            Some(kept) if kept.append.entry == call.entry => Ok(Done::repeat(kept.at)),
            Some(_) => Err(Conflict),
        }
    }

    fn check_page(&self, ReadPage { page, max_bytes }: &ReadPage, told: &[Record]) -> Verdict {
        let place = |record: &Record| (record.at, record.entry.id);
        require!(ALL_7, told.len() <= page.limit as usize, "a page overran its limit");
        let mut budget = ByteBudget::new(*max_bytes);
        let allowed_count =
            told.iter().take_while(|r| budget.admit_row(r.entry.metadata.0.len())).count();
        require!(
            ALL_7,
            told.len() == allowed_count,
            "a page has {} records, but reached its byte limit after {allowed_count}",
            told.len()
        );
        let is_sorted = told.is_sorted_by(|a, b| comes_before(page, place(a), place(b)));
        require!(AUD_5, is_sorted, "a page is out of order");
        for record in told {
            let id = record.entry.id;
            require!(AUD_5, asks_for(page, &record.entry, record.at), "{id} was not asked for");
            if record.origin.is_none() {
                require!(
                    AUD_1,
                    self.records.contains_key(&id),
                    "{id} is listed, but never committed"
                );
                require!(AUD_2, self.records[&id].is(record), "{id} is not as it was appended");
            }
        }
        let is_full = told.len() == page.limit as usize || budget.is_exhausted();
        let end = told.last().filter(|_| is_full).map(place);
        for kept in self.listed(page) {
            let id = kept.append.entry.id;
            let is_beyond = end.is_some_and(|end| comes_before(page, end, (kept.at, id)));
            let is_listed = told.iter().any(|record| record.entry.id == id);
            require!(AUD_5, is_listed || is_beyond, "{id} was left out of a page");
        }
        Ok(())
    }

    fn check_prune(&self, call: &Prune, removed: &[Id], at: Moment) -> Verdict {
        require!(AUD_3, removed.len() <= call.limit as usize, "a prune overran its limit");
        let mut latest_end = None;
        for kept in removed.iter().filter_map(|id| self.records.get(id)) {
            let id = kept.append.entry.id;
            require!(AUD_3, kept.may_have_ended(at.now), "{id} was pruned inside its retention");
            latest_end = latest_end.max(kept.ends.iter().min());
        }
        let Some(lowest) = at.alone else { return Ok(()) };
        let has_room = removed.len() < call.limit as usize;
        for (id, kept) in self.records.iter().filter(|(id, _)| !removed.contains(id)) {
            let end = kept.ends.iter().max();
            let was_owed = has_room && end <= Some(&lowest) || end < latest_end;
            require!(ALL_7, !was_owed, "a prune that ran alone passed over {id}");
        }
        Ok(())
    }
}
