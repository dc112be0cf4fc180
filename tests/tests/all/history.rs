//! Reading, writing and judging histories.

use std::io::{BufRead, BufReader, Read, repeat};
use std::time::Duration;

use fencepost_models::{audit::AuditSpec, queue::QueueSpec};
use fencepost_sim::history::{Budget, Checker, History, Judgement, MAX_LINE_BYTES, ReadError};
use fencepost_sim::workloads::{self, queue::QueueWorkload};
use fencepost_sim::{Scenario, Subject};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const SECOND: i64 = 1_000_000;
const LEASE: i64 = 60 * SECOND;

/// A call's name and value.
type Call = (&'static str, Value);

#[derive(Clone, Default)]
struct Lines(Vec<Value>);

impl Lines {
    fn invoke(&mut self, process: usize, (f, value): Call) -> &mut Self {
        self.0.push(json!({"process": process, "type": "invoke", "f": f, "value": value}));
        self
    }

    fn end(&mut self, process: usize, mut line: Value) -> &mut Self {
        let invocation = self.0.iter().rfind(|line| line["process"] == process).unwrap();
        (line["process"], line["f"]) = (process.into(), invocation["f"].clone());
        self.0.push(line);
        self
    }

    fn ok(&mut self, process: usize, outcome: Value, at: i64) -> &mut Self {
        self.end(process, json!({"type": "ok", "value": outcome, "at": at}))
    }

    fn call(&mut self, call: Call, outcome: Value, at: i64) -> &mut Self {
        self.invoke(0, call).ok(0, outcome, at)
    }

    fn text(&self) -> String {
        self.0.iter().map(|line| format!("{line}\n")).collect()
    }

    fn judge(&self, budget: Budget) -> Judgement {
        queue().check(&read(self.text().as_bytes()).unwrap(), budget)
    }

    /// "valid", or the invariant that is broken.
    fn verdict(&self) -> &'static str {
        match self.judge(Budget::default()) {
            Judgement::Valid { unseen: None } => "valid",
            Judgement::Invalid(unexplained) => unexplained.violation.invariant.id,
            other => panic!("{other}"),
        }
    }
}

fn queue() -> Checker {
    Checker::of::<QueueSpec>()
}

fn read(input: impl BufRead) -> Result<History, ReadError> {
    History::read(input, &[queue()])
}

fn payload() -> Value {
    json!({"version": 1, "bytes": "hello"})
}

fn enqueue(key: &str) -> Call {
    ("enqueue", json!({"queue": "q", "key": key, "payload": payload()}))
}

fn claim(id: usize) -> Call {
    let id = format!("{id:032x}");
    ("claim", json!({"queue": "q", "id": id, "worker": "w", "limit": 1, "lease": LEASE}))
}

fn complete(key: &str, fence: i64) -> Call {
    ("complete", json!({"queue": "q", "key": key, "fence": fence}))
}

fn stats() -> Call {
    ("stats", json!({"queue": "q"}))
}

fn done(value: impl Into<Value>) -> Value {
    json!({"Ok": {"value": value.into()}})
}

fn leased(key: &str, attempt: i64, at: i64) -> Value {
    let lease = json!({"fence": attempt, "expires_at": at + LEASE});
    json!({"messages": [{"key": key, "payload": payload(), "attempt": attempt, "lease": lease}]})
}

fn ready(count: usize, oldest: i64) -> Value {
    let oldest = (count > 0).then_some(oldest);
    json!({"ready": count, "scheduled": 0, "in_flight": 0, "dead": 0, "oldest_ready": oldest})
}

fn one_message() -> Lines {
    Lines::default().call(enqueue("a"), done(10), 10).clone()
}

