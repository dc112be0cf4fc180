//! The database's host: a task for each connection, which runs flights and springs traps.

use std::future::{self, poll_fn};
use std::io;
use std::task::Poll;

use fencepost_core::storage::{Action, Answer, Mode, Patience, Statement};
use fencepost_pg::platform::Failure;
use futures_util::future::abortable;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use turmoil::net::{TcpListener, TcpStream};

use super::platform::DATABASE;
use super::task::{self, Owner, Timer};
use super::world::{Order, Request, World, with};
use crate::database::{Progress, Session};
use crate::scenario::Fault;
use crate::trace::Sprung;

pub async fn serve() {
    let listener = TcpListener::bind(("0.0.0.0", DATABASE.port())).await.expect("the port is free");
    while let Ok((mut stream, _)) = listener.accept().await {
        let converse = async move {
            let Ok(link) = stream.read_u32().await else { return };
            let backend = Backend::open(link as usize, stream);
            let (conversation, reset) = abortable(backend.converse());
            with(|world| world.links[link as usize].reset = Some(reset));
            _ = conversation.await;
        };
        task::spawn(Owner::Database, Box::pin(converse));
    }
}

/// The server's end of a connection. Dropping it ends the session.
struct Backend {
    link: usize,
    session: Session,
    /// Gone once the replica has been cut off.
    stream: Option<TcpStream>,
    is_silent: bool,
}

impl Drop for Backend {
    fn drop(&mut self) {
        with(|world| {
            world.links[self.link].listener = None;
            world.database.close(self.session);
            world.relay();
        });
    }
}

impl Backend {
    fn open(link: usize, stream: TcpStream) -> Self {
        let session = with(|world| {
            let session = world.database.open();
            world.links[link].session = Some(session);
            world.trace.sessions.insert(session, world.links[link].replica);
            session
        });
        Self { link, session, stream: Some(stream), is_silent: false }
    }

    async fn converse(mut self) -> io::Result<()> {
        while let Some(request) = with(|world| world.links[self.link].request.take()) {
            let reply = self.run(request).await?;
            with(|world| {
                world.trace.round_trips += 1;
                world.links[self.link].reply = Some(reply);
            });
            let idle = self.patience().map(|patience| patience.idle);
            let stream = self.stream.as_mut().ok_or(io::ErrorKind::ConnectionReset)?;
            if !self.is_silent {
                stream.write_u8(0).await?;
            }
            tokio::select! {
                biased;
                signal = stream.read_u32() => signal?,
                () = time_out(idle) => return Ok(()),
            };
        }
        self.listen().await
    }

    async fn listen(mut self) -> io::Result<()> {
        let (listener, mut notified) = mpsc::unbounded_channel();
        with(|world| world.links[self.link].listener = Some(listener));
        let stream = self.stream.as_mut().ok_or(io::ErrorKind::ConnectionReset)?;
        loop {
            stream.write_u8(0).await?;
            tokio::select! {
                biased;
                _ = stream.read_u8() => return Ok(()),
                _ = notified.recv() => {}
            }
        }
    }

    fn patience(&self) -> Option<Patience> {
        match with(|world| world.database.transaction(self.session))?.1 {
            Mode::Write(patience) | Mode::Snapshot(patience) => Some(patience),
            Mode::Handler(timeout) => Some(Patience { lock: timeout, idle: timeout }),
            Mode::Caller => None,
        }
    }

    async fn run(&mut self, request: Request) -> io::Result<Result<Vec<Answer>, Failure>> {
        let Request { flight, attempt, steps } = request;
        let mut reply = Ok(Vec::with_capacity(flight.len()));
        for statement in flight {
            let (site, is_commit) = (statement.site, statement.action == Action::Commit);
            let (traps, delay_ms, rows) = with(|world| {
                let replica = world.links[self.link].replica;
                let (delay_ms, rows) = world.jitter(steps.first().copied());
                (world.spring(replica, &steps, site), delay_ms, rows)
            });
            if delay_ms > 0 {
                Timer::after(delay_ms).await;
            }
            for trap in traps.iter().filter(|(_, sprung)| !sprung.after) {
                self.strike(*trap, &steps).await?;
            }

            let result = self.execute(statement, attempt, rows, steps.first().copied()).await;
            if let Ok(answers) = &mut reply {
                match result {
                    Ok(answer) => answers.push(answer),
                    Err(failure) => reply = Err(failure),
                }
            }
            if let (true, Some(attempt), Ok(answers)) = (is_commit, attempt, &reply) {
                with(|world| {
                    let (machine, unseen) = &mut world.machines[attempt];
                    *unseen = machine.is_some().then(|| answers.clone());
                });
            }

            for trap in traps.iter().filter(|(_, sprung)| sprung.after) {
                self.strike(*trap, &steps).await?;
            }
        }
        Ok(reply)
    }

