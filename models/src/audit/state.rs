//! What the audit trail's model remembers.

use std::collections::BTreeMap;

use fencepost_core::audit::*;
use fencepost_core::{Id, Span, Timestamp};
use serde_json::Value as Json;

use crate::{Memory, Moment, Rules};

/// The records that callers appended. Those that other protocols leave are not followed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AuditSpec {
    pub(super) retention: Rules<Retention>,
    pub(super) records: BTreeMap<Id, Kept>,
    pub(super) configures: Memory<Id, Configure, ()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Retention(pub Span);

impl Default for Retention {
    fn default() -> Self {
        Self(Span::days(90))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kept {
    pub append: Append,
    pub at: Timestamp,
    /// The end of its retention: one of several, if its append overlapped a change.
    pub ends: Vec<Timestamp>,
}

impl Kept {
    pub fn is(&self, record: &Record) -> bool {
        (&self.append.entry, self.append.transaction, self.at)
            == (&record.entry, record.transaction, record.at)
            && self.ends.contains(&record.keep_until)
    }

    pub fn record(&self) -> Record {
        let Append { entry, transaction } = self.append.clone();
        Record { entry, at: self.at, transaction, origin: None, keep_until: self.ends[0] }
    }

    pub fn may_have_ended(&self, now: Timestamp) -> bool {
        self.ends.iter().any(|&end| end <= now)
    }
}

impl AuditSpec {
    /// The ends that the retention of a record appended at `time` may have.
    pub(super) fn ends(&self, time: Timestamp, at: Moment) -> Vec<Timestamp> {
        self.retention.in_force(at).map(|retention| time + retention.0).collect()
    }

    /// Every record that a page asks for, in its order and with no limit.
    pub(super) fn listed(&self, page: &Page) -> Vec<&Kept> {
        let wanted = |kept: &&Kept| asks_for(page, &kept.append.entry, kept.at);
        let mut listed: Vec<&Kept> = self.records.values().filter(wanted).collect();
        listed.sort_by_key(|kept| (kept.at, kept.append.entry.id));
        if page.newest_first {
            listed.reverse();
        }
        listed
    }
}

pub(super) fn asks_for(page: &Page, entry: &Entry, at: Timestamp) -> bool {
    page.object.as_ref().is_none_or(|object| *object == entry.object)
        && page.since.is_none_or(|since| since <= at)
        && page.before.is_none_or(|before| at < before)
        && page.after.is_none_or(|cursor| comes_before(page, cursor, (at, entry.id)))
}

pub(super) fn comes_before(page: &Page, one: (Timestamp, Id), other: (Timestamp, Id)) -> bool {
    if page.newest_first { one > other } else { one < other }
}

/// Whether `metadata` keeps to AUD-4.
pub(super) fn is_fit(metadata: &Metadata) -> bool {
    let Ok(json) = metadata.parse::<Json>() else { return false };
    let is_small = json.as_object().is_some_and(|entries| entries.len() <= 32);
    is_small && metadata.0.len() <= 16 * 1024 && has_fit_keys(&json)
}

fn has_fit_keys(json: &Json) -> bool {
    let secrets = ["PASSWORD", "SECRET", "TOKEN", "CREDENTIAL", "AUTHORIZATION"];
    let is_secret = |key: &str| secrets.iter().any(|word| key.to_uppercase().contains(word));
    match json {
        Json::Array(items) => items.iter().all(has_fit_keys),
        Json::Object(entries) => entries.iter().all(|(key, value)| {
            (1..=128).contains(&key.len()) && !is_secret(key) && has_fit_keys(value)
        }),
        _ => true,
    }
}
