//! The files that hold root certificates, revocation lists and the client's certificate.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, fs};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::revocation::RevocationList;
use super::trust::Trust;
use super::x509::Certificate;
use super::{CertificateMode, Environment, Options, PROVIDER, SslMode};

/// What the files hold.
#[derive(Clone)]
pub struct Material {
    /// With none, any server certificate is accepted.
    pub trust: Option<Arc<Trust>>,
    pub identity: Option<Arc<CertifiedKey>>,
}

pub struct Files {
    /// The `sslmode` setting, if it cannot do without root certificates.
    verifying_mode: Option<String>,
    roots: Option<Roots>,
    crl: Option<File>,
    crl_directory: Option<File>,
    certificate: Option<File>,
    key: Option<File>,
}

enum Roots {
    System,
    File(File),
}

impl Files {
    pub fn new(
        options: &Options,
        environment: &Environment,
        mode: SslMode,
        certificate_mode: CertificateMode,
    ) -> Self {
        let locate = |option, default_name: Option<&str>| match options.get(option) {
            Some(path) => Some(File { option, path: path.into(), is_default: false }),
            None => {
                let path = environment.get_user_file(&format!(".postgresql/{}", default_name?))?;
                Some(File { option, path, is_default: true })
            }
        };
        let uses_system_roots = options.get("sslrootcert") == Some("system");
        let uses_default_crl = !uses_system_roots && options.get("sslcrldir").is_none();
        Self {
            verifying_mode: (mode >= SslMode::VerifyCa).then(|| options.describe("sslmode")),
            roots: if uses_system_roots {
                Some(Roots::System)
            } else {
                locate("sslrootcert", Some("root.crt")).map(Roots::File)
            },
            crl: locate("sslcrl", uses_default_crl.then_some("root.crl")),
            crl_directory: locate("sslcrldir", None),
            certificate: locate("sslcert", Some("postgresql.crt"))
                .filter(|_| certificate_mode != CertificateMode::Disable),
            key: locate("sslkey", Some("postgresql.key")),
        }
    }

    pub fn load(&self) -> Result<Material, String> {
        Ok(Material {
            trust: self.load_trust()?.map(Arc::new),
            identity: self.load_identity()?.map(Arc::new),
        })
    }

    fn load_trust(&self) -> Result<Option<Trust>, String> {
        let roots = match &self.roots {
            Some(Roots::System) => rustls_native_certs::load_native_certs().certs,
            Some(Roots::File(file)) if file.is_in_use() => file.read_certificates()?,
            _ => {
                let mut crl_files = self.crl.iter().chain(&self.crl_directory);
                let named_crl = crl_files.find(|file| !file.is_default).map(File::to_string);
                return match self.verifying_mode.clone().or(named_crl) {
                    Some(setting) => {
                        Err(format!("{setting} needs sslrootcert: a file, or `system`"))
                    }
                    None => Ok(None),
                };
            }
        };
        Ok(Some(Trust::new(&roots, self.load_revocation_lists()?)))
    }

    /// The revocation lists, if revocation is to be checked.
    fn load_revocation_lists(&self) -> Result<Option<Vec<RevocationList>>, String> {
        let crl = self.crl.as_ref().filter(|file| file.is_in_use());
        if crl.is_none() && self.crl_directory.is_none() {
            return Ok(None);
        }
        let mut lists = Vec::new();
        if let Some(file) = crl {
            lists = file.read_revocation_lists()?;
            if lists.is_empty() {
                return Err(format!("{file} holds no PEM revocation list"));
            }
        }
        if let Some(directory) = &self.crl_directory {
            for file in directory.list_hashed_crls()? {
                lists.extend(file.read_revocation_lists()?);
            }
        }
        // OpenSSL also finds lists among the root certificates.
        if let Some(Roots::File(file)) = &self.roots {
            lists.extend(file.read_revocation_lists()?);
        }
        Ok(Some(lists))
    }

    fn load_identity(&self) -> Result<Option<CertifiedKey>, String> {
        let Some(file) = self.certificate.as_ref().filter(|file| file.is_in_use()) else {
            return Ok(None);
        };
        let chain = file.read_certificates()?;
        let key_file = self.key.as_ref().ok_or_else(|| format!("{file} needs sslkey"))?;
        let key = PROVIDER.key_provider.load_private_key(key_file.read_private_key()?);
        let key = key.map_err(|error| key_file.describe_error(error))?;
        // rustls's own comparison cannot parse an X.509 version 1 certificate.
        let certificate =
            Certificate::parse(&chain[0]).map_err(|error| file.describe_error(error))?;
        if key.public_key().is_some_and(|public_key| public_key != certificate.public_key) {
            return Err(format!("{key_file} does not match {file}"));
        }
        Ok(Some(CertifiedKey::new(chain, key)))
    }
}

struct File {
    option: &'static str,
    path: PathBuf,
    is_default: bool,
}

impl File {
    /// A default file may be absent. One that an option names must be readable.
    fn is_in_use(&self) -> bool {
        !self.is_default || self.path.exists()
    }

    fn read_pem<T: PemObject>(&self) -> Result<Vec<T>, String> {
        T::pem_file_iter(&self.path).and_then(Iterator::collect).map_err(|e| self.describe_error(e))
    }

    fn read_certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let certificates = self.read_pem()?;
        if certificates.is_empty() {
            return Err(format!("{self} holds no PEM certificate"));
        }
        Ok(certificates)
    }

    fn read_revocation_lists(&self) -> Result<Vec<RevocationList>, String> {
        let encoded: Vec<CertificateRevocationListDer> = self.read_pem()?;
        let lists = encoded.iter().map(|der| RevocationList::parse(der));
        lists.collect::<Result<_, _>>().map_err(|error| self.describe_error(error))
    }

    fn read_private_key(&self) -> Result<PrivateKeyDer<'static>, String> {
        let bytes = fs::read(&self.path).map_err(|error| self.describe_error(error))?;
        let pem_key = PrivateKeyDer::from_pem_slice(&bytes).ok();
        pem_key.or_else(|| PrivateKeyDer::try_from(bytes).ok()).ok_or_else(|| {
            format!("{self} holds no unencrypted private key; sslpassword is not supported")
        })
    }

    /// The files of this directory that are named as `openssl rehash` names them: `HASH.rN`.
    fn list_hashed_crls(&self) -> Result<Vec<Self>, String> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path).map_err(|error| self.describe_error(error))? {
            let path = entry.map_err(|error| self.describe_error(error))?.path();
            let suffix = path.extension().and_then(|text| text.to_str()?.strip_prefix('r'));
            if suffix.is_some_and(|number| number.parse::<u32>().is_ok()) {
                files.push(Self { path, ..*self });
            }
        }
        Ok(files)
    }

    fn describe_error(&self, error: impl fmt::Display) -> String {
        format!("cannot read {self}: {error}")
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.option, self.path)
    }
}
