//! TCP and Unix sockets.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::io::{InspectReader, InspectWriter};

use super::options::Options;

/// Without keepalives, a listener whose server vanished waits for hours.
const DEFAULT_KEEPALIVE_IDLE_SECONDS: i32 = 30;

/// A byte stream to a server, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// One address of a server.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.ip().fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

pub struct SocketOptions {
    keepalive: Option<TcpKeepalive>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    user_timeout: Option<Duration>,
}

impl SocketOptions {
    pub fn new(options: &Options) -> Result<Self, String> {
        let mut keepalive = TcpKeepalive::new();
        if let Some(seconds) =
            options.get_positive("keepalives_idle", DEFAULT_KEEPALIVE_IDLE_SECONDS)?
        {
            keepalive = keepalive.with_time(Duration::from_secs(seconds.into()));
        }
        #[cfg(not(any(target_os = "openbsd", target_os = "solaris")))]
        {
            if let Some(seconds) = options.get_positive("keepalives_interval", 0)? {
                keepalive = keepalive.with_interval(Duration::from_secs(seconds.into()));
            }
            if let Some(count) = options.get_positive("keepalives_count", 0)? {
                keepalive = keepalive.with_retries(count);
            }
        }
        let user_timeout = options.get_positive("tcp_user_timeout", 0)?;
        Ok(Self {
            keepalive: options.get_positive("keepalives", 1)?.map(|_| keepalive),
            user_timeout: user_timeout.map(|millis| Duration::from_millis(millis.into())),
        })
    }

    /// Opens a socket that calls `on_transfer` whenever it has sent or received bytes.
    pub async fn open(
        &self,
        endpoint: &Endpoint,
        on_transfer: impl Fn() + Clone + Send + Unpin + 'static,
    ) -> io::Result<Box<dyn Stream>> {
        let socket: Box<dyn Stream> = match endpoint {
            Endpoint::Tcp(address) => Box::new(self.open_tcp(*address).await?),
            #[cfg(unix)]
            Endpoint::Unix(path) => Box::new(tokio::net::UnixStream::connect(path).await?),
            #[cfg(not(unix))]
            Endpoint::Unix(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        let inspect = move |_: &[u8]| on_transfer();
        Ok(Box::new(InspectReader::new(InspectWriter::new(socket, inspect.clone()), inspect)))
    }

    async fn open_tcp(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let socket = SockRef::from(&stream);
        if let Some(keepalive) = &self.keepalive {
            socket.set_tcp_keepalive(keepalive)?;
        }
        #[cfg(target_os = "linux")]
        {
            if self.user_timeout.is_some() {
                socket.set_tcp_user_timeout(self.user_timeout)?;
            }
            // The kernel would accept megabytes at once, and a slow link would then look idle
            // while it sends them. Some sandboxes lack the option, and work without it.
            _ = socket.set_tcp_notsent_lowat(128 * 1024);
        }
        Ok(stream)
    }
}
