//! The state of a run, which all of its hosts share on one thread.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::task::Waker;

use fencepost_core::storage::{Answer, Flight};
use fencepost_core::transaction::Step as Next;
use fencepost_core::{Span, Text, Timestamp, Transaction};
use fencepost_models::Violation;
use fencepost_pg::platform::Failure;
use futures_util::future::AbortHandle;
use tokio::sync::mpsc::UnboundedSender;

use super::damage::Repair;
use crate::database::{Database, Session};
use crate::plants::Planted;
use crate::scenario::{Cluster, Fault, Trap};
use crate::trace::{Instant, Sprung, Strike};
use crate::{Damage, Dice, Part, Program, Scenario, Trace};

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// Runs `action` on this thread's world. It must not drop or poll a task's future.
pub fn with<T>(action: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| action(world.as_mut().expect("a simulation is running")))
}

pub fn is_running() -> bool {
    WORLD.try_with(|world| world.try_borrow().map_or(true, |world| world.is_some())) == Ok(true)
}

pub struct World {
    pub cluster: Cluster,
    pub program: Program,
    pub plant: Option<Planted>,
    pub damage: &'static [Damage],
    pub trace: Trace,

    pub now_ms: u64,
    pub clock_offset: Span,
    /// By time, then by the order in which they were set.
    pub timers: BTreeMap<(u64, u64), Waker>,
    /// What the director is to do, in the same order.
    pub orders: BTreeMap<(u64, u64), Order>,
    serial: u64,

    pub database: Database,
    pub links: Vec<Link>,
    /// One for each attempt.
    pub machines: Vec<Unfinished>,
    pub hosts: Vec<Host>,
    /// The randomness of each step, then that of what belongs to none.
    dice: Vec<Dice>,
    pub traps: Vec<Armed>,
    /// Cancels the operation of a step.
    pub operations: BTreeMap<usize, AbortHandle>,

    /// Whether the hosts are running, as opposed to being crashed or taken down.
    pub is_ticking: bool,
    /// The step whose task is being polled.
    pub step: Option<usize>,
    /// How many polls this tick has seen.
    pub polls: u32,
    /// Whether something may be on its way to a replica, so that time must not be skipped.
    pub is_busy: bool,
    /// How many flights a fault is holding up.
    pub delayed: usize,
    pub is_prepared: bool,
    pub is_healed: bool,
    /// The last error of the healed phase.
    pub last_trouble: Option<String>,
}

/// An attempt's transaction while it is unfinished, and the answers to a flight that committed it.
pub type Unfinished = (Option<Box<dyn Transaction>>, Option<Vec<Answer>>);

/// A replica's machine.
#[derive(Default)]
pub struct Host {
    pub inbox: Vec<Part>,
    pub waker: Option<Waker>,
    /// How many pauses are in force, and the tasks that they have stopped.
    pub pauses: u32,
    pub parked: Vec<Waker>,
    pub is_upgraded: bool,
    pub skew: Span,
}

/// A connection. Only a signal crosses the network: what it announces waits here.
#[derive(Default)]
pub struct Link {
    pub replica: u8,
    pub session: Option<Session>,
    pub request: Option<Request>,
    pub reply: Option<Result<Vec<Answer>, Failure>>,
    /// The attempt that made the flight about to be sent.
    pub attempt: Option<usize>,
    /// Wakes the server's task from a lock wait.
    pub waker: Option<Waker>,
    /// Ends the server's task.
    pub reset: Option<AbortHandle>,
    /// Set if the connection listens: where the server's task is told of topics, and where it
    /// leaves them for the replica.
    pub listener: Option<UnboundedSender<()>>,
    pub topics: Vec<Text>,
}

pub struct Request {
    pub flight: Flight,
    pub attempt: Option<usize>,
    /// The steps that the flight works for.
    pub steps: Vec<usize>,
}

/// A trap that has not sprung.
pub struct Armed {
    pub place: (usize, usize),
    /// Set if any statement of this replica springs it; otherwise only those of its step do.
    pub replica: Option<u8>,
    pub trap: Trap,
    /// The sites of the statements that it let by.
    pub passed: Vec<&'static str>,
}

/// Something that only the director, who holds the turmoil simulation, can do.
pub enum Order {
    Strike(u8, Fault),
    /// Ends a fault that lasts.
    Lift(u8, Fault),
    Repair(Repair),
}