    /// Runs a statement, letting others in after its first `rows` rows.
    async fn execute(
        &self,
        statement: Statement,
        attempt: Option<usize>,
        rows: usize,
        step: Option<usize>,
    ) -> Result<Answer, Failure> {
        let session = self.session;
        let mut progress = with(|world| {
            if let (Some(attempt), Some((xid, _))) = (attempt, world.database.transaction(session))
            {
                world.trace.attempts[attempt].xid = Some(xid);
            }
            world.database.start(session, statement);
            world.advance(session, rows)
        });
        loop {
            progress = match progress {
                Progress::Done(result) => return result,
                Progress::Paused => {
                    // Now and then it is for long enough that whole transactions get in.
                    Timer::after(with(|world| world.dice(step).pick(&[1, 1, 1, 80]))).await;
                    with(|world| world.advance(session, usize::MAX))
                }
                Progress::Blocked => self.wait_for_lock().await,
            };
        }
    }

    async fn wait_for_lock(&self) -> Progress {
        let unblocked = poll_fn(|context| {
            with(|world| match world.advance(self.session, usize::MAX) {
                Progress::Blocked => {
                    world.links[self.link].waker = Some(context.waker().clone());
                    Poll::Pending
                }
                progress => Poll::Ready(progress),
            })
        });
        tokio::select! {
            biased;
            progress = unblocked => progress,
            () = time_out(self.patience().map(|patience| patience.lock)) => with(|world| {
                world.database.time_out(self.session);
                world.advance(self.session, usize::MAX)
            }),
        }
    }

    async fn strike(
        &mut self,
        (fault, sprung): (Fault, Sprung),
        steps: &[usize],
    ) -> io::Result<()> {
        let replica = with(|world| {
            let replica = world.links[self.link].replica;
            world.note_strike(replica, fault, Some(sprung));
            replica
        });
        match fault {
            Fault::Delay { ms } => delay(ms).await,
            Fault::Cut { ms } => {
                self.stream = None;
                delay(ms).await;
            }
            Fault::Silence => self.is_silent = true,
            Fault::Reset => return Err(io::ErrorKind::ConnectionReset.into()),
            Fault::Cancel => {
                let own = steps.iter().find(|&&step| step == sprung.place.0).or(steps.first());
                let operation = with(|world| world.operations.get(own?).cloned());
                operation.inspect(|operation| operation.abort());
                delay(1).await;
            }
            _ => {
                with(|world| world.order(0, Order::Strike(replica, fault)));
                delay(1).await;
            }
        }
        Ok(())
    }
}

async fn time_out(after: Option<fencepost_core::Span>) {
    match after {
        Some(span) => Timer::after(span.duration().as_millis() as u64).await,
        None => future::pending().await,
    }
}

/// Holds a flight up. The healed phase does not begin meanwhile.
async fn delay(ms: u32) {
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            with(|world| world.delayed -= 1);
        }
    }
    with(|world| world.delayed += 1);
    let _counted = Counted;
    Timer::after(ms.into()).await;
}

impl World {
    fn advance(&mut self, session: Session, rows: usize) -> Progress {
        let progress = self.database.advance(session, rows);
        self.relay();
        progress
    }

    /// How long to hold the next statement up, and after how many rows to interrupt it.
    fn jitter(&mut self, step: Option<usize>) -> (u64, usize) {
        let percent = self.cluster.jitter;
        if percent == 0 || self.trace.healed_at.is_some() {
            return (0, usize::MAX);
        }
        let dice = self.dice(step);
        let delay_ms = if dice.chance(percent) { 1 + dice.skewed(4) } else { 0 };
        (delay_ms.into(), if dice.chance(percent) { dice.skewed(3) as usize } else { usize::MAX })
    }

    /// Disarms and gives the traps that a statement springs.
    fn spring(&mut self, replica: u8, steps: &[usize], site: &'static str) -> Vec<(Fault, Sprung)> {
        let mut sprung = Vec::new();
        self.traps.retain_mut(|armed| {
            let is_meant =
                armed.replica.map_or_else(|| steps.contains(&armed.place.0), |r| r == replica);
            if !is_meant || armed.trap.site.as_ref().is_some_and(|wanted| wanted != site) {
                return true;
            }
            if armed.passed.len() < armed.trap.skip as usize {
                armed.passed.push(site);
                return true;
            }
            let skipped = armed.passed.iter().filter(|passed| **passed == site).count() as u32;
            let (place, after) = (armed.place, armed.trap.after);
            sprung.push((armed.trap.fault, Sprung { place, site, skipped, after }));
            false
        });
        sprung
    }
}
