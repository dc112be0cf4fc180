//! The audit trail's rare situations, the ways a call might go, and a world small enough to exhaust.

use fencepost_core::audit::*;
use fencepost_core::{Done, Id, Span, Timestamp};

use super::{about::*, state::*};
use crate::byte_budget::ByteBudget;
use crate::common::{ALL_2, ALL_9};
use crate::spec::choices;
use crate::{Moment, Probe, Search, probes};

probes! {
    SHARED tests AUD_1: "one transaction appended several records";
    REPEATED tests ALL_2: "an append was repeated";
    CONFLICT tests AUD_2: "a record's id was reused for another entry";
    PRUNED tests AUD_3: "old records were pruned beside one inside its retention";
    CUT_SHORT tests AUD_3: "a prune stopped at its limit";
    AT_THE_LIMIT tests AUD_4: "metadata with 32 entries was accepted";
    CONTINUED tests AUD_5: "a page went on from a cursor";
    BACKWARDS tests AUD_5: "a full page of one object was read newest first";
    BYTE_LIMITED tests AUD_5: "a page ended at its byte limit";
    RECONFIGURED tests ALL_9: "the retention changed while records were kept";
}

impl Search for AuditSpec {
    const PROBES: &[Probe] = PROBES;
    const BOUNDS: &str =
        "three ids with two entries each, two retentions, and four clock readings a day apart";

    fn probe(&self, event: &Event, at: Moment, hit: &mut dyn FnMut(Probe)) {
        let mut when = |happened: bool, probe| {
            if happened {
                hit(probe);
            }
        };
        let mut records = self.records.values();
        match event {
            Event::Append(call, Ok(Done { repeat: false, .. })) => {
                when(records.any(|kept| kept.append.transaction == call.transaction), SHARED);
                let entries = call.entry.metadata.parse::<serde_json::Map<_, _>>();
                when(entries.is_ok_and(|entries| entries.len() == 32), AT_THE_LIMIT);
            }
            Event::Append(_, told) => when(true, if told.is_ok() { REPEATED } else { CONFLICT }),
            Event::Prune(call, removed) if !removed.is_empty() => {
                let ended = records.filter(|kept| kept.may_have_ended(at.now)).count();
                when(ended < self.records.len(), PRUNED);
                when(ended > call.limit as usize, CUT_SHORT);
            }
            Event::ReadPage(ReadPage { page, max_bytes }, told) => {
                let byte_count: usize = told.iter().map(|r| r.entry.metadata.0.len()).sum();
                let is_short = told.len() < page.limit as usize;
                when(
                    is_short && max_bytes.is_some_and(|max| byte_count >= max as usize),
                    BYTE_LIMITED,
                );
                when(page.after.is_some() && !told.is_empty(), CONTINUED);
                let is_full = told.len() == page.limit as usize;
                when(is_full && page.newest_first && page.object.is_some(), BACKWARDS);
            }
            Event::Configure(..) => when(!self.records.is_empty(), RECONFIGURED),
            _ => {}
        }
    }

    fn outcomes(&self, call: &Call, at: Moment) -> Vec<Event> {
        match call.clone() {
            Call::Append(call) => vec![Event::Append(call.clone(), self.append(&call, at))],
            Call::ReadPage(call) => {
                let mut budget = ByteBudget::new(call.max_bytes);
                let listed = self.listed(&call.page).into_iter().take(call.page.limit as usize);
                let records = listed.map(Kept::record);
                let records = records.take_while(|r| budget.admit_row(r.entry.metadata.0.len()));
                vec![Event::ReadPage(call, records.collect())]
            }
            Call::Prune(call) => {
                let ended = self.records.values().filter(|kept| kept.may_have_ended(at.now));
                let mut ended: Vec<&Kept> = ended.collect();
                ended.sort_by_key(|kept| kept.ends[0]);
                let ways = choices(ended.iter().map(|kept| kept.append.entry.id).collect());
                ways.into_iter().map(|removed| Event::Prune(call.clone(), removed)).collect()
            }
            Call::Configure(call) => {
                let ways = self.configures.recall(&call.id, &call).into_iter();
                let ways = ways.chain([Ok(Done::first(()))]);
                ways.map(|told| Event::Configure(call.clone(), told)).collect()
            }
            Call::Forget(call) => vec![Event::Forget(call.clone(), 0), Event::Forget(call, 1)],
        }
    }

    fn calls(&self) -> Vec<Call> {
        let configure = Configure { id: Id::from(0), retention: Span::days(1) };
        let page = Page { limit: 2, newest_first: true, ..Page::of("a") };
        let mut calls = vec![Call::Configure(configure), Call::Prune(Prune { limit: 1 })];
        for max_bytes in [None, Some(1)] {
            calls.push(Call::ReadPage(ReadPage { page: page.clone(), max_bytes }));
        }
        for id in [1, 2, 3].map(Id::from) {
            for object in ["a", "b"] {
                let entry = Entry::new(id, "p", object, Fingerprint::default(), "done");
                calls.push(Call::Append(Append { entry, transaction: Id::from(0) }));
            }
        }
        calls
    }

    fn times() -> Vec<Timestamp> {
        (0..4).map(|days| Timestamp::EPOCH + Span::days(days)).collect()
    }
}
