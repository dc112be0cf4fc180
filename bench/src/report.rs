//! Results, for scripts and for people.

use serde::Serialize;

use crate::case::{Case, Metric};
use crate::load::Measurement;

#[derive(Serialize)]
pub struct Comparison {
    /// `CASE`, or `CASE/CALL` for one of its calls.
    pub case: String,
    ours: f64,
    peer: Option<f64>,
    pub peer_name: Option<&'static str>,
    /// Above 1, Fencepost is better.
    pub ratio: Option<f64>,
    pub goal: Option<f64>,
    unit: &'static str,
    ours_latency: Option<Latency>,
    peer_latency: Option<Latency>,
}

/// A peer's name and measurement.
type Peer<'a> = Option<(&'static str, &'a Measurement)>;

#[derive(Clone, Copy, Serialize)]
struct Latency {
    median_ms: f64,
    p99_ms: f64,
}

impl Latency {
    fn of(measurement: &Measurement) -> Option<Self> {
        Some(Self { median_ms: measurement.latency_ms(50)?, p99_ms: measurement.latency_ms(99)? })
    }
}

impl Comparison {
    /// The case as a whole, and then each call that was timed.
    pub(crate) fn all(case: &Case, ours: &Measurement, peer: Peer) -> Vec<Self> {
        let calls = ours.calls.keys().map(|call| {
            let only = |whole: &Measurement| {
                let latencies = whole.calls.get(call).cloned().unwrap_or_default();
                Measurement { latencies, ..Measurement::default() }
            };
            let theirs = peer.map(|(name, peer)| (name, only(peer)));
            let theirs = theirs.as_ref().map(|(name, peer)| (*name, peer));
            Self::new(format!("{}/{call}", case.name), Metric::Latency, &only(ours), theirs)
        });
        let whole =
            Self { goal: case.goal, ..Self::new(case.name.clone(), case.metric, ours, peer) };
        [whole].into_iter().chain(calls).collect()
    }

    fn new(case: String, metric: Metric, ours: &Measurement, peer: Peer) -> Self {
        let (peer_name, peer) = peer.unzip();
        Self {
            case,
            ours: metric.of(ours),
            peer: peer.map(|peer| metric.of(peer)),
            peer_name,
            ratio: peer.map(|peer| metric.score(ours) / metric.score(peer)),
            goal: None,
            unit: metric.unit(),
            ours_latency: Latency::of(ours),
            peer_latency: peer.and_then(Latency::of),
        }
    }

    fn cells(&self) -> [String; 8] {
        let figure = |value: f64| {
            let decimals = if value < 100.0 { 2 } else { 0 };
            format!("{value:.decimals$} {}", self.unit)
        };
        let latency =
            |latency: Latency| format!("{:.2} / {:.2}", latency.median_ms, latency.p99_ms);
        [
            Some(self.case.clone()),
            self.ratio.map(|ratio| format!("{ratio:.2}x")),
            self.goal.map(|goal| format!("{goal}x")),
            Some(figure(self.ours)),
            self.ours_latency.map(latency),
            self.peer.map(figure),
            self.peer_latency.map(latency),
            self.peer_name.map(str::to_owned),
        ]
        .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
    }
}

pub fn table(comparisons: &[Comparison]) -> String {
    let latency = "median / p99 ms";
    let heading =
        ["case", "ratio", "goal", "Fencepost", latency, "peer", latency, ""].map(str::to_owned);
    let rows = [heading].into_iter().chain(comparisons.iter().map(Comparison::cells));
    let width = comparisons.iter().map(|row| row.case.len()).max().unwrap_or(0);
    let lines = rows.map(|[case, ratio, goal, ours, our_calls, peer, peer_calls, name]| {
        format!(
            "{case:<width$} {ratio:>7} {goal:>5} {ours:>12} {our_calls:>17} {peer:>12} {peer_calls:>17}  {name}"
        )
    });
    lines.map(|line| format!("{}\n", line.trim_end())).collect()
}