impl World {
    pub fn new(
        scenario: &Scenario,
        program: Program,
        plant: Option<Planted>,
        damage: &'static [Damage],
    ) -> Self {
        let cluster = scenario.cluster;
        let streams = scenario.steps.iter().map(|step| Dice::new(step.stream.into()));
        Self {
            cluster,
            program,
            plant,
            damage,
            trace: Trace::default(),
            now_ms: 0,
            clock_offset: Span::ZERO,
            timers: BTreeMap::new(),
            orders: BTreeMap::new(),
            serial: 0,
            database: Database::new(cluster.forceable),
            links: Vec::new(),
            machines: Vec::new(),
            hosts: (0..cluster.replicas).map(|_| Host::default()).collect(),
            dice: streams.chain([Dice::new(scenario.seed).stream(1)]).collect(),
            traps: Vec::new(),
            operations: BTreeMap::new(),
            is_ticking: false,
            step: None,
            polls: 0,
            is_busy: false,
            delayed: 0,
            is_prepared: false,
            is_healed: false,
            last_trouble: None,
        }
    }

    pub fn install(world: Self) {
        assert!(WORLD.replace(Some(world)).is_none(), "simulations do not nest");
    }

    pub fn remove() -> Self {
        // A workload may hold timers and connections, which need the world as they are dropped.
        let nothing: Program = std::sync::Arc::new(|_, _| Box::pin(async { Ok(()) }));
        drop(with(|world| std::mem::replace(&mut world.program, nothing)));
        WORLD.take().expect("a simulation is running")
    }

    /// The record, with the decisions that a lost commit reply kept from their clients.
    pub fn into_trace(mut self) -> Trace {
        for (attempt, unfinished) in self.trace.attempts.iter_mut().zip(self.machines) {
            if let (Some(mut machine), Some(answers)) = unfinished
                && let Next::Finish(_, result) = machine.resume(answers)
            {
                attempt.decision = result.ok();
            }
        }
        Trace { log: self.database.into_log(), ..self.trace }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn instant(&mut self) -> Instant {
        Instant { position: self.database.log().len(), ms: self.now_ms, serial: self.next_serial() }
    }

    pub fn clock(&self) -> Timestamp {
        let step = u64::from(self.cluster.clock_step_ms);
        let elapsed_ms = self.now_ms.checked_div(step).unwrap_or(0) * step;
        self.cluster.start + Span::millis(elapsed_ms as i64) + self.clock_offset
    }

    pub fn jump_clock(&mut self, by: Span) {
        self.clock_offset.0 += by.0;
        let clock = self.clock();
        self.database.set_clock(clock);
    }

    /// The randomness of a step.
    pub fn dice(&mut self, step: Option<usize>) -> &mut Dice {
        let last = self.dice.len() - 1;
        &mut self.dice[step.unwrap_or(last)]
    }

    pub fn order(&mut self, after_ms: u32, order: Order) {
        let key = (self.now_ms + u64::from(after_ms), self.next_serial());
        self.orders.insert(key, order);
    }

    pub fn note_strike(&mut self, replica: u8, fault: Fault, trap: Option<Sprung>) {
        let at = self.instant();
        self.trace.strikes.push(Strike { at, replica, fault, trap });
    }

    /// Has a replica start a part of the workload, as soon as it is up.
    pub fn post(&mut self, replica: u8, part: Part) {
        let host = &mut self.hosts[usize::from(replica)];
        host.inbox.push(part);
        host.waker.take().into_iter().for_each(Waker::wake);
    }

    pub fn stop(&mut self, violation: Violation) {
        self.trace.stopped.get_or_insert(violation);
    }

    /// Passes on what the database's last move set off: freed locks and notifications.
    pub fn relay(&mut self) {
        for session in self.database.take_woken() {
            let link = self.links.iter_mut().rev().find(|link| link.session == Some(session));
            link.and_then(|link| link.waker.take()).into_iter().for_each(Waker::wake);
        }
        let topics = self.database.take_notified();
        if !topics.is_empty() && self.cluster.hints {
            for link in &mut self.links {
                if link.listener.as_ref().is_some_and(|listener| listener.send(()).is_ok()) {
                    link.topics.extend(topics.iter().cloned());
                }
            }
        }
    }
}
