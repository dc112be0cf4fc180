//! The exhaustive check and the auditor's report.

use std::{fs, path::Path, time::Duration};

use fencepost_core::{Timestamp, queue};
use fencepost_models::exhaustive::{Ending, exhaust};
use fencepost_models::queue::{QUE_3, QueueSpec};
use fencepost_models::{About, Moment, Search, Spec, Verdict, require};
use fencepost_sim::Subject;
use fencepost_sim::auditor::{Audit, Chapter, pages};
use fencepost_sim::workloads::{self, queue::QueueWorkload};

/// A count that moves means that the spec allows more or less than it did. Make sure that was meant.
macro_rules! states {
    ($($name:ident: $spec:ident = $states:literal,)+) => {$(
        #[test]
        fn $name() {
            let found = exhaust::<fencepost_models::$name::$spec>();
            assert_eq!((found.ending, found.states), (Ending::Held, $states));
        }
    )+};
}

mod exhausted {
    use super::*;

    states! {
        access: AccessSpec = 15_266,
        audit: AuditSpec = 9_546,
        budget: BudgetSpec = 39_189,
        journal: JournalSpec = 91_821,
        log: LogSpec = 3_514,
        queue: QueueSpec = 18_777,
        quota: QuotaSpec = 8_674,
    }
}

/// The queue, with the false promise that it is claimed from only once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct OneClaim(QueueSpec, u8);

impl Spec for OneClaim {
    type Protocol = queue::Queue;
    const ABOUT: About = QueueSpec::ABOUT;

    fn check(&self, event: &queue::Event, at: Moment) -> Verdict {
        self.0.check(event, at)
    }

    fn changes(event: &queue::Event) -> bool {
        QueueSpec::changes(event)
    }

    fn apply(&mut self, event: &queue::Event, at: Moment) {
        self.0.apply(event, at);
        self.1 += u8::from(matches!(event, queue::Event::Claim(..)));
    }

    fn invariants(_: &Self, after: &Self) -> Verdict {
        require!(QUE_3, after.1 < 2, "a second claim");
        Ok(())
    }
}

impl Search for OneClaim {
    fn outcomes(&self, call: &queue::Call, at: Moment) -> Vec<queue::Event> {
        self.0.outcomes(call, at)
    }

    fn calls(&self) -> Vec<queue::Call> {
        self.0.calls()
    }

    fn times() -> Vec<Timestamp> {
        vec![Timestamp::EPOCH]
    }
}

#[test]
fn a_false_promise_is_refuted_by_a_shortest_path() {
    let Ending::Broken(violation, steps) = exhaust::<OneClaim>().ending else { panic!("it held") };
    assert_eq!(violation, QUE_3.broken("a second claim"));
    assert_eq!(steps.len(), 5, "{steps:#?}");
}

#[test]
fn the_committed_pages_are_those_of_the_specs() {
    let folder = Path::new("../docs/specs");
    let pages = pages(&Chapter::all(&workloads::all()));
    for (name, page) in &pages {
        let is_same = fs::read_to_string(folder.join(name)).is_ok_and(|text| text == *page);
        assert!(is_same, "{name} is stale: run `cargo run -- spec --pages docs/specs`");
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), pages.len(), "a page has no spec");
}

#[test]
fn an_invariant_without_evidence_fails_the_audit_and_words_stay_text() {
    let mut subject = Subject::of::<QueueWorkload>();
    (subject.plants, subject.weakenings) = (&subject.plants[..1], &[]);
    subject.oracles[0].probes = &[];
    subject.oracles[0].about.summary = "<script>a | b</script>";
    let chapters = Chapter::all(&[subject]);
    let audit = Audit { chapters, seeds: 0..2, time: Duration::ZERO, jobs: 1, postgres: None };
    let evidence = audit.run(|_| ()).unwrap();

    let problems = evidence.problems("fencepost");
    for gap in ["QUE-3: nothing exercised it", "QUE-9: nothing exercised it, and no fault broke it"]
    {
        assert!(problems.iter().any(|problem| problem == gap), "{problems:#?}");
    }
    let [(_, markdown), (_, html)] = evidence.reports("fencepost");
    assert!(markdown.contains(r"\<script\>a \| b") && html.contains("&lt;script&gt;a | b"));
    for report in [markdown, html] {
        assert!(report.contains("This audit did not pass") && report.contains("not replayed"));
        assert!(report.contains("--plant unfenced-verdict") && !report.contains("<script>"));
    }
}
