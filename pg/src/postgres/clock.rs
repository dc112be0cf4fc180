//! A monotonic clock that keeps counting while the machine is suspended.
//!
//! The database's clock does not stop with this machine, so a lease that is timed on
//! [`std::time::Instant`] would seem valid after a suspend that outlasted it.

use std::time::Duration;

/// tokio's timers stop during a suspend, so a sleep reads the clock at least this often.
const MAX_TIMER: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Clock {
    origin: Duration,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: read_system_clock() }
    }

    /// The time since the clock was started.
    pub fn elapsed(self) -> Duration {
        read_system_clock().saturating_sub(self.origin)
    }

    /// Waits until [`elapsed`](Self::elapsed) reaches `deadline`.
    pub async fn sleep_until(self, deadline: Duration) {
        sleep_on_clock(|| self.elapsed(), deadline).await;
    }
}

async fn sleep_on_clock(read_clock: impl Fn() -> Duration, deadline: Duration) {
    // Even a past deadline goes through a timer, so that a loop of sleeps yields to other tasks.
    loop {
        tokio::time::sleep(deadline.saturating_sub(read_clock()).min(MAX_TIMER)).await;
        if read_clock() >= deadline {
            return;
        }
    }
}

#[cfg(unix)]
fn read_system_clock() -> Duration {
    use rustix::time::{ClockId, clock_gettime};

    #[cfg(any(target_os = "linux", target_os = "android", target_os = "openbsd"))]
    const CLOCK: ClockId = ClockId::Boottime;
    // On macOS this clock counts suspends, unlike the one behind `Instant`.
    #[cfg(not(any(target_os = "linux", target_os = "android", target_os = "openbsd")))]
    const CLOCK: ClockId = ClockId::Monotonic;
    clock_gettime(CLOCK).try_into().expect("a monotonic clock is not negative")
}

/// On Windows, `Instant` counts suspends.
#[cfg(not(unix))]
fn read_system_clock() -> Duration {
    use std::{sync::LazyLock, time::Instant};

    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 60 * 60);

    #[tokio::test]
    async fn sleep_ends_when_a_suspend_passes_its_deadline() {
        let now = Cell::new(Duration::ZERO);
        let mut sleep = Box::pin(sleep_on_clock(|| now.get(), DAY));
        assert!(tokio::time::timeout(MAX_TIMER * 2, &mut sleep).await.is_err());
        now.set(DAY);
        tokio::time::timeout(Duration::from_secs(60), sleep).await.unwrap();
    }

    /// Runs itself again in a time namespace in which the machine was suspended for one more day.
    #[cfg(target_os = "linux")]
    #[test]
    fn system_clock_counts_suspends() {
        const VARIABLE: &str = "FENCEPOST_TEST_MIN_CLOCK_SECONDS";
        if let Ok(seconds) = std::env::var(VARIABLE) {
            assert!(read_system_clock().as_secs() >= seconds.parse().unwrap());
            return;
        }
        let output = std::process::Command::new("unshare")
            .args(["--map-root-user", "--fork", "--time", "--boottime", &DAY.as_secs().to_string()])
            .arg(std::env::current_exe().unwrap())
            .arg("system_clock_counts_suspends")
            .env(VARIABLE, (read_system_clock() + DAY).as_secs().to_string())
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
    }
}
