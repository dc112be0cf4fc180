//! The stream that the driver speaks Postgres's protocol on.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_postgres::{Client, Config, Connection};

use super::require_auth::AuthPolicy;
use super::socket::Stream;

/// The type byte, the length and the code of an authentication request.
const AUTH_HEADER_LENGTH: usize = 9;

/// A stream on which TLS has been negotiated or declined.
pub struct Transport {
    stream: Box<dyn Stream>,
    pub is_encrypted: bool,
    /// The hash of the server's certificate, for SCRAM's channel binding.
    certificate_hash: Option<Vec<u8>>,
    /// Set until the header of the server's first message has been checked against it.
    auth_policy: Option<AuthPolicy>,
    auth_header: Vec<u8>,
}

impl Transport {
    pub fn from_plaintext(stream: Box<dyn Stream>) -> Self {
        Self {
            stream,
            is_encrypted: false,
            certificate_hash: None,
            auth_policy: None,
            auth_header: Vec::new(),
        }
    }

    pub fn from_tls(stream: Box<dyn Stream>, certificate_hash: Option<Vec<u8>>) -> Self {
        Self { is_encrypted: true, certificate_hash, ..Self::from_plaintext(stream) }
    }

    /// Has the driver log in, provided that the server's method satisfies `auth_policy`.
    pub async fn log_in(
        self,
        mut config: Config,
        auth_policy: Option<AuthPolicy>,
    ) -> Result<(Client, Connection<Self, Self>), tokio_postgres::Error> {
        // In this mode the driver sends no request for TLS, and goes straight to the connector.
        let mode = if self.is_encrypted { SslMode::Require } else { SslMode::Disable };
        config.ssl_mode(mode).ssl_negotiation(SslNegotiation::Direct);
        config.connect_raw(Self { auth_policy, ..self }, AlreadyNegotiated).await
    }

    /// The driver has no `require_auth`, so a forbidden request fails the read that completes its
    /// header. The driver never sees the request, and sends no password.
    fn check_auth_request(&mut self, received: &[u8]) -> io::Result<()> {
        let Some(policy) = &self.auth_policy else { return Ok(()) };
        self.auth_header.extend(received.iter().take(AUTH_HEADER_LENGTH - self.auth_header.len()));
        match self.auth_header[..] {
            [b'R', _, _, _, _, a, b, c, d] => {
                let result = policy.check_request(u32::from_be_bytes([a, b, c, d]));
                result.map_err(|message| io::Error::new(io::ErrorKind::InvalidData, message))?;
            }
            [] | [b'R', ..] => return Ok(()),
            // The driver fails on any other first message.
            _ => {}
        }
        self.auth_policy = None;
        Ok(())
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        Poll::Ready(self.check_auth_request(&buffer.filled()[start..]))
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl TlsStream for Transport {
    fn channel_binding(&self) -> ChannelBinding {
        let hash = self.certificate_hash.clone();
        hash.map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

/// A TLS connector that returns the stream as it is.
struct AlreadyNegotiated;

impl TlsConnect<Transport> for AlreadyNegotiated {
    type Stream = Transport;
    type Error = Infallible;
    type Future = Ready<Result<Transport, Infallible>>;

    fn connect(self, transport: Transport) -> Self::Future {
        ready(Ok(transport))
    }
}