#[test]
fn a_second_live_lease_is_named_with_the_calls_around_it() {
    let mut lines = one_message();
    lines.call(enqueue("b"), done(11), 11).call(claim(1), leased("a", 1, 20), 20);
    let mut lapsed = lines.clone();
    assert_eq!(lapsed.call(claim(2), leased("a", 2, 20 + LEASE), 20 + LEASE).verdict(), "valid");

    lines.call(claim(2), leased("a", 2, 19 + LEASE), 19 + LEASE);
    let Judgement::Invalid(found) = lines.judge(Budget::default()) else { panic!("it passed") };
    assert_eq!(found.violation.invariant.id, "QUE-2");
    assert_eq!(found.call.unwrap().invoked.line, 7);
    assert_eq!(found.related.iter().map(|call| call.invoked.line).collect::<Vec<_>>(), [1, 5]);
}

#[test]
fn a_read_may_miss_a_write_only_while_they_overlap() {
    let mut overlapping = Lines::default();
    overlapping.invoke(1, enqueue("a")).call(stats(), ready(0, 0), 20).ok(1, done(10), 10);
    assert_eq!(overlapping.verdict(), "valid");
    assert_eq!(one_message().call(stats(), ready(0, 0), 20).verdict(), "QUE-9");
}

#[test]
fn a_call_may_follow_old_settings_only_while_it_overlaps_their_change() {
    let settings = json!({"max_attempts": 1, "retention": 0, "window": LEASE});
    let lower = ("configure", json!({"queue": "q", "id": "0".repeat(32), "settings": settings}));
    let mut lines = one_message();
    lines.call(claim(1), leased("a", 1, 20), 20);
    let (second_attempt, late) = (leased("a", 2, 2 * LEASE), 2 * LEASE);

    let mut overlapping = lines.clone();
    overlapping.invoke(1, claim(2)).call(lower.clone(), done(()), 30);
    overlapping.call(stats(), ready(1, LEASE - 20), late).ok(1, second_attempt.clone(), late);
    assert_eq!(overlapping.verdict(), "valid");
    lines.call(lower, done(()), 30).call(claim(2), second_attempt, late);
    assert_eq!(lines.verdict(), "QUE-5");
}

#[test]
fn a_short_batch_counts_only_against_a_call_that_ran_alone() {
    for (alone, verdict) in [(None, "valid"), (Some(20), "QUE-7")] {
        let nothing = json!({"type": "ok", "value": {"messages": []}, "at": 20, "alone": alone});
        assert_eq!(one_message().invoke(0, claim(1)).end(0, nothing).verdict(), verdict);
    }
}

#[test]
fn a_failed_call_never_takes_effect_and_an_unknown_one_may_at_any_later_time() {
    for (ending, verdict) in [("fail", "QUE-1"), ("info", "valid")] {
        let mut lines = Lines::default();
        lines.invoke(1, enqueue("a")).end(1, json!({"type": ending}));
        lines.call(stats(), ready(0, 0), 20).call(claim(1), leased("a", 1, 30), 30);
        assert_eq!(lines.verdict(), verdict);
    }
    let mut too_late = Lines::default();
    too_late.call(claim(1), leased("a", 1, 30), 30).invoke(1, enqueue("a"));
    assert_eq!(too_late.verdict(), "QUE-1");
}

#[test]
fn an_unknown_call_takes_effect_at_most_once() {
    let mut lines = one_message();
    lines.invoke(1, claim(1));
    assert_eq!(
        lines.clone().call(claim(2), leased("a", 2, 9 * LEASE), 9 * LEASE).verdict(),
        "valid"
    );
    assert_eq!(lines.call(claim(2), leased("a", 3, 9 * LEASE), 9 * LEASE).verdict(), "QUE-5");
}

#[test]
fn the_time_of_an_unknown_call_is_found_from_what_later_calls_show() {
    let mut lines = one_message();
    lines.invoke(1, claim(1)).end(1, json!({"type": "info"}));
    let lapsed = json!({"Err": {"lease_lost": {"lapsed": {"expired_at": 4321 + LEASE}}}});
    assert_eq!(lines.call(complete("a", 1), lapsed, 2 * LEASE).verdict(), "valid");
}

