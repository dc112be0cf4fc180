//! The loop that moves time, starts steps, and carries out what happens to whole machines.

use std::net::{IpAddr, Ipv4Addr};
use std::task::Waker;
use std::time::{Duration, SystemTime};

use fencepost_core::Span;
use fencepost_models::common::ALL_8;
use turmoil::Sim;

use super::platform::DATABASE;
use super::task::{Owner, watched};
use super::world::{Armed, Order, World, with};
use super::{replica, server};
use crate::database::SequenceFate;
use crate::scenario::{Fault, Step};
use crate::{Part, Scenario};

/// How long operations may go on after the last step, before they are cancelled.
const LINGER_MS: u64 = 120_000;
/// How long batches whose callers have left get to end, before the healed phase.
const SETTLE_MS: u64 = 250;
/// How long the healed phase may take.
const HEAL_MS: u64 = 600_000;

pub fn direct(scenario: &Scenario) {
    // What stops a run is in the trace.
    Director::new(scenario.cluster.replicas).direct(&scenario.steps);
}

fn address(replica: u8) -> IpAddr {
    Ipv4Addr::new(10, 0, 1, replica + 1).into()
}

struct Director {
    sim: Sim<'static>,
    /// How many faults keep each replica down, and last, the database.
    crashes: Vec<u32>,
    partitions: Vec<u32>,
    is_damaged: bool,
}

impl Director {
    fn new(replicas: u8) -> Self {
        let mut sim = turmoil::Builder::new()
            .epoch(SystemTime::UNIX_EPOCH)
            .rng_seed(0)
            .min_message_latency(Duration::ZERO)
            .max_message_latency(Duration::ZERO)
            .tcp_capacity(4_096)
            .build();
        let host = |owner, task| async move {
            watched(owner, task).await;
            Ok(())
        };
        for index in 0..replicas {
            let owner = Owner::Replica(index, None);
            sim.host(address(index), move || host(owner, Box::pin(replica::live(index))));
        }
        // Hosts run in this order, so a flight is answered in the tick in which it was sent.
        sim.host(DATABASE.ip(), move || host(Owner::Database, Box::pin(server::serve())));
        let counts = vec![0; usize::from(replicas) + 1];
        Self { sim, crashes: counts.clone(), partitions: counts, is_damaged: false }
    }

    fn direct(&mut self, steps: &[Step]) -> Option<()> {
        with(|world| world.post(0, Part::Prepare));
        self.finish("preparing", |world| world.is_prepared)?;
        with(|world| {
            (0..world.cluster.replicas).for_each(|replica| world.post(replica, Part::Boot))
        });

        for (place, step) in steps.iter().enumerate() {
            self.run(step.wait_ms.into(), |_| false)?;
            with(|world| world.begin(place, step));
        }
        self.run(LINGER_MS, |world| {
            world.operations.is_empty() && world.hosts.iter().all(|host| host.inbox.is_empty())
        })?;

        with(|world| world.traps.clear());
        self.run(u64::MAX, |world| world.orders.is_empty() && world.delayed == 0)?;
        self.run(2, |_| false)?;
        with(|world| world.operations.values().for_each(|operation| operation.abort()));
        self.run(SETTLE_MS, |_| false)?;
        with(|world| {
            world.trace.healed_at = Some(world.now_ms);
            world.post(0, Part::Heal);
        });
        self.finish("with the faults over, the owed work", |world| world.is_healed)
    }

    fn finish(&mut self, what: &str, is_done: fn(&World) -> bool) -> Option<()> {
        self.run(HEAL_MS, is_done)?;
        with(|world| {
            if !is_done(world) {
                let last = world.last_trouble.take().map(|error| format!(" ({error})"));
                let problem = format!("{what} did not finish{}", last.unwrap_or_default());
                world.stop(ALL_8.broken(problem));
            }
            world.trace.stopped.is_none().then_some(())
        })
    }

    /// Runs for `ms`, or until `is_done`. Gives `None` if the run has been stopped.
    fn run(&mut self, ms: u64, is_done: fn(&World) -> bool) -> Option<()> {
        let end_ms = with(|world| world.now_ms).saturating_add(ms);
        while with(|world| world.now_ms < end_ms && !is_done(world)) {
            with(World::start_tick);
            while let Some(order) = with(World::next_order) {
                self.carry_out(order);
            }
            with(|world| world.is_ticking = true);
            self.sim.step().expect("no host ends");
            with(|world| {
                world.is_ticking = false;
                let is_over = is_done(world);
                world.move_on(if is_over { 0 } else { end_ms });
                world.trace.stopped.is_none().then_some(())
            })?;
        }
        Some(())
    }

