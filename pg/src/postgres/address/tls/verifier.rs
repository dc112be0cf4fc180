//! What a handshake checks of the server.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme, crypto};

use super::PROVIDER;
use super::trust::Trust;
use super::x509::{Certificate, SUPPORTED_KEYS};

#[derive(Debug)]
pub struct Verifier {
    /// With none, any certificate is accepted.
    pub trust: Option<Arc<Trust>>,
    pub checks_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let certificate = Certificate::parse(server)?;
        trust.verify(&certificate, intermediates, now)?;
        if self.checks_name && !certificate.has_only_common_name(&name.to_str()) {
            let parsed = ParsedCertificate::try_from(server);
            verify_server_name(&parsed.map_err(|_| CertificateError::NotValidForName)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let mapping = PROVIDER.signature_verification_algorithms.mapping.iter();
        let algorithms = mapping.filter(|(scheme, _)| *scheme == signature.scheme);
        let algorithms = algorithms.flat_map(|(_, algorithms)| algorithms.iter().copied());
        Certificate::parse(server)?
            .verify_signature(algorithms, message, signature.signature())
            .map_err(|error| describe_signature_error(error.into()))?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::parse(server)?.public_key;
        let algorithms = &PROVIDER.signature_verification_algorithms;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, algorithms)
            .map_err(describe_signature_error)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

/// ring reports a key that is too short as a bad signature. That must not pass for an untrusted
/// certificate, after which `sslmode=prefer` falls back to plaintext.
fn describe_signature_error(error: Error) -> Error {
    Error::General(format!(
        "cannot verify the server's signature ({error}); its key must be {SUPPORTED_KEYS}"
    ))
}
