//! The `require_auth` option: which authentication methods a server may ask for.

use super::options::Options;

/// Each method's name, and the codes of the authentication requests that start it. OAuth shares
/// SASL's code with SCRAM, but the driver refuses OAuth by itself, so the code stands for SCRAM.
const METHODS: [(&str, &[u32]); 7] = [
    ("none", &[0]),
    ("password", &[3]),
    ("md5", &[5]),
    ("gss", &[7]),
    ("sspi", &[9]),
    ("scram-sha-256", &[10]),
    ("oauth", &[]),
];

#[derive(Clone)]
pub struct AuthPolicy {
    /// The option as it was given, for error messages.
    setting: String,
    /// Whether `listed` holds the forbidden methods, and not the allowed ones.
    is_negated: bool,
    listed: Vec<&'static str>,
}

impl AuthPolicy {
    pub fn new(options: &Options) -> Result<Option<Self>, String> {
        let Some(list) = options.get("require_auth") else { return Ok(None) };
        let setting = options.describe("require_auth");
        let is_negated = list.starts_with('!');
        let parse = |entry: &str| {
            if entry.starts_with('!') != is_negated {
                return Err(format!("{setting} mixes negated and plain methods"));
            }
            let name = entry.strip_prefix('!').unwrap_or(entry);
            let known = METHODS.iter().map(|(known, _)| *known).find(|known| *known == name);
            known.ok_or_else(|| format!("{setting} names the unknown method {name:?}"))
        };
        let listed = list.split(',').map(parse).collect::<Result<_, _>>()?;
        Ok(Some(Self { setting, is_negated, listed }))
    }

    /// Checks the code of the server's first authentication request.
    pub fn check_request(&self, code: u32) -> Result<(), String> {
        match METHODS.iter().find(|(_, codes)| codes.contains(&code)) {
            Some((name, _)) if self.listed.contains(name) != self.is_negated => Ok(()),
            method => {
                let name = method.map_or("unknown", |(name, _)| name);
                Err(format!("{} forbids the server's authentication method, {name}", self.setting))
            }
        }
    }
}
