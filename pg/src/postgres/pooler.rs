//! Finding out whether prepared statements are safe on a connection.
//!
//! A pooler in transaction mode passes one server session among many clients. Unless it tracks
//! prepared statements, a name may come to mean nothing, or another replica's SQL.

use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::failure;
use crate::platform::Failure;

/// Whether the client talks to a server process of its own.
pub async fn is_direct(client: &Client) -> Result<bool, Failure> {
    let backend = client.query_typed_one("SELECT pg_backend_pid()", &[]).await;
    let backend: i32 = backend.map_err(|error| failure::lost(&error))?.get(0);
    Ok(announced_process(client).await == Some(backend))
}

/// Whether the pooler is a PgBouncer that tracks prepared statements, which shows in its renaming them.
pub async fn tracks_statements(client: &Client) -> Result<bool, Failure> {
    let probe = "SELECT EXISTS (SELECT FROM pg_prepared_statements WHERE name LIKE 'PGBOUNCER%')";
    // The transaction keeps the probe on one server session until its statement is closed.
    client.batch_execute("BEGIN").await.map_err(|error| failure::lost(&error))?;
    let is_tracked = client.query_one_scalar(probe, &[]).await.unwrap_or(false);
    client.batch_execute("ROLLBACK").await.map_err(|error| failure::lost(&error))?;
    Ok(is_tracked)
}

/// The process id that was announced at login, which a pooler makes up. The driver reveals it only
/// in a cancel request.
async fn announced_process(client: &Client) -> Option<i32> {
    let request = capture_cancel_request(client).await?;
    let (process, _secret) = request.last_chunk::<8>()?.split_first_chunk()?;
    Some(i32::from_be_bytes(*process))
}

/// The bytes of the client's cancel request, which is written to memory.
pub async fn capture_cancel_request(client: &Client) -> Option<Vec<u8>> {
    let mut written = Vec::new();
    client.cancel_token().cancel_query_raw(Tape(&mut written), SkipTls).await.ok()?;
    Some(written.last_chunk::<16>()?.to_vec())
}

/// A stream that agrees to TLS and records what is written.
struct Tape<'a>(&'a mut Vec<u8>);

impl AsyncRead for Tape<'_> {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, to: &mut ReadBuf) -> Poll<io::Result<()>> {
        to.put_slice(b"S");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tape<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(io::Write::write(self.0, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Tape<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

struct SkipTls;

impl<'a> TlsConnect<Tape<'a>> for SkipTls {
    type Stream = Tape<'a>;
    type Error = io::Error;
    type Future = Ready<io::Result<Tape<'a>>>;

    fn connect(self, tape: Tape<'a>) -> Self::Future {
        ready(Ok(tape))
    }
}
