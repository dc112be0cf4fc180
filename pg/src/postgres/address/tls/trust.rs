//! Verifying a server's certificate chain against root certificates and revocation lists.

use der::oid::db::rfc5280::ID_CE_NAME_CONSTRAINTS;
use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, KeyUsage, anchor_from_trusted_cert};
use x509_cert::Version;

use super::PROVIDER;
use super::revocation::{RevocationList, check_revocation};
use super::x509::{Certificate, convert_error, new_error};

#[derive(Debug)]
pub struct Trust {
    roots: Vec<Certificate>,
    /// With none, revocation is not checked.
    revocation_lists: Option<Vec<RevocationList>>,
}

impl Trust {
    pub fn new(
        roots: &[CertificateDer<'_>],
        revocation_lists: Option<Vec<RevocationList>>,
    ) -> Self {
        let roots = roots.iter().filter_map(|der| Certificate::parse(der).ok()).collect();
        Self { roots, revocation_lists }
    }

    pub fn verify(
        &self,
        server: &Certificate,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let mut chain = self.build_path(server, intermediates, now)?;
        // The root file may hold intermediates too, which can expire and be revoked.
        while let Some(last) = chain.last()
            && let Ok(issuer) = self.find_issuer(last, now)
            && !chain.iter().any(|member| member.der == issuer.der)
        {
            chain.push(issuer.clone());
        }
        chain.iter().try_for_each(|certificate| certificate.check_dates(now))?;
        let Some(lists) = &self.revocation_lists else { return Ok(()) };
        for (index, certificate) in chain.iter().enumerate() {
            match chain.get(index + 1) {
                Some(issuer) => check_revocation(lists, certificate, issuer, now)?,
                None if is_self_issued(certificate) => {
                    check_revocation(lists, certificate, certificate, now)?;
                }
                None => return Err(new_error("a revocation check needs a self-signed root")),
            }
        }
        Ok(())
    }

    /// The certificates from `server` up to one of the roots, each signed by the next.
    fn build_path(
        &self,
        server: &Certificate,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<Vec<Certificate>, CertificateError> {
        let mut path = vec![server.clone()];
        // Postgres's manual has a self-signed certificate serve as its own root, which the rules
        // of the web do not allow.
        if self.roots.iter().any(|root| root.der == server.der) {
            return Ok(path);
        }
        match self.find_issuer(server, now) {
            // webpki refuses version 1, which has no extensions for it to check.
            Ok(issuer)
                if server.fields.version() == Version::V1
                    && !issuer.has_extension(ID_CE_NAME_CONSTRAINTS) =>
            {
                path.push(issuer.clone());
                return Ok(path);
            }
            // webpki would first report its own rules, such as that a server is no authority.
            Err(error) if intermediates.is_empty() => return Err(error),
            _ => {}
        }
        let anchors = self.roots.iter().filter_map(|root| anchor_from_trusted_cert(&root.der).ok());
        let anchors: Vec<_> = anchors.collect();
        let algorithms = PROVIDER.signature_verification_algorithms.all;
        let end_entity = EndEntityCert::try_from(&server.der).map_err(convert_error)?;
        let verified = end_entity
            .verify_for_usage(
                algorithms,
                &anchors,
                intermediates,
                now,
                KeyUsage::server_auth(),
                None,
                None,
            )
            .map_err(convert_error)?;
        for intermediate in verified.intermediate_certificates() {
            path.push(Certificate::parse(&intermediate.der())?);
        }
        path.push(self.find_issuer(&path[path.len() - 1], now)?.clone());
        Ok(path)
    }

    /// The root that signed `certificate`. A renewed root is preferred to its expired copy.
    fn find_issuer(
        &self,
        certificate: &Certificate,
        now: UnixTime,
    ) -> Result<&Certificate, CertificateError> {
        let name = certificate.fields.issuer();
        let candidates = self.roots.iter().filter(|root| root.fields.subject() == name);
        let results = candidates.map(|root| certificate.signed.verify(root).map(|()| root));
        let best = results.max_by_key(|result| {
            result.as_ref().ok().map(|root| (root.check_dates(now).is_ok(), is_self_issued(root)))
        });
        best.unwrap_or(Err(CertificateError::UnknownIssuer))
    }
}

fn is_self_issued(certificate: &Certificate) -> bool {
    certificate.fields.subject() == certificate.fields.issuer()
}
