//! What lies below a simulated replica's client.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::{mem, time::Duration};

use fencepost_core::storage::{Answer, Flight};
use fencepost_core::transaction::Step;
use fencepost_core::{Text, Transaction};
use fencepost_pg::platform::{Batch, CallId, Cause, Connection, Failure, Platform};
use fencepost_pg::{Observer, Sighting};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use turmoil::net::TcpStream;

use super::task::{self, Owner, Timer};
use super::world::{Link, Request, with};
use crate::plants::{Bed, Planted};
use crate::trace::{Attempt, CallRecord};

pub const DATABASE: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1)), 5432);

/// The platform and the observer of one client.
#[derive(Clone, Debug)]
pub struct Simulated {
    replica: u8,
    /// The position in the trace of each of the client's calls that was observed.
    calls: Arc<Mutex<Vec<usize>>>,
    /// See [`Bed::until_notified`].
    notes: Arc<Mutex<BTreeSet<i64>>>,
}

impl Simulated {
    pub fn new(replica: u8) -> Self {
        Self { replica, calls: Arc::default(), notes: Arc::default() }
    }

    async fn dial(self) -> Result<Wire, Failure> {
        let stream = TcpStream::connect(DATABASE).await.map_err(lost)?;
        let link = with(|world| {
            world.links.push(Link { replica: self.replica, ..Link::default() });
            world.links.len() - 1
        });
        Ok(Wire { platform: self, link, stream })
    }
}

fn lost(error: std::io::Error) -> Failure {
    Failure::new(Cause::Lost, format!("the connection was lost ({})", error.kind()))
}

impl Platform for Simulated {
    fn connect(&self) -> BoxFuture<'static, Result<Box<dyn Connection>, Failure>> {
        let wire = self.clone().dial();
        Box::pin(async { Ok(Box::new(wire.await?) as _) })
    }

    fn listen(&self) -> BoxFuture<'static, Result<BoxStream<'static, Text>, Failure>> {
        let (wire, notes) = (self.clone().dial(), self.notes.clone());
        Box::pin(async {
            // A signal with no request behind it asks to listen.
            let mut wire = wire.await?;
            wire.exchange().await?;
            let bursts = stream::unfold(wire, |mut wire| async {
                wire.stream.read_u8().await.ok()?;
                Some((with(|world| mem::take(&mut world.links[wire.link].topics)), wire))
            });
            Ok(bursts.flat_map(stream::iter).inspect(move |_| notes.lock().clear()).boxed())
        })
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        // A crash drops tasks outside any runtime, and what they would start dies with them.
        if with(|world| world.is_ticking) {
            task::spawn(Owner::Replica(self.replica, with(|world| world.step)), task);
        }
    }

    fn elapsed(&self) -> Duration {
        Duration::from_millis(with(|world| world.now_ms))
    }

    fn sleep_until(&self, deadline: Duration) -> BoxFuture<'static, ()> {
        let deadline_ms = deadline.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX);
        Box::pin(Timer::until(deadline_ms))
    }

    fn random(&self) -> u128 {
        with(|world| {
            let dice = world.dice(world.step);
            let bits = dice.bits();
            // Two steps may share a stream in an edited scenario, but never an identity.
            u128::from(world.next_serial()) << 64 | u128::from(bits)
        })
    }
}

impl Observer for Simulated {
    fn saw(&self, CallId(id): CallId, sighting: Sighting) {
        let mut calls = self.calls.lock();
        let id = id as usize;
        with(|world| {
            let at = world.instant();
            match sighting {
                Sighting::Invoked(command) => {
                    let length = calls.len().max(id + 1);
                    calls.resize(length, usize::MAX);
                    calls[id] = world.trace.calls.len();
                    let (replica, step) = (self.replica, world.step);
                    let (doubts, returned) = (Vec::new(), None);
                    let call = CallRecord { replica, step, command, invoked: at, doubts, returned };
                    world.trace.calls.push(call);
                }
                Sighting::Doubted(told) => world.trace.calls[calls[id]].doubts.push((at, told)),
                Sighting::Returned(result) => {
                    world.trace.calls[calls[id]].returned = Some((at, result));
                }
            }
        });
    }
}

struct Wire {
    platform: Simulated,
    link: usize,
    stream: TcpStream,
}

impl Wire {
    async fn exchange(&mut self) -> Result<(), Failure> {
        self.stream.write_u32(self.link as u32).await.map_err(lost)?;
        self.stream.read_u8().await.map(drop).map_err(lost)
    }
}

impl Connection for Wire {
    fn send(&mut self, flight: Flight) -> BoxFuture<'_, Result<Vec<Answer>, Failure>> {
        let is_disowned = with(
            |world| matches!(&world.plant, Some(Planted::Weakened(weakening)) if weakening.disowns(&flight)),
        );
        with(|world| {
            let attempt = world.links[self.link].attempt.take();
            let steps = match attempt {
                Some(attempt) => {
                    let calls = world.trace.attempts[attempt].calls.iter();
                    calls.filter_map(|&call| world.trace.calls[call].step).collect()
                }
                None => world.step.into_iter().collect(),
            };
            world.links[self.link].request = Some(Request { flight, attempt, steps });
        });
        Box::pin(async move {
            let cause = if is_disowned { Cause::Rejected } else { Cause::Lost };
            self.exchange().await.map_err(|failure| Failure { cause, ..failure })?;
            with(|world| world.links[self.link].reply.take()).expect("a signal announces a reply")
        })
    }

    fn start(&mut self, batch: Batch) -> Box<dyn Transaction> {
        let known = self.platform.calls.lock();
        let calls = batch.calls.iter().map(|call| known[call.0 as usize]).collect();
        let attempt =
            Attempt { calls, commands: batch.commands.clone(), xid: None, decision: None };
        let planted = with(|world| {
            let skew = world.hosts[usize::from(self.platform.replica)].skew;
            let (replica_clock, matches) = (world.clock() + skew, world.trace.matches.clone());
            let (plant, until_notified) = (world.plant.clone()?, self.platform.notes.clone());
            Some((plant, Bed { replica_clock, skew, matches, until_notified }))
        });
        let machine = match planted {
            Some((plant, bed)) => plant.transaction(batch, &bed),
            None => batch.transaction(),
        };
        with(|world| {
            world.trace.attempts.push(attempt);
            world.machines.push((Some(machine), None));
            Box::new(Witnessed { attempt: world.machines.len() - 1, link: self.link })
        })
    }
}

/// A transaction that the world keeps, so that its decision outlives a crash of its replica.
struct Witnessed {
    attempt: usize,
    link: usize,
}

impl Transaction for Witnessed {
    fn resume(&mut self, answers: Vec<Answer>) -> Step {
        let machine = with(|world| mem::take(&mut world.machines[self.attempt]).0);
        let mut machine = machine.expect("a finished transaction is not resumed");
        let step = machine.resume(answers);
        with(|world| {
            let (Step::Send(flight) | Step::Finish(flight, _)) = &step;
            world.links[self.link].attempt = (!flight.is_empty()).then_some(self.attempt);
            match &step {
                Step::Send(_) => world.machines[self.attempt].0 = Some(machine),
                Step::Finish(_, result) => {
                    world.trace.attempts[self.attempt].decision = result.as_ref().ok().cloned();
                }
            }
        });
        step
    }
}
