//! What is compared with what.

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::database::Database;
use crate::load::Measurement;

type Measuring = LocalBoxFuture<'static, Result<Measurement>>;

/// One way of doing a case's work.
pub enum Side {
    /// Gets an empty database and a runtime of its own.
    OnPostgres(Box<dyn Fn(Database) -> Measuring>),
    /// Needs neither, like the simulator.
    Alone(fn() -> Result<Measurement>),
}

impl<F, Fut> From<F> for Side
where
    F: Fn(Database) -> Fut + 'static,
    Fut: Future<Output = Result<Measurement>> + 'static,
{
    fn from(measure: F) -> Self {
        Self::OnPostgres(Box::new(move |database| measure(database).boxed_local()))
    }
}

/// The figure by which sides are compared.
#[derive(Clone, Copy)]
pub enum Metric {
    /// Items a second.
    Throughput,
    /// The median call, in milliseconds.
    Latency,
}

impl Metric {
    pub fn of(self, measurement: &Measurement) -> f64 {
        match self {
            Self::Throughput => measurement.per_second(),
            Self::Latency => measurement.latency_ms(50).unwrap_or(f64::NAN),
        }
    }

    /// Greater is better, whichever the metric.
    pub fn score(self, measurement: &Measurement) -> f64 {
        match self {
            Self::Throughput => self.of(measurement),
            Self::Latency => self.of(measurement).recip(),
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Throughput => "/s",
            Self::Latency => "ms",
        }
    }
}

/// A piece of work and those who do it.
pub struct Case {
    pub name: String,
    pub metric: Metric,
    /// The ratio to reach. A case without one runs only when it is named.
    pub goal: Option<f64>,
    /// How often each side is measured.
    pub rounds: usize,
    pub ours: Side,
    pub peers: Vec<(&'static str, Side)>,
}

impl Case {
    pub fn throughput(name: impl Into<String>, ours: impl Into<Side>) -> Self {
        let (name, ours, peers) = (name.into(), ours.into(), Vec::new());
        Self { name, metric: Metric::Throughput, goal: None, rounds: 3, ours, peers }
    }

    pub fn latency(name: &str, ours: impl Into<Side>) -> Self {
        Self { metric: Metric::Latency, ..Self::throughput(name, ours) }
    }

    pub fn goal(self, ratio: f64) -> Self {
        Self { goal: Some(ratio), ..self }
    }

    /// Measures each side only once, because setting it up is slow.
    pub fn once(self) -> Self {
        Self { rounds: 1, ..self }
    }

    /// Of several peers, the best is reported.
    pub fn peer(mut self, name: &'static str, side: impl Into<Side>) -> Self {
        self.peers.push((name, side.into()));
        self
    }
}
