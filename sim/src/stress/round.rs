//! One round: a seed's operations on fresh tables, a healed phase, and the judgement.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fencepost_core::Span;
use fencepost_models::{Stored, Violation, common::ALL_8};
use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::arena::Arena;
use super::life::Life;
use super::stage::Stage;
use super::{Error, Stress, Suspect};
use crate::cluster::SIM_1;
use crate::history::{Ending, History, Judgement, Recorder};
use crate::plants::Planted;
use crate::scenario::{Cluster, Fault, Step};
use crate::server::Scratch;
use crate::{Part, Program, Subject, Trouble};

/// The chances, for a flight, of each kind of fault. A round has one of them.
const CHANCES: [f64; 4] = [0.0, 0.005, 0.02, 0.06];
/// The longest wait between two steps, in milliseconds.
const LONGEST_WAIT: u32 = 20;
/// How long operations may go on after the last step.
const LINGER: Duration = Duration::from_millis(2_500);
/// How long preparing and healing may each take.
const PATIENCE: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_millis(100);

/// What the replicas of a round share.
pub(super) struct Round {
    pub arena: Arc<Arena>,
    pub stage: Stage,
    pub cluster: Cluster,
    pub program: Program,
    pub plant: Option<Planted>,
    pub recorder: Recorder,
    chance: f64,
    is_stormy: AtomicBool,
    violation: Mutex<Option<Violation>>,
}

/// Plays a round, and gives it back unless it was valid.
pub(super) async fn play(
    stress: &Stress,
    subject: &Subject,
    arena: &Arc<Arena>,
) -> Result<Option<Suspect>, Error> {
    let seed = rand::random::<u32>().into();
    let scenario = subject.scenario(seed);
    let calm = arena.calm().await?;
    let (scratch, started) = (Scratch::create(&arena.url).await?, Instant::now());
    let (layouts, cluster) = (subject.layouts(), scenario.cluster);
    let round = Arc::new(Round {
        arena: arena.clone(),
        stage: Stage::set(scratch.url(), scratch.schema(), &layouts, cluster.start).await?,
        cluster,
        program: subject.program(&scenario)?,
        plant: stress.plant.as_deref().map(|name| subject.plant(name)).transpose()?,
        recorder: Recorder::new(move || started.elapsed()),
        chance: CHANCES[rand::random_range(..CHANCES.len())],
        is_stormy: AtomicBool::new(false),
        violation: Mutex::default(),
    });
    let first = Life::start(&round, 0, 1)?;
    if let Some(Err(Trouble::Call(error))) = first.run(Part::Prepare, PATIENCE).await? {
        return Err(format!("a call failed before any fault: {error}").into());
    }
    drop(calm);

    let versions = round.storm(first, &scenario.steps).await?;
    let calm = arena.calm().await?;
    let rows = round.heal(&versions).await?;
    drop((scratch, calm));
    Ok(round.judge(stress, subject, rows).map(|(judgement, history)| Suspect {
        subject: subject.clone(),
        seed,
        judgement,
        history,
    }))
}

impl Round {
    /// Whether a fault strikes this time.
    pub fn strikes(&self) -> bool {
        self.is_stormy.load(Relaxed) && rand::random_bool(self.chance)
    }

    pub fn fail(&self, violation: Violation) {
        self.violation.lock().get_or_insert(violation);
    }

    /// Runs a task, and fails the round if it panics.
    pub async fn watch<T>(&self, task: impl Future<Output = T>) -> Option<T> {
        let panicked = |panic: Box<dyn std::any::Any + Send>| {
            self.fail(SIM_1.broken(format!("a panic: {}", fencepost_pg::panic_message(&*panic))));
        };
        AssertUnwindSafe(task).catch_unwind().await.map_err(panicked).ok()
    }

    /// Moves the clock, waiting out any outage.
    pub async fn jump(&self, by: Span) {
        while self.stage.jump(by).await.is_err() {
            sleep(RETRY).await;
        }
    }

    fn boot(self: &Arc<Self>, index: u8, version: u32) -> Result<Life, Error> {
        Life::start(self, index, version).inspect(|life| drop(life.run(Part::Boot, Duration::MAX)))
    }

