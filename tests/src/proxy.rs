//! A TCP proxy that makes the link to Postgres slow.

use std::{io, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_postgres::config::{Config, Host};

const CHUNK_BYTES: usize = 16 << 10;

/// Forwards connections to Postgres at a limited rate. All connections share the bandwidth of each
/// direction, as on a real link. Dropping it closes them.
pub struct ThrottlingProxy {
    /// The connection string that goes through the proxy.
    pub url: String,
    upload: Arc<RateLimiter>,
    download: Arc<RateLimiter>,
    accept_task: JoinHandle<()>,
}

impl ThrottlingProxy {
    /// Starts a proxy to the server at `url` that carries `bytes_per_second` in each direction.
    ///
    /// # Panics
    ///
    /// If `url` does not name a TCP host and a user, or no local port is free.
    pub async fn start(url: &str, bytes_per_second: u32) -> Self {
        let config: Config = url.parse().unwrap();
        let Host::Tcp(host) = &config.get_hosts()[0] else { panic!("the server must be on TCP") };
        let server_address = (host.clone(), config.get_ports().first().copied().unwrap_or(5432));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format_connection_string(&config, listener.local_addr().unwrap().port());
        let upload = RateLimiter::new(bytes_per_second);
        let download = RateLimiter::new(bytes_per_second);
        let limiters = [upload.clone(), download.clone()];
        let accept_task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(proxy_connection(
                    client,
                    server_address.clone(),
                    limiters.clone(),
                ));
            }
        });
        Self { url, upload, download, accept_task }
    }

    /// Changes the rate of both directions, for open connections too.
    pub fn set_rate(&self, bytes_per_second: u32) {
        for limiter in [&self.upload, &self.download] {
            limiter.0.lock().bytes_per_second = bytes_per_second;
        }
    }
}

impl Drop for ThrottlingProxy {
    fn drop(&mut self) {
        self.accept_task.abort();
    }
}

struct RateLimiter(Mutex<LinkState>);

struct LinkState {
    bytes_per_second: u32,
    busy_until: Instant,
}

impl RateLimiter {
    fn new(bytes_per_second: u32) -> Arc<Self> {
        Arc::new(Self(Mutex::new(LinkState { bytes_per_second, busy_until: Instant::now() })))
    }

    /// Queues `byte_count` bytes on the link, and returns when their transfer ends.
    fn schedule_transfer(&self, byte_count: usize) -> Instant {
        let mut link = self.0.lock();
        let duration =
            Duration::from_secs_f64(byte_count as f64 / f64::from(link.bytes_per_second));
        // Timers fire late. Without this allowance each chunk would add that delay to the transfer.
        let earliest_start = Instant::now() - Duration::from_millis(5);
        link.busy_until = link.busy_until.max(earliest_start) + duration;
        link.busy_until
    }
}

async fn proxy_connection(
    mut client: TcpStream,
    server_address: (String, u16),
    [upload, download]: [Arc<RateLimiter>; 2],
) -> io::Result<()> {
    let mut server = TcpStream::connect(server_address).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (client_reader, client_writer) = client.split();
    let (server_reader, server_writer) = server.split();
    let uploading = copy_throttled(client_reader, server_writer, &upload);
    let downloading = copy_throttled(server_reader, client_writer, &download);
    tokio::try_join!(uploading, downloading).map(drop)
}

async fn copy_throttled(
    mut reader: ReadHalf<'_>,
    mut writer: WriteHalf<'_>,
    limiter: &RateLimiter,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let byte_count = reader.read(&mut buffer).await?;
        if byte_count == 0 {
            return writer.shutdown().await;
        }
        sleep_until(limiter.schedule_transfer(byte_count)).await;
        writer.write_all(&buffer[..byte_count]).await?;
    }
}

fn format_connection_string(config: &Config, port: u16) -> String {
    let options = [
        ("user", config.get_user()),
        ("password", config.get_password().map(|password| str::from_utf8(password).unwrap())),
        ("dbname", config.get_dbname()),
        ("application_name", config.get_application_name()),
    ];
    let options = options.into_iter().filter_map(|(name, value)| {
        Some(format!(" {name}='{}'", value?.replace('\\', r"\\").replace('\'', r"\'")))
    });
    format!("host=127.0.0.1 port={port}{}", options.collect::<String>())
}
