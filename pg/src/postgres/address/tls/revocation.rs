//! Certificate revocation lists. rustls parses only version 2, while `openssl ca` writes version 1
//! unless it is given a CRL number.

use der::{Decode, Sequence};
use rustls::CertificateError;
use rustls::pki_types::UnixTime;
use x509_cert::certificate::Raw;
use x509_cert::crl::RevokedCert;
use x509_cert::ext::Extensions;
use x509_cert::name::Name;
use x509_cert::time::Time;
use x509_cert::{AlgorithmIdentifier, Version};

use super::x509::{Certificate, SignedData, new_error};

/// RFC 5280's `TBSCertList`. The one in `x509_cert` requires the optional version.
#[derive(Debug, Sequence)]
struct Fields {
    version: Option<Version>,
    signature: AlgorithmIdentifier,
    issuer: Name,
    this_update: Time,
    next_update: Option<Time>,
    revoked: Option<Vec<RevokedCert<Raw>>>,
    #[asn1(context_specific = "0", optional = "true")]
    extensions: Option<Extensions>,
}

#[derive(Debug)]
pub struct RevocationList {
    signed: SignedData,
    fields: Fields,
}

impl RevocationList {
    pub fn parse(der: &[u8]) -> der::Result<Self> {
        let signed = SignedData::from_der(der)?;
        Ok(Self { fields: signed.content.decode_as()?, signed })
    }

    fn contains(&self, certificate: &Certificate) -> bool {
        let mut revoked = self.fields.revoked.iter().flatten();
        revoked.any(|entry| entry.serial_number == *certificate.fields.serial_number())
    }

    fn is_current(&self, now: UnixTime) -> bool {
        let to_seconds = |time: Time| time.to_unix_duration().as_secs();
        let end = self.fields.next_update.map_or(u64::MAX, to_seconds);
        (to_seconds(self.fields.this_update)..=end).contains(&now.as_secs())
    }

    /// A critical extension marks a delta or a partition, which may omit a revoked certificate.
    fn is_complete(&self) -> bool {
        !self.fields.extensions.iter().flatten().any(|extension| extension.critical)
    }
}

/// As in libpq, `issuer` must have a current list, and `certificate` must not be on it.
pub fn check_revocation(
    lists: &[RevocationList],
    certificate: &Certificate,
    issuer: &Certificate,
    now: UnixTime,
) -> Result<(), CertificateError> {
    let name = issuer.fields.subject();
    let is_by_issuer =
        |list: &&RevocationList| list.fields.issuer == *name && list.signed.verify(issuer).is_ok();
    let lists: Vec<_> = lists.iter().filter(is_by_issuer).collect();
    if lists.iter().any(|list| list.contains(certificate)) {
        let subject = certificate.fields.subject();
        Err(new_error(format!("the certificate of {subject} was revoked by {name}")))
    } else if lists.iter().any(|list| list.is_current(now) && list.is_complete()) {
        Ok(())
    } else {
        Err(new_error(format!("there is no current, complete revocation list signed by {name}")))
    }
}
