//! Metrics. They are taken from committed decisions, so work that was rolled back never counts.

use fencepost_core::storage::Corrupt;
use fencepost_core::{AnyCommand, AnyOutcome, Command, Done, Span, Text};
use fencepost_core::{budget, journal, queue, quota};
use metrics::{Label, counter, gauge};

/// A committed command with its outcome.
#[derive(Clone, Copy)]
struct Event<'a>(&'a dyn AnyCommand, &'a dyn AnyOutcome);

impl<'a> Event<'a> {
    fn of<C: Command>(self) -> Option<(&'a C, &'a C::Outcome)> {
        Some((self.0.get()?, self.1.get()?))
    }
}

/// Records what a committed call did.
pub(super) fn committed(command: &dyn AnyCommand, outcome: &dyn AnyOutcome) {
    let event = Event(command, outcome);
    of_queue(event);
    of_journal(event);
    of_money(event);
}

/// Reports the rows that a sweep passed over. Nobody else is told of them.
pub(super) fn passed_over(rows: &[Corrupt]) {
    for corrupt in rows {
        tracing::error!(%corrupt, "a sweep passed over a corrupt row");
        counter!("fencepost_corrupt_rows_total", "table" => corrupt.table).increment(1);
    }
}

fn of_queue(event: Event) {
    const DEAD: &str = "fencepost_queue_dead_letters_total";
    if let Some((call, claimed)) = event.of::<queue::Claim>() {
        count(DEAD, &[("queue", &call.queue)], claimed.dead.len() as u64);
    } else if let Some((call, told)) = event.of::<queue::Report>() {
        let has_died = *told == Ok(Done::first(queue::Standing::Dead));
        count(DEAD, &[("queue", &call.queue)], has_died.into());
    } else if let Some((call, depth)) = event.of::<queue::Stats>() {
        let queue::Depth { ready, scheduled, in_flight, dead, oldest_ready } = *depth;
        let states =
            [("ready", ready), ("scheduled", scheduled), ("in_flight", in_flight), ("dead", dead)];
        let names = ["fencepost_queue_messages", "fencepost_queue_oldest_seconds"];
        backlog(names, &[("queue", &call.queue)], &states, oldest_ready);
    }
}

fn of_journal(event: Event) {
    let quarantined = |journal, consumer, events| {
        let labels = [("journal", journal), ("consumer", consumer)];
        count("fencepost_journal_quarantined_total", &labels, events);
    };
    if let Some((call, appended)) = event.of::<journal::Append>() {
        let labels = [("journal", &call.journal)];
        let is_full = matches!(appended.position, Err(journal::Refusal::Full { .. }));
        count("fencepost_journal_refused_total", &labels, is_full.into());
        count("fencepost_journal_dropped_total", &labels, appended.dropped.len() as u64);
    } else if let Some((call, Ok(claimed))) = event.of::<journal::Claim>() {
        quarantined(&call.journal, &call.consumer, claimed.quarantined.len() as u64);
    } else if let Some((call, Ok(Done { repeat: false, .. }))) = event.of::<journal::Report>() {
        let is_quarantine = matches!(call.verdict, journal::Verdict::Quarantine { .. });
        quarantined(&call.journal, &call.consumer, is_quarantine.into());
    } else if let Some((call, figures)) = event.of::<journal::Stats>() {
        for owed in &figures.consumers {
            let states = [
                ("pending", owed.pending),
                ("in_flight", owed.in_flight),
                ("quarantined", owed.quarantined),
            ];
            let names = ["fencepost_journal_events", "fencepost_journal_oldest_seconds"];
            let labels = [("journal", &call.journal), ("consumer", &owed.consumer)];
            backlog(names, &labels, &states, owed.oldest_pending);
        }
    }
}

/// These carry no namespace or account: there can be millions.
fn of_money(event: Event) {
    const LOSS: &str = "fencepost_quota_loss_total";
    if let Some((_, reserved)) = event.of::<budget::Reserve>() {
        let is_denied = matches!(reserved.hold, Err(budget::Refusal::Denied { .. }));
        count("fencepost_budget_denials_total", &[], is_denied.into());
    } else if let Some((_, traded)) = event.of::<quota::Trade>() {
        match traded {
            Ok(Done { value: quota::Traded::Released(released), repeat: false }) => {
                count(LOSS, &[], released.loss.get());
            }
            Ok(Done { value: quota::Traded::Recovered(released), .. }) => {
                let units = released.credited.get() + released.expired.get();
                count("fencepost_quota_recovered_total", &[], units);
            }
            Err(quota::Refusal::Exhausted(_) | quota::Refusal::OutOnLease(_)) => {
                count("fencepost_quota_denials_total", &[], 1);
            }
            _ => {}
        }
    } else if let Some((_, reclaimed)) = event.of::<quota::Reclaim>() {
        reclaimed.iter().for_each(|lease| count(LOSS, &[], lease.loss.get()));
    } else if let Some((_, ingested)) = event.of::<quota::Ingest>() {
        let rejected =
            ingested.fates.iter().filter(|fate| matches!(fate, quota::Fate::Rejected(_)));
        count("fencepost_quota_rejections_total", &[], rejected.count() as u64);
    }
}

type Labels<'a> = &'a [(&'static str, &'a Text)];

fn owned(labels: Labels) -> Vec<Label> {
    labels.iter().map(|(name, value)| Label::new(*name, Text::clone(value))).collect()
}

fn count(name: &'static str, labels: Labels, by: u64) {
    if by > 0 {
        counter!(name, owned(labels)).increment(by);
    }
}

fn backlog(
    [depth, age]: [&'static str; 2],
    labels: Labels,
    states: &[(&'static str, u64)],
    oldest: Option<Span>,
) {
    for &(state, count) in states {
        gauge!(depth, [owned(labels), vec![Label::new("state", state)]].concat()).set(count as f64);
    }
    gauge!(age, owned(labels)).set(oldest.unwrap_or_default().duration());
}
