//! Certificates and signatures. rustls parses only X.509 version 3, while the commands in
//! Postgres's manual make version 1 certificates with OpenSSL before 3.2.

use std::error::Error;
use std::sync::Arc;

use der::asn1::{Any, BitString};
use der::oid::ObjectIdentifier;
use der::oid::db::{rfc4519, rfc5280, rfc5912};
use der::{Decode, Encode, Sequence};
use ring::digest;
use rustls::pki_types::{
    CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::{CertificateError, OtherError};
use x509_cert::AlgorithmIdentifier;
use x509_cert::certificate::{Raw, TbsCertificateInner};

use super::PROVIDER;

pub const SUPPORTED_KEYS: &str = "RSA of 2048 bits or more, ECDSA P-256 or P-384, or Ed25519";

/// The outer structure of a certificate or a revocation list.
#[derive(Clone, Debug, Sequence)]
pub struct SignedData {
    pub content: Any,
    algorithm: Any,
    signature: BitString,
}

impl SignedData {
    pub fn verify(&self, issuer: &Certificate) -> Result<(), CertificateError> {
        let algorithms = PROVIDER.signature_verification_algorithms.all.iter().copied();
        let algorithms = algorithms.filter(|it| *it.signature_alg_id() == *self.algorithm.value());
        let content = self.content.to_der().map_err(|_| CertificateError::BadEncoding)?;
        issuer.verify_signature(algorithms, &content, self.signature.raw_bytes())
    }
}

#[derive(Clone, Debug)]
pub struct Certificate {
    pub der: CertificateDer<'static>,
    pub signed: SignedData,
    pub fields: TbsCertificateInner<Raw>,
    pub public_key: SubjectPublicKeyInfoDer<'static>,
}

impl Certificate {
    pub fn parse(der: &CertificateDer<'_>) -> Result<Self, CertificateError> {
        let decode = || {
            let signed = SignedData::from_der(der)?;
            let fields: TbsCertificateInner<Raw> = signed.content.decode_as()?;
            let public_key = fields.subject_public_key_info().to_der()?.into();
            der::Result::Ok(Self { der: der.clone().into_owned(), signed, fields, public_key })
        };
        decode().map_err(|_| CertificateError::BadEncoding)
    }

    /// Verifies a signature by this certificate's key, with the first of `algorithms` that fits the key.
    pub fn verify_signature(
        &self,
        algorithms: impl IntoIterator<Item = &'static dyn SignatureVerificationAlgorithm>,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), CertificateError> {
        let key = webpki::RawPublicKeyEntity::try_from(&self.public_key).map_err(convert_error)?;
        for algorithm in algorithms {
            match key.verify_signature(algorithm, message, signature) {
                Err(webpki::Error::UnsupportedSignatureAlgorithmForPublicKeyContext(_)) => {}
                result => return result.map_err(convert_error),
            }
        }
        Err(new_error(format!(
            "a signature by {} uses an unsupported algorithm: expected SHA-2 with {SUPPORTED_KEYS}",
            self.fields.subject()
        )))
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), CertificateError> {
        let validity = self.fields.validity();
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            Err(CertificateError::NotValidYet)
        } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            Err(CertificateError::Expired)
        } else {
            Ok(())
        }
    }

    pub fn has_extension(&self, id: ObjectIdentifier) -> bool {
        self.fields.extensions().into_iter().flatten().any(|extension| extension.extn_id == id)
    }

    /// Whether it has no alternative names and its common name is `host`, as libpq accepts.
    pub fn has_only_common_name(&self, host: &str) -> bool {
        let name = self.fields.subject().iter().find(|it| it.oid == rfc4519::COMMON_NAME);
        !self.has_extension(rfc5280::ID_CE_SUBJECT_ALT_NAME)
            && name.is_some_and(|name| name.value.value().eq_ignore_ascii_case(host.as_bytes()))
    }

    /// The `tls-server-end-point` value of RFC 5929, if the signature algorithm defines one.
    pub fn hash_for_channel_binding(&self) -> Option<Vec<u8>> {
        let algorithm = match self.signed.algorithm.decode_as::<AlgorithmIdentifier>().ok()?.oid {
            rfc5912::SHA_1_WITH_RSA_ENCRYPTION
            | rfc5912::SHA_256_WITH_RSA_ENCRYPTION
            | rfc5912::ECDSA_WITH_SHA_256 => &digest::SHA256,
            rfc5912::SHA_384_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_384 => &digest::SHA384,
            rfc5912::SHA_512_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_512 => &digest::SHA512,
            _ => return None,
        };
        Some(digest::digest(algorithm, &self.der).as_ref().into())
    }
}

pub fn convert_error(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::CertExpired { .. } | webpki::Error::InvalidCertValidity => {
            CertificateError::Expired
        }
        webpki::Error::CertNotValidYet { .. } => CertificateError::NotValidYet,
        webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::UnsupportedCertVersion => {
            new_error("an X.509 version 1 certificate needs its direct issuer in sslrootcert")
        }
        error => new_error(error),
    }
}

pub fn new_error(error: impl Into<Box<dyn Error + Send + Sync>>) -> CertificateError {
    CertificateError::Other(OtherError(Arc::from(error.into())))
}
