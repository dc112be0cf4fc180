//! What the protocols' workers share.

use std::{any::Any, time::Duration};

use fencepost_core::{Span, check_range};

use crate::worker::Monitor;
use crate::{Client, Error, Invalid};

pub(crate) fn check_poll(poll: Duration) -> Result<(), Invalid> {
    check_range("the poll interval", poll.into(), Span::millis(1)..=Span::MAX)
}

pub(crate) fn check_timeout(timeout: Duration) -> Result<(), Invalid> {
    check_range("the handler's timeout", timeout.into(), Span::millis(1)..=Span(i64::MAX))
}

/// Repeats a pass for ever. It says whether there may be more to do, and if not, a rest follows.
pub(crate) async fn repeat<F: Future<Output = Result<bool, Error>>>(
    client: &Client,
    job: &str,
    rest: Duration,
    pass: impl Fn() -> F,
) {
    let monitor = Monitor::new("maintenance", job);
    loop {
        let has_more = pass().await.inspect_err(|error| monitor.report_error(error));
        if has_more != Ok(true) {
            client.sleep(rest).await;
        }
    }
}

/// What a caught panic said.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("(no message)")
}
