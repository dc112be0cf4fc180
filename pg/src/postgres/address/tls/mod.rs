//! TLS on rustls, with each option meaning what it means in libpq.

mod files;
mod revocation;
mod trust;
mod verifier;
mod x509;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use bytes::BytesMut;
use parking_lot::Mutex;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, SignatureScheme, SupportedProtocolVersion,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsConnector;

use super::environment::Environment;
use super::options::Options;
use super::socket::Stream;
use super::transport::Transport;
use super::{lost_connection, run_blocking};
use crate::platform::{Cause, Failure};
use files::{Files, Material};
use verifier::Verifier;
use x509::Certificate;

const ALPN_PROTOCOL: &[u8] = b"postgresql";

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    Arc::new(rustls::crypto::ring::default_provider())
});

/// The values of `sslmode`, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Whether one connection attempt uses TLS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encryption {
    Off,
    IfOffered,
    Required,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CertificateMode {
    Disable,
    Allow,
    Require,
}

pub enum TlsError {
    /// The server's certificate fails a check that libpq makes too.
    Untrusted(Failure),
    /// Anything else, including what rustls cannot do and OpenSSL can.
    Other(Failure),
}

impl From<Failure> for TlsError {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}

/// How connections are encrypted.
pub struct Tls {
    pub mode: SslMode,
    certificate_mode: CertificateMode,
    /// Whether the handshake starts without asking the server first.
    is_direct: bool,
    sends_server_name: bool,
    versions: Vec<&'static SupportedProtocolVersion>,
    files: Arc<Files>,
    /// What the files held when they were last usable.
    last_material: Mutex<Option<Material>>,
}

impl Tls {
    pub fn new(options: &Options, environment: &Environment) -> Result<Self, String> {
        let mode = parse_mode(options)?;
        let certificate_modes = [
            ("disable", CertificateMode::Disable),
            ("allow", CertificateMode::Allow),
            ("require", CertificateMode::Require),
        ];
        let certificate_mode = options.get_choice("sslcertmode", &certificate_modes)?;
        let certificate_mode = certificate_mode.unwrap_or(CertificateMode::Allow);
        let negotiations = [("postgres", false), ("direct", true)];
        let is_direct = options.get_choice("sslnegotiation", &negotiations)?.unwrap_or(false);
        if is_direct && mode < SslMode::Require {
            let setting = options.describe("sslnegotiation");
            return Err(format!("{setting} needs sslmode=require, verify-ca or verify-full"));
        }
        let files = Files::new(options, environment, mode, certificate_mode);
        Ok(Self {
            mode,
            certificate_mode,
            is_direct,
            sends_server_name: options.get_positive("sslsni", 1)?.is_some(),
            versions: parse_versions(options)?,
            files: Arc::new(files),
            last_material: Mutex::default(),
        })
    }

    /// Reads the files for the first time. Unless the mode requires TLS, an unusable file is an
    /// error only once a server offers TLS.
    pub fn preload_files(&self) -> Result<(), String> {
        if self.mode == SslMode::Disable {
            return Ok(());
        }
        match self.files.load() {
            Ok(material) => *self.last_material.lock() = Some(material),
            Err(problem) if self.mode >= SslMode::Require => return Err(problem),
            Err(_) => {}
        }
        Ok(())
    }

    /// Starts TLS on a new socket, if `encryption` and the server agree on it.
    pub async fn negotiate(
        &self,
        mut socket: Box<dyn Stream>,
        host: &str,
        encryption: Encryption,
    ) -> Result<Transport, TlsError> {
        if encryption != Encryption::Off && (self.is_direct || request_tls(&mut socket).await?) {
            self.run_handshake(socket, host).await
        } else if encryption == Encryption::Required {
            Err(reject("the server does not support TLS").into())
        } else if self.certificate_mode == CertificateMode::Require {
            Err(reject("sslcertmode=require needs TLS, but the connection has none").into())
        } else {
            Ok(Transport::from_plaintext(socket))
        }
    }