#[test]
fn an_unknown_call_that_says_what_it_decided_can_do_nothing_else() {
    for (fence, verdict) in [(1, "valid"), (2, "QUE-3")] {
        let mut lines = one_message();
        let decided = json!({"type": "info", "decided": leased("a", fence, 20), "at": 20});
        lines.invoke(1, claim(1)).end(1, decided).call(complete("a", 1), done("completed"), 30);
        assert_eq!(lines.verdict(), verdict);
    }
}

/// The clock puts 40 slow commits before the page, and the replies put the eight that it lists after it.
#[test]
fn a_read_with_no_time_may_show_commits_whose_replies_come_after_its_own() {
    let entry = |n: usize| {
        let id = format!("{n:032x}");
        json!({"id": id, "transaction": id, "authenticated": "a", "effective": "a", "object": "o",
            "fingerprint": "0".repeat(64), "outcome": "done", "metadata": "{}"})
    };
    let record = |n: usize| {
        let mut record = entry(n);
        (record["at"], record["keep_until"]) = (n.into(), (n as i64 + 90 * 86_400 * SECOND).into());
        record
    };
    let mut lines = Lines::default();
    lines.invoke(0, ("page", json!({"limit": 100, "newest_first": false})));
    (1..=48).for_each(|n| _ = lines.invoke(n, ("append", entry(n))));
    lines.end(0, json!({"type": "ok", "value": (41..=48).map(record).collect::<Value>()}));
    (41..=48).chain(1..=40).for_each(|n| _ = lines.ok(n, done(n), n as i64));
    let audit = Checker::of::<AuditSpec>();
    let history = History::read(lines.text().as_bytes(), &[audit]).unwrap();
    let judgement = audit.check(&history, Budget { bytes: 1 << 20, ..Budget::default() });
    assert!(matches!(judgement, Judgement::Valid { .. }), "{judgement}");
}

/// Concurrent enqueues, and a count that no subset of them explains.
fn tangle(width: usize) -> Lines {
    let mut lines = Lines::default();
    (1..=width).for_each(|process| _ = lines.invoke(process, enqueue(&process.to_string())));
    lines.call(stats(), ready(width + 1, 10), 20);
    (1..=width).for_each(|process| _ = lines.ok(process, done(10), 10));
    lines
}

#[test]
fn a_search_that_outgrows_its_budget_is_inconclusive() {
    assert_eq!(tangle(8).verdict(), "QUE-9");
    let no_memory = Budget { bytes: 1 << 20, ..Budget::default() };
    let no_time = Budget { time: Duration::ZERO, ..Budget::default() };
    for (budget, expected) in [(no_memory, "memory"), (no_time, "time")] {
        let judgement = tangle(40).judge(budget);
        assert!(
            matches!(judgement, Judgement::Inconclusive { lacking, .. } if lacking == expected)
        );
    }
}

#[test]
fn a_history_judged_only_in_parts_says_so() {
    let in_parts = Budget { whole_calls: 0, ..Budget::default() };
    let judgement = tangle(3).judge(in_parts).to_string();
    assert!(
        judgement.starts_with("valid, judged in parts. Not checked: statistics"),
        "{judgement}"
    );
    let mut twice = one_message();
    twice.call(enqueue("a"), done(20), 20);
    assert!(matches!(twice.judge(in_parts), Judgement::Invalid(_)));
}

#[test]
fn a_written_history_reads_back_the_same() {
    let mut lines = one_message();
    let decided = json!({"type": "info", "decided": leased("a", 1, 20), "at": 20});
    lines.invoke(1, claim(1)).invoke(2, stats()).end(1, decided).invoke(3, enqueue("b"));
    lines.end(2, json!({"type": "fail", "error": "timed out"}));
    lines.call(complete("a", 1), done("completed"), 30);
    let history = read(lines.text().as_bytes()).unwrap();
    let mut written = Vec::new();
    history.write(&mut written, &[queue()]).unwrap();
    assert_eq!(format!("{:?}", read(&*written).unwrap()), format!("{history:?}"));
}

