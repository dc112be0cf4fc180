//! A replica's host: a real client, and the parts of the workload that are posted to it.

use std::future::poll_fn;
use std::task::Poll;
use std::{mem, sync::Arc, time::Duration};

use fencepost_core::{Span, Timestamp};
use fencepost_models::common::ALL_8;
use fencepost_models::{Probe, Violation};
use fencepost_pg::{Client, Options};
use futures_util::future::{BoxFuture, abortable};

use super::platform::Simulated;
use super::task::{self, Owner, Timer};
use super::world::{Order, with};
use crate::scenario::Fault;
use crate::trace::CallRecord;
use crate::{Environment, Part, Replica, Trouble, Work};

pub async fn live(index: u8) {
    let host = usize::from(index);
    let version = with(|world| {
        if world.is_prepared && !world.hosts[host].inbox.contains(&Part::Boot) {
            world.hosts[host].inbox.insert(0, Part::Boot);
        }
        1 + u32::from(world.hosts[host].is_upgraded)
    });
    let environment = Arc::new(Surroundings(index));
    let replica = Replica { client: client(index), index, version, environment };
    poll_fn(|context| {
        let inbox = with(|world| {
            world.hosts[host].waker = Some(context.waker().clone());
            mem::take(&mut world.hosts[host].inbox)
        });
        inbox.into_iter().for_each(|part| start(part, replica.clone()));
        Poll::Pending
    })
    .await
}

fn client(replica: u8) -> Client {
    let cluster = with(|world| world.cluster);
    let platform = Simulated::new(replica);
    let deadline = Duration::from_millis(cluster.deadline_ms.into());
    let options = Options {
        connections: cluster.connections,
        deadline,
        stall: deadline / 3,
        lock_wait: Duration::from_millis(cluster.lock_wait_ms.into()),
        observer: Some(Arc::new(platform.clone())),
    };
    Client::new(platform, options).expect("the scenario was checked")
}

fn start(part: Part, replica: Replica) {
    let (index, program) = (replica.index, with(|world| world.program.clone()));
    let Part::Step(step) = part else {
        let work = async move {
            let mut result = program(part, replica.clone()).await;
            while let (Part::Heal, Err(Trouble::Call(error))) = (part, &result) {
                with(|world| world.last_trouble = Some(error.clone()));
                Timer::after(1_000).await;
                result = program(part, replica.clone()).await;
            }
            finish(part, result);
        };
        return task::spawn(Owner::Replica(index, None), Box::pin(work));
    };

    /// Ends the operation, however its task ends.
    struct Running(usize);
    impl Drop for Running {
        fn drop(&mut self) {
            with(|world| world.operations.remove(&self.0));
        }
    }
    let (operation, cancel) = abortable(program(part, replica));
    with(|world| world.operations.insert(step, cancel));
    let running = Running(step);
    let work = async move {
        finish(part, operation.await.unwrap_or(Ok(())));
        drop(running);
    };
    task::spawn(Owner::Replica(index, Some(step)), Box::pin(work));
}

fn finish(part: Part, result: Work) {
    with(|world| match (part, result) {
        (_, Err(Trouble::Violation(violation))) => world.stop(violation),
        (Part::Prepare, Err(Trouble::Call(error))) => {
            world.stop(ALL_8.broken(format!("a call failed before any fault: {error}")));
        }
        (Part::Prepare, Ok(())) => world.is_prepared = true,
        (Part::Heal, _) => world.is_healed = true,
        (Part::Boot | Part::Step(_), _) => {}
    });
}

struct Surroundings(u8);

impl Surroundings {
    fn strike(&self, fault: Fault) {
        with(|world| world.note_strike(self.0, fault, None));
    }
}

impl Environment for Surroundings {
    fn clock(&self) -> Timestamp {
        with(|world| world.clock())
    }

    fn jump_clock(&self, by: Span) -> BoxFuture<'_, ()> {
        self.strike(Fault::Jump { ms: by.0 / 1_000 });
        with(|world| world.jump_clock(by));
        Box::pin(async {})
    }

    fn restart_database(&self) -> BoxFuture<'_, ()> {
        let fault = Fault::Restart { ms: 1, sequences: 32 };
        self.strike(fault);
        with(|world| world.order(0, Order::Strike(self.0, fault)));
        Box::pin(Timer::after(4))
    }

    fn new_client(&self) -> BoxFuture<'_, Client> {
        Box::pin(async { client(self.0) })
    }

    fn wall_clock(&self) -> Timestamp {
        with(|world| world.clock() + world.hosts[usize::from(self.0)].skew)
    }

    fn hit(&self, probe: Probe) {
        with(|world| *world.trace.probes.entry(probe).or_default() += 1);
    }

    fn calls(&self) -> Option<Vec<CallRecord>> {
        Some(with(|world| world.trace.calls.clone()))
    }

    fn fail(&self, violation: Violation) {
        with(|world| world.stop(violation));
    }
}