    async fn run_handshake(
        &self,
        socket: Box<dyn Stream>,
        host: &str,
    ) -> Result<Transport, TlsError> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| reject(format!("the host {host:?} is not a valid TLS server name")))?;
        let Material { trust, identity } = self.reload_files().await?;
        let verifier = Verifier { trust, checks_name: self.mode == SslMode::VerifyFull };
        let resolver = Arc::new(ClientCertificate { identity, is_sent: AtomicBool::new(false) });
        let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&self.versions)
            .expect("ring supports TLS 1.2 and 1.3")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(resolver.clone());
        config.alpn_protocols = vec![ALPN_PROTOCOL.into()];
        config.enable_sni = self.sends_server_name;

        let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await;
        let stream = stream.map_err(|error| classify_handshake_error(&error))?;
        let (_, session) = stream.get_ref();
        if self.is_direct && session.alpn_protocol() != Some(ALPN_PROTOCOL) {
            return Err(reject("sslnegotiation=direct: the server did not confirm ALPN").into());
        }
        if self.certificate_mode == CertificateMode::Require && !resolver.is_sent.load(Relaxed) {
            let problem = "sslcertmode=require, but the server asked for no client certificate, \
                           or there is none to send";
            return Err(reject(problem).into());
        }
        let certificate = session.peer_certificates().and_then(<[_]>::first);
        let hash =
            certificate.and_then(|der| Certificate::parse(der).ok()?.hash_for_channel_binding());
        Ok(Transport::from_tls(Box::new(stream), hash))
    }

    /// Reads the files again, so that a running client follows their rotation. A certificate and
    /// its key are not replaced atomically, so unusable files leave their last contents in force.
    async fn reload_files(&self) -> Result<Material, Failure> {
        let files = self.files.clone();
        let loaded = run_blocking(move || files.load()).await?;
        let mut last_material = self.last_material.lock();
        match (loaded, &*last_material) {
            (Ok(material), _) => Ok(last_material.insert(material).clone()),
            (Err(problem), Some(material)) => {
                tracing::warn!(problem, "using the previous contents of the TLS files");
                Ok(material.clone())
            }
            (Err(problem), None) => Err(reject(problem)),
        }
    }
}

fn parse_mode(options: &Options) -> Result<SslMode, String> {
    let modes = [
        ("disable", SslMode::Disable),
        ("allow", SslMode::Allow),
        ("prefer", SslMode::Prefer),
        ("require", SslMode::Require),
        ("verify-ca", SslMode::VerifyCa),
        ("verify-full", SslMode::VerifyFull),
    ];
    let mode = options.get_choice("sslmode", &modes)?;
    match (options.get("sslrootcert"), mode) {
        (Some("system"), None | Some(SslMode::VerifyFull)) => Ok(SslMode::VerifyFull),
        // Anyone can get a certificate from one of the system's authorities.
        (Some("system"), _) => {
            Err(format!("{} needs sslmode=verify-full", options.describe("sslrootcert")))
        }
        _ => Ok(mode.unwrap_or(SslMode::Prefer)),
    }
}

fn parse_versions(options: &Options) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let minor_versions = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let keywords = ["ssl_min_protocol_version", "ssl_max_protocol_version"];
    let min = options.get_choice(keywords[0], &minor_versions)?.unwrap_or(2);
    let max = options.get_choice(keywords[1], &minor_versions)?.unwrap_or(3);
    let supported = [(3, &TLS13), (2, &TLS12)].into_iter();
    let allowed = supported.filter(|(minor, _)| (min..=max).contains(minor));
    let versions: Vec<_> = allowed.map(|(_, version)| version).collect();
    if versions.is_empty() {
        let [min, max] = keywords.map(|keyword| options.describe(keyword));
        return Err(format!("{min} and {max} allow neither TLSv1.2 nor TLSv1.3"));
    }
    Ok(versions)
}

/// Asks whether the server speaks TLS. It reads a single byte, so that no plaintext sent after the
/// answer can pass for part of the encrypted stream.
async fn request_tls(socket: &mut Box<dyn Stream>) -> Result<bool, Failure> {
    let mut request = BytesMut::new();
    postgres_protocol::message::frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(|error| lost_connection(&error))?;
    match socket.read_u8().await.map_err(|error| lost_connection(&error))? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        byte => Err(Failure::new(
            Cause::Lost,
            format!("expected 'S' or 'N' in answer to the TLS request, got {:?}", char::from(byte)),
        )),
    }
}

fn classify_handshake_error(error: &io::Error) -> TlsError {
    use CertificateError::{BadSignature, Expired, NotValidYet, UnknownIssuer};

    let message = format!("the TLS handshake failed: {error}");
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(
            BadSignature | Expired | NotValidYet | UnknownIssuer,
        )) => TlsError::Untrusted(reject(message)),
        // rustls prints this variant in its `Debug` form.
        Some(rustls::Error::InvalidCertificate(CertificateError::Other(reason))) => {
            reject(format!("the TLS handshake failed: invalid peer certificate: {reason}")).into()
        }
        Some(rustls::Error::AlertReceived(AlertDescription::HandshakeFailure)) => {
            reject(format!("{message}; the server's key must be {}", x509::SUPPORTED_KEYS)).into()
        }
        Some(_) => reject(message).into(),
        None => Failure::new(Cause::Lost, message).into(),
    }
}

fn reject(message: impl Into<String>) -> Failure {
    Failure::new(Cause::Rejected, message)
}

/// Supplies the client certificate, and records whether the server asked for it.
#[derive(Debug)]
struct ClientCertificate {
    identity: Option<Arc<CertifiedKey>>,
    is_sent: AtomicBool,
}

impl ResolvesClientCert for ClientCertificate {
    fn resolve(&self, _: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let identity = self.identity.clone().filter(|it| it.key.choose_scheme(schemes).is_some());
        self.is_sent.store(identity.is_some(), Relaxed);
        identity
    }

    fn has_certs(&self) -> bool {
        self.identity.is_some()
    }
}