    /// Takes the steps under faults, crashes every replica, and gives their last versions.
    async fn storm(self: &Arc<Self>, first: Life, steps: &[Step]) -> Result<Vec<u32>, Error> {
        self.is_stormy.store(true, Relaxed);
        drop(first.run(Part::Boot, Duration::MAX));
        let others = (1..self.cluster.replicas).map(|index| self.boot(index, 1));
        let mut lives = [Ok(first)].into_iter().chain(others).collect::<Result<Vec<_>, _>>()?;
        let mut operations = Vec::new();
        for (place, step) in steps.iter().enumerate() {
            if step.wait_ms > 0 {
                sleep(Duration::from_millis(step.wait_ms.min(LONGEST_WAIT).into())).await;
                self.arena.kill_if_due();
            }
            let life = &mut lives[usize::from(step.replica)];
            let faults = || step.traps.iter().map(|trap| trap.fault).chain(step.fault);
            if step.op.is_some() {
                let is_cancelled = faults().any(|fault| fault == Fault::Cancel);
                let soon = Duration::from_millis(rand::random_range(..LONGEST_WAIT).into());
                operations
                    .push(life.run(Part::Step(place), if is_cancelled { soon } else { PATIENCE }));
            }
            for fault in faults() {
                self.strike(life, fault).await?;
            }
        }
        // What was under way when the server died is to be seen through once it is back.
        drop(self.arena.calm().await?);
        _ = timeout(LINGER, join_all(operations)).await;
        let versions = lives.iter().map(|life| life.replica.version).collect();
        join_all(lives.into_iter().map(Life::crash)).await;
        self.is_stormy.store(false, Relaxed);
        Ok(versions)
    }

    /// Carries out a scenario's fault. Those of connections are left to chance instead.
    async fn strike(self: &Arc<Self>, life: &mut Life, fault: Fault) -> Result<(), Error> {
        match fault {
            Fault::Crash { .. } | Fault::Upgrade => {
                let version = if fault == Fault::Upgrade { 2 } else { life.replica.version };
                let next = Life::start(self, life.replica.index, version)?;
                std::mem::replace(life, next).crash().await;
                drop(life.run(Part::Boot, Duration::MAX));
                self.arena.counts.lock().crashes += 1;
            }
            Fault::Jump { ms } => _ = self.stage.jump(Span::millis(ms)).await,
            _ => {}
        }
        Ok(())
    }

    /// Lets fresh replicas finish all owed work, and gives the rows that are left.
    async fn heal(self: &Arc<Self>, versions: &[u32]) -> Result<Stored, Error> {
        self.stage.await_quiet().await?;
        let lives = (0..).zip(versions).map(|(index, &version)| self.boot(index, version));
        let (lives, started) = (lives.collect::<Result<Vec<_>, _>>()?, Instant::now());
        while self.violation.lock().is_none() {
            match lives[0].run(Part::Heal, PATIENCE.saturating_sub(started.elapsed())).await? {
                Some(Ok(())) => break,
                Some(Err(_)) if started.elapsed() < PATIENCE => sleep(RETRY).await,
                _ => self.fail(ALL_8.broken(format!("owed work took more than {PATIENCE:?}"))),
            }
        }
        join_all(lives.into_iter().map(Life::crash)).await;
        self.stage.await_quiet().await?;
        self.stage.rows().await
    }

    fn judge(
        &self,
        stress: &Stress,
        subject: &Subject,
        rows: Stored,
    ) -> Option<(Judgement, History)> {
        let history = self.recorder.history();
        let is_objection = |judgement: &Judgement| !matches!(judgement, Judgement::Valid { .. });
        let checkers = subject.checkers().into_iter();
        let objection = match self.violation.lock().take() {
            Some(violation) => Some(Judgement::Invalid(violation.into())),
            None => (checkers.map(|checker| checker.check_run(&history, &rows, stress.budget)))
                .find(is_objection),
        };
        let mut counts = self.arena.counts.lock();
        counts.rounds += 1;
        for operation in &history.operations {
            counts.operations += u64::from(matches!(operation.ending, Ending::Ok(_)));
            counts.unknown += u64::from(matches!(operation.ending, Ending::Info(_)));
        }
        Some((objection?, history))
    }
}
