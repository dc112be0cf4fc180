//! Tasks that can be paused, and timers on the world's clock.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::Once;
use std::task::{Context, Poll};

use super::world::{self, with};
use super::{SIM_1, SIM_2};

/// More polls than this in one millisecond are a task that spins.
const MAX_POLLS: u32 = 500_000;

/// Where a task runs.
#[derive(Clone, Copy)]
pub enum Owner {
    Database,
    Replica(u8, Option<usize>),
}

/// Starts a task on the current host. `spawn_local` keeps the order in which a crash drops tasks
/// the same from run to run, which `tokio::spawn` does not.
pub fn spawn(owner: Owner, task: Pin<Box<dyn Future<Output = ()>>>) {
    tokio::task::spawn_local(watched(owner, task));
}

/// Runs a task, except while its replica is paused, and reports its panic.
pub fn watched(
    owner: Owner,
    mut task: Pin<Box<dyn Future<Output = ()>>>,
) -> impl Future<Output = ()> {
    std::future::poll_fn(move |context| {
        if !with(|world| world.enter(owner, context)) {
            return Poll::Pending;
        }
        panic::catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(context))).unwrap_or_else(
            |panic| {
                note_panic(&*panic);
                Poll::Ready(())
            },
        )
    })
}

impl world::World {
    fn enter(&mut self, owner: Owner, context: &Context) -> bool {
        self.polls += 1;
        if self.polls > MAX_POLLS {
            self.stop(SIM_2.broken("a task keeps waking itself"));
            return false;
        }
        let Owner::Replica(replica, step) = owner else {
            self.is_busy = true;
            return true;
        };
        self.step = step;
        let host = &mut self.hosts[usize::from(replica)];
        if host.pauses > 0 {
            host.parked.push(context.waker().clone());
        }
        host.pauses == 0
    }
}

thread_local! {
    static PANICKED_AT: Cell<Option<String>> = const { Cell::new(None) };
}

/// Keeps the panics of simulated code off the terminal: they are reported as failures.
pub fn quieten_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| match world::is_running() {
            true => PANICKED_AT.set(info.location().map(|location| format!(" at {location}"))),
            false => usual(info),
        }));
    });
}

pub fn note_panic(panic: &(dyn Any + Send)) {
    let (place, message) = (PANICKED_AT.take(), fencepost_pg::panic_message(panic));
    let problem = format!("a panic{}: {message}", place.unwrap_or_default());
    with(|world| world.stop(SIM_1.broken(problem)));
}

/// Waits until a time on the world's clock.
pub struct Timer {
    deadline_ms: u64,
    serial: Option<u64>,
}

impl Timer {
    pub fn until(deadline_ms: u64) -> Self {
        Self { deadline_ms, serial: None }
    }

    pub fn after(ms: u64) -> Self {
        Self::until(with(|world| world.now_ms) + ms)
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        with(|world| {
            if world.now_ms >= self.deadline_ms {
                // A loop over timers that are already due would never give the thread back.
                world.polls += 1;
                return if world.polls > MAX_POLLS {
                    world.stop(SIM_2.broken("a task loops on timers that are already due"));
                    Poll::Pending
                } else {
                    Poll::Ready(())
                };
            }
            let serial = *self.serial.get_or_insert_with(|| world.next_serial());
            world.timers.insert((self.deadline_ms, serial), context.waker().clone());
            Poll::Pending
        })
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(serial) = self.serial {
            drop(with(|world| world.timers.remove(&(self.deadline_ms, serial))));
        }
    }
}