#[test]
fn harmless_differences_between_files_change_nothing() {
    let plain = one_message().call(enqueue("a"), done(20), 20).text();
    let nemesis = r#"{"process": "nemesis", "type": "info", "f": "kill"}"#;
    for text in [
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\n \n\n"),
        plain.trim_end().into(),
        plain.replace(r#""type""#, r#""index": [7], "type""#),
        plain.replace(r#""queue""#, r#""colour": "red", "queue""#),
        format!("{nemesis}\n{plain}"),
    ] {
        let history = read(text.as_bytes()).unwrap();
        let judgement = queue().check(&history, Budget::default()).to_string();
        assert!(judgement.starts_with("invalid: ALL-2"), "{text}: {judgement}");
    }
}

#[test]
fn a_bad_line_is_named_by_its_number() {
    let start = one_message().invoke(1, stats()).text() + "\n";
    let deep = format!(r#"{{"value": {}"#, "[".repeat(100_000));
    for (line, problem) in [
        (r#"{"process": 1, "type": "ok""#, "EOF while parsing an object at column 27"),
        ("7", "expected an object with the fields"),
        (&deep, "recursion limit exceeded"),
        (r#"{"process": 1, "f": "stats"}"#, "missing field `type`"),
        (r#"{"process": 1, "type": "done", "f": "stats"}"#, "unknown variant `done`"),
        (r#"{"process": -1, "type": "ok", "f": "stats"}"#, "must be a whole number"),
        (r#"{"process": 2, "type": "ok", "f": "stats"}"#, "a call that it did not invoke"),
        (r#"{"process": 1, "type": "invoke", "f": "stats"}"#, "not ended its call of line 3"),
        (r#"{"process": 1, "type": "ok", "f": "claim"}"#, "ends the stats of line 3"),
        (r#"{"process": 1, "type": "ok", "f": "stats", "value": 1}"#, "not an outcome of stats"),
        (r#"{"process": 2, "type": "invoke", "f": "pop"}"#, "its calls are enqueue, claim"),
        (r#"{"process": 2, "type": "invoke", "f": "stats", "value": {}}"#, "missing field `queue`"),
        (r#"{"process": 1, "type": "info", "f": "stats", "history_version": 2}"#, "version 2"),
    ] {
        let error = read((start.clone() + line).as_bytes()).unwrap_err();
        assert!(error.line == 5 && error.problem.contains(problem), "{error}");
    }
}

#[test]
fn an_endless_line_is_refused() {
    let endless = BufReader::new(b"\n".chain(repeat(b' ')));
    let error = read(endless).unwrap_err().to_string();
    assert_eq!(error, format!("line 2: a line may hold {} MiB", MAX_LINE_BYTES >> 20));
}

/// The judgements of a simulated run's history, after a trip through the file format.
fn judge_run(subject: &Subject, scenario: &Scenario, budget: Budget) -> Vec<Judgement> {
    let (run, checkers, mut file) = (subject.run(scenario).unwrap(), subject.checkers(), vec![]);
    History::of(&run.trace).write(&mut file, &checkers).unwrap();
    let history = History::read(&*file, &checkers).unwrap();
    checkers.iter().map(|checker| checker.check(&history, budget)).collect()
}

#[test]
fn the_histories_of_runs_without_faults_are_valid() {
    for (subject, seed) in workloads::all().iter().flat_map(|it| (0..5).map(move |n| (it, n))) {
        let mut scenario = subject.scenario(seed);
        scenario.steps.truncate(40);
        scenario.steps.iter_mut().for_each(|step| (step.fault, step.traps) = (None, Vec::new()));
        for judgement in judge_run(subject, &scenario, Budget::default()) {
            let is_valid = matches!(judgement, Judgement::Valid { unseen: None });
            assert!(is_valid, "{} seed {seed}: {judgement}", subject.name);
        }
    }
}

/// Many unknown outcomes can outlast any budget, but they must never raise a false alarm.
#[test]
fn the_histories_of_runs_with_faults_are_never_invalid() {
    let budget = Budget { time: std::time::Duration::from_millis(500), ..Budget::default() };
    for (subject, seed) in workloads::all().iter().flat_map(|it| (0..10).map(move |n| (it, n))) {
        for judgement in judge_run(subject, &subject.scenario(seed), budget) {
            let is_invalid = matches!(judgement, Judgement::Invalid(_));
            assert!(!is_invalid, "{} seed {seed}: {judgement}", subject.name);
        }
    }
}

#[test]
fn the_histories_of_planted_faults_are_invalid() {
    let subject = Subject::of::<QueueWorkload>();
    let expected = [
        ("unfenced-verdict", "QUE-3"),
        ("claim-without-lock", "QUE-2"),
        ("crash-ignores-attempts", "QUE-5"),
        ("prune-takes-unfinished", "QUE-7"),
        ("history-hides-pending", "QUE-7"),
        ("replica-clock", "ALL-4"),
    ];
    assert_eq!(expected.len(), subject.plants.len());
    for (plant, invariant) in expected {
        let planted = |seed| Scenario { plant: Some(plant.into()), ..subject.scenario(seed) };
        let mut judgements =
            (0..200).flat_map(|seed| judge_run(&subject, &planted(seed), Budget::default()));
        let is_caught = |judgement| match judgement {
            Judgement::Invalid(found) => found.violation.invariant.id == invariant,
            _ => false,
        };
        assert!(judgements.any(is_caught), "{plant}");
    }
}

/// A call on a counter: an enqueue of a new key, or a count of them.
#[derive(Clone, Copy, Debug)]
struct Span {
    lines: [usize; 2],
    count: Option<usize>,
    is_unknown: bool,
}

/// Tries every order, and shares nothing with the checker.
fn has_order(spans: &[Span], enqueued: usize) -> bool {
    let Some(horizon) = spans.iter().filter(|s| !s.is_unknown).map(|s| s.lines[1]).min() else {
        return true;
    };
    (0..spans.len()).any(|next| {
        let mut rest = spans.to_vec();
        let Span { lines, count, .. } = rest.remove(next);
        let fits = lines[0] < horizon && count.is_none_or(|count| count == enqueued);
        fits && has_order(&rest, enqueued + usize::from(count.is_none()))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_checker_agrees_with_trying_every_order(
        processes in Just((0..14).map(|mark| mark / 2).collect::<Vec<usize>>()).prop_shuffle(),
        counts in prop::array::uniform7(prop::option::weighted(0.4, 0..4usize)),
        unknown in prop::array::uniform7(prop::bool::weighted(0.3)),
    ) {
        let mut spans: Vec<Span> = (counts.into_iter().zip(unknown))
            .map(|(count, unknown)| Span { lines: [0; 2], count, is_unknown: unknown && count.is_none() })
            .collect();
        let mut lines = Lines::default();
        for (process, line) in processes.into_iter().zip(1..) {
            let span = &mut spans[process];
            let is_end = span.lines[0] > 0;
            span.lines[usize::from(is_end)] = line;
            match (is_end, span.count) {
                (false, None) => lines.invoke(process, enqueue(&process.to_string())),
                (false, Some(_)) => lines.invoke(process, stats()),
                (true, None) if span.is_unknown => lines.end(process, json!({"type": "info"})),
                (true, None) => lines.ok(process, done(10), 10),
                (true, Some(count)) => lines.ok(process, ready(count, 10), 20),
            };
        }
        prop_assert_eq!(lines.verdict(), if has_order(&spans, 0) { "valid" } else { "QUE-9" });
    }
}
