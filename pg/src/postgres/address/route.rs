//! Opening a second socket to the server of an existing connection.

use std::sync::Arc;

use super::config::Config;
use super::lost_connection;
use super::socket::Endpoint;
use super::tls::{Encryption, TlsError};
use super::transport::Transport;
use crate::platform::Failure;

/// The address and the encryption with which a connection reached its server.
pub struct Route {
    pub(super) config: Arc<Config>,
    pub(super) host: String,
    pub(super) endpoint: Endpoint,
    pub(super) encryption: Encryption,
}

impl Route {
    /// Opens a stream to the same server, without logging in.
    pub async fn open_stream(&self) -> Result<Transport, Failure> {
        let socket = self.config.socket.open(&self.endpoint, || {}).await;
        let socket = socket.map_err(|error| lost_connection(&error))?;
        let transport = self.config.tls.negotiate(socket, &self.host, self.encryption).await;
        transport.map_err(|(TlsError::Untrusted(failure) | TlsError::Other(failure))| failure)
    }
}
