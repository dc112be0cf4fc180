//! The memory of the `db` commands does not grow with the data.

use std::fs;

use super::*;

impl Database {
    /// Runs a command that succeeds, and samples the size of its heap until it ends.
    async fn assert_memory_below(&self, limit_mib: u64, arguments: &str) {
        let mut child = self.build_command(arguments).stdout(Stdio::null()).spawn().unwrap();
        let mut peak_mib = 0;
        while child.try_wait().unwrap().is_none() {
            peak_mib = peak_mib.max(read_anonymous_mib(child.id()).unwrap_or(0));
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        assert!(child.wait().unwrap().success(), "{arguments}");
        assert!(peak_mib < limit_mib, "{arguments} used {peak_mib} MiB, limit {limit_mib} MiB");
    }
}

fn read_anonymous_mib(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(kib.trim_end_matches("kB").trim().parse::<u64>().ok()? / 1024)
}

#[tokio::test]
async fn verify_pages_large_payloads() {
    const PAYLOAD_COUNT: u32 = 64;
    let database = Database::new().await;
    let client = database.client().await;
    let payload = Payload::new(vec![b'x'; Payload::MAX_BYTES]);
    let queue = client.queue("mail");
    queue.configure(Settings { max_attempts: 1, ..Settings::default() }).await.unwrap();
    let journal = client.journal("usage");
    let consumer = journal.register("billing").await.unwrap();
    for key in (0..PAYLOAD_COUNT).map(|number| number.to_string()) {
        client.log().publish([payload.clone()]).await.unwrap();
        queue.enqueue(Message::new(&*key, payload.clone())).await.unwrap();
        let message = queue.claim("test", 1, LEASE).await.unwrap().messages.remove(0);
        queue.retry(&message, "failed", Duration::ZERO).await.unwrap();
        journal.append(Event::new(&*key, &*key, payload.clone())).await.unwrap();
        let event = consumer.claim(1, LEASE).await.unwrap().deliveries.remove(0);
        consumer.quarantine(&event, Reason::Rejected, "failed").await.unwrap();
    }
    for arguments in [
        "verify --protocol log",
        "verify --protocol journal",
        "verify --protocol queue",
        "dead list mail --json",
        "quarantine list usage billing --json",
        "dead redrive mail --all",
        "quarantine purge usage billing --all --yes",
    ] {
        database.assert_memory_below(PAYLOAD_COUNT.into(), arguments).await;
    }
}

#[tokio::test]
async fn verify_and_status_page_many_small_rows() {
    let database = Database::new().await;
    database.fill_tables(50_000).await;
    for protocol in ["log", "journal", "budget", "quota", "access"] {
        database.assert_memory_below(20, &format!("verify --protocol {protocol}")).await;
    }
    database.execute("INSERT INTO log_subscribers SELECT name, n FROM numbers").await;
    database.assert_memory_below(20, "status --json").await;
}