    fn carry_out(&mut self, order: Order) {
        with(|world| world.is_busy = true);
        match order {
            Order::Strike(replica, fault) => self.strike(replica, fault),
            Order::Lift(replica, fault) => self.lift(replica, fault),
            Order::Repair(repair) => with(|world| match world.repair(&repair) {
                true => self.is_damaged = false,
                false => world.order(50, Order::Repair(repair)),
            }),
        }
    }

    fn strike(&mut self, replica: u8, fault: Fault) {
        let (host, database) = (usize::from(replica), self.crashes.len() - 1);
        match fault {
            Fault::Crash { .. } | Fault::Upgrade => {
                with(|world| world.hosts[host].is_upgraded |= fault == Fault::Upgrade);
                self.crashes[host] += 1;
                self.sim.crash(address(replica));
            }
            Fault::Pause { .. } => with(|world| world.hosts[host].pauses += 1),
            Fault::Partition { .. } => {
                self.partitions[host] += 1;
                self.sim.hold(address(replica), DATABASE.ip());
            }
            Fault::Restart { sequences, .. } => {
                let fate = match sequences {
                    0 => SequenceFate::Keep,
                    1.. => SequenceFate::Jump(sequences),
                    _ => SequenceFate::Reissue,
                };
                with(|world| world.database.crash(fate));
                self.crashes[database] += 1;
                self.sim.crash(DATABASE.ip());
            }
            Fault::Corrupt { pick, ms } if !self.is_damaged => {
                return with(|world| {
                    if let Some(repair) = world.corrupt(pick as usize) {
                        self.is_damaged = true;
                        world.order(ms, Order::Repair(repair));
                    }
                });
            }
            _ => return with(|world| world.strike_once(replica, fault)),
        }
        with(|world| world.order(fault.lasts_ms().max(1), Order::Lift(replica, fault)));
    }

    fn lift(&mut self, replica: u8, fault: Fault) {
        let (host, database) = (usize::from(replica), self.crashes.len() - 1);
        let was_last = |count: &mut u32| {
            *count -= 1;
            *count == 0
        };
        match fault {
            Fault::Crash { .. } | Fault::Upgrade if was_last(&mut self.crashes[host]) => {
                self.sim.bounce(address(replica));
            }
            Fault::Restart { .. } if was_last(&mut self.crashes[database]) => {
                self.sim.bounce(DATABASE.ip());
            }
            Fault::Partition { .. } if was_last(&mut self.partitions[host]) => {
                self.sim.release(address(replica), DATABASE.ip());
            }
            Fault::Pause { .. } => with(|world| {
                if was_last(&mut world.hosts[host].pauses) {
                    world.hosts[host].parked.drain(..).for_each(Waker::wake);
                }
            }),
            _ => {}
        }
    }
}

impl World {
    fn begin(&mut self, place: usize, step: &Step) {
        let replica = step.op.is_none().then_some(step.replica);
        for (position, trap) in step.traps.iter().cloned().enumerate() {
            self.traps.push(Armed { place: (place, position), replica, trap, passed: Vec::new() });
        }
        if let Some(fault) = step.fault {
            self.note_strike(step.replica, fault, None);
            self.order(0, Order::Strike(step.replica, fault));
        }
        if step.op.is_some() {
            self.post(step.replica, Part::Step(place));
        }
    }

    /// Carries out a fault that has no end to wait for.
    fn strike_once(&mut self, replica: u8, fault: Fault) {
        match fault {
            Fault::Jump { ms } => self.jump_clock(Span::millis(ms)),
            Fault::Skew { ms } => self.hosts[usize::from(replica)].skew = Span::millis(ms),
            Fault::Reset => {
                let links = self.links.iter_mut().filter(|link| link.replica == replica);
                links.filter_map(|link| link.reset.take()).for_each(|reset| reset.abort());
            }
            _ => {}
        }
    }

    fn start_tick(&mut self) {
        (self.polls, self.is_busy) = (0, false);
        self.jump_clock(Span::ZERO);
        let position = self.database.log().len();
        self.trace.times.pop_if(|(from, _)| *from == position);
        self.trace.times.push((position, self.now_ms));
        while let Some(timer) =
            self.timers.first_entry().filter(|timer| timer.key().0 <= self.now_ms)
        {
            timer.remove().wake();
        }
    }

    fn next_order(&mut self) -> Option<Order> {
        self.orders
            .first_entry()
            .filter(|order| order.key().0 <= self.now_ms)
            .map(|due| due.remove())
    }

    /// Moves to the next millisecond in which something can happen, `end_ms` at the latest.
    fn move_on(&mut self, end_ms: u64) {
        let next = [self.timers.keys().next(), self.orders.keys().next()];
        let next_ms = next.into_iter().flatten().map(|(ms, _)| *ms).fold(end_ms, u64::min);
        self.now_ms = if self.is_busy { self.now_ms + 1 } else { next_ms.max(self.now_ms + 1) };
    }
}
