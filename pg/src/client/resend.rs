//! Resending a call for no longer than the database remembers its id.

use std::{any::TypeId, time::Duration};

use fencepost_core::{Command, Invalid, MIN_WINDOW, Span};

use super::call::{Call, Waiter};
use super::{Client, Error, LANE_CAPACITY, Told};
use crate::Backoff;
use crate::platform::{Cause, Failure};

/// The delay between the calls of a background task that must outlast an outage.
pub(crate) const RESEND_BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(100), cap: Duration::from_secs(5) };

/// Limits the resends of one command to the window in which the database recognizes a repeat.
///
/// The window counts from the first call that may have taken effect. Until there is one, the
/// command can be resent without limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ResendGuard {
    /// When the first call with an unknown outcome started.
    unknown_since: Option<Duration>,
    /// The shortest window that the database has reported.
    window: Duration,
}

impl Default for ResendGuard {
    fn default() -> Self {
        Self::with_window(Span::MAX)
    }
}

impl ResendGuard {
    /// A guard that can expire without reaching the database, because `window` is known.
    pub fn with_window(window: Span) -> Self {
        Self { unknown_since: None, window: window.duration() }
    }

    pub fn is_outcome_unknown(&self) -> bool {
        self.unknown_since.is_some()
    }

    /// Whether the command must not be sent again.
    pub fn has_expired(&self, client: &Client) -> bool {
        client.elapsed() >= self.get_expiry(client)
    }

    /// Makes one call, up to the client's deadline or this guard's expiry. `read_window` runs only
    /// once the outcome has been unknown for about [`MIN_WINDOW`].
    pub async fn send<C: Command, F: Future<Output = Result<Span, Error>>>(
        &mut self,
        client: &Client,
        command: &C,
        read_window: impl Fn() -> F,
    ) -> Result<C::Outcome, Error> {
        let deadline = client.elapsed() + client.options().deadline;
        loop {
            let error = match self.send_once(client, command, &read_window, deadline).await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            let is_timeout = matches!(error, Error::TimedOut(_) | Error::Unknown(_));
            if !is_timeout || client.elapsed() >= deadline || self.has_expired(client) {
                return Err(if self.is_outcome_unknown() { into_unknown(error) } else { error });
            }
        }
    }

    async fn send_once<C: Command, F: Future<Output = Result<Span, Error>>>(
        &mut self,
        client: &Client,
        command: &C,
        read_window: impl Fn() -> F,
        deadline: Duration,
    ) -> Result<C::Outcome, Error> {
        let started_at = client.elapsed();
        let since = self.unknown_since.unwrap_or(started_at);
        // No window ends before this.
        let mut safe_until = since + subtract_margin(client, MIN_WINDOW.duration());
        if started_at >= safe_until {
            let window = client.until(deadline.min(self.get_expiry(client)), read_window()).await;
            self.window = self.window.min(window.ok_or(Error::TimedOut(None))??.duration());
            safe_until = self.get_expiry(client);
        }
        if self.has_expired(client) {
            return Err(Error::TimedOut(None));
        }
        let result = client.call_until(deadline.min(safe_until), command.clone(), || {}).await;
        if let Err(Error::Unknown(_)) = result {
            self.unknown_since = Some(since);
        }
        result
    }

    fn get_expiry(&self, client: &Client) -> Duration {
        let usable_window = subtract_margin(client, self.window);
        self.unknown_since.map_or(Duration::MAX, |since| since + usable_window)
    }
}

/// Leaves the last attempt time to reach the database within `window`.
fn subtract_margin(client: &Client, window: Duration) -> Duration {
    window - client.options().stall.min(window / 2)
}

/// Converts the error of a call that has taken effect before, or will be sent again.
pub(crate) fn into_unknown<R>(error: Error) -> Error<R> {
    Error::Unknown(match error {
        Error::TimedOut(last_failure) | Error::Unknown(last_failure) => last_failure,
        Error::Database(failure) => Some(failure),
        other => Some(Failure::new(Cause::Rejected, other.to_string())),
    })
}

impl Client {
    /// Refuses a window that the retries of one of this client's calls could outlast.
    pub(crate) fn check_window(&self, window: Span) -> Result<(), Invalid> {
        let deadline = Span::from(self.options().deadline);
        if window >= deadline || window < MIN_WINDOW {
            // The command reports a window below the minimum.
            return Ok(());
        }
        Err(Invalid::new(
            "the window",
            window,
            format!("at least the client's deadline, {deadline}"),
        ))
    }

    /// A [`call`](Self::call) with its own `deadline`. If the future is dropped when the command
    /// may have taken effect, it runs `on_cancel`.
    pub(crate) async fn call_until<C: Command>(
        &self,
        deadline: Duration,
        command: C,
        on_cancel: impl Fn(),
    ) -> Result<C::Outcome, Error> {
        command.validate()?;
        let weight = (command.weight() / 1024 + 1).min(LANE_CAPACITY as usize) as u32;
        let lane = self.0.lanes.lock().entry(TypeId::of::<C>()).or_default().clone();
        let (call, waiter) = Call::new(self, command, deadline, None);
        let mut guard = CancelGuard { client: self, waiter: None, on_cancel };
        let waiter = guard.waiter.insert(waiter);
        let answered = async {
            let room = lane.room.clone().acquire_many_owned(weight).await;
            lane.submit(self, vec![call], room.expect("a lane is never closed"));
            waiter.answered().await;
        };
        self.until(deadline, answered).await;
        guard.finish().expect("the call is unfinished").map(Told::typed::<C>)
    }
}

/// Runs `on_cancel` if it is dropped with a call that may have taken effect.
struct CancelGuard<'a, F: Fn()> {
    client: &'a Client,
    waiter: Option<Waiter>,
    on_cancel: F,
}

impl<F: Fn()> CancelGuard<'_, F> {
    fn finish(&mut self) -> Option<Result<Told, Error>> {
        Some(self.waiter.take()?.finish(self.client))
    }
}

impl<F: Fn()> Drop for CancelGuard<'_, F> {
    fn drop(&mut self) {
        if let Some(Ok(_) | Err(Error::Unknown(_))) = self.finish() {
            (self.on_cancel)();
        }
    }
}
