//! libpq's connection options, by keyword.

use std::collections::BTreeMap;

use super::environment::Environment;

/// The keywords of libpq 18, each with the environment variable that supplies its default.
const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    // `PGCLIENTENCODING` describes a terminal. Rust's strings are UTF-8 whatever it says.
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssdelegation", Some("PGGSSDELEGATION")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", Some("PGGSSLIB")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("krbsrvname", Some("PGKRBSRVNAME")),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("max_protocol_version", Some("PGMAXPROTOCOLVERSION")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_issuer", None),
    ("oauth_scope", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", Some("PGSSLCOMPRESSION")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslkeylogfile", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// An empty value hides the environment variable, except for these options, which libpq does not
/// let be empty. Otherwise an unfilled template such as `sslmode=` would disable `PGSSLMODE`.
const NEVER_EMPTY: [&str; 6] = [
    "channel_binding",
    "gssencmode",
    "sslcertmode",
    "sslmode",
    "sslnegotiation",
    "target_session_attrs",
];

/// Whether `key` names an option, under any of its spellings.
pub fn is_keyword(key: &str) -> bool {
    Options::default().set(key, "true").is_ok()
}

/// The values of options. `host`, `hostaddr` and `port` hold comma-separated lists.
#[derive(Default, PartialEq)]
pub struct Options(BTreeMap<&'static str, Value>);

#[derive(PartialEq)]
struct Value {
    text: String,
    /// The environment variable that the value came from.
    variable: Option<&'static str>,
}

impl Options {
    /// Sets or replaces an option, translating the alternative spellings.
    pub fn set(&mut self, key: &str, text: &str) -> Result<(), String> {
        let is_verifying = self.get("sslmode").is_some_and(|mode| mode.starts_with("verify"));
        match (key, text) {
            ("ssl", "true") | ("requiressl", "1" | "true") if is_verifying => Ok(()),
            ("ssl", "true") | ("requiressl", "1" | "true") => self.set("sslmode", "require"),
            ("requiressl", "0") => Ok(()),
            ("ssl" | "requiressl", _) => Err(format!("invalid `{key}` {text:?}: use sslmode")),
            // tokio-postgres's spelling.
            ("keepalives_retries", _) => self.set("keepalives_count", text),
            (_, "") if NEVER_EMPTY.contains(&key) => Ok(()),
            _ => {
                let known = KEYWORDS.iter().find(|(keyword, _)| *keyword == key);
                let (keyword, _) = known.ok_or_else(|| format!("unknown option `{key}`"))?;
                self.0.insert(keyword, Value { text: text.into(), variable: None });
                Ok(())
            }
        }
    }

    /// Takes from `defaults` each option that is not set yet.
    pub fn fill_from(&mut self, defaults: Self) {
        for (keyword, value) in defaults.0 {
            self.0.entry(keyword).or_insert(value);
        }
    }

    /// The options that `PG*` variables set.
    pub fn from_environment(environment: &Environment) -> Result<Self, String> {
        let mut options = Self::default();
        if environment.get_variable("PGREQUIRESSL")?.is_some_and(|text| text.starts_with('1')) {
            let value = Value { text: "require".into(), variable: Some("PGREQUIRESSL") };
            options.0.insert("sslmode", value);
        }
        for &(keyword, variable) in KEYWORDS {
            if let Some(name) = variable
                && let Some(text) = environment.get_variable(name)?
            {
                options.0.insert(keyword, Value { text, variable });
            }
        }
        Ok(options)
    }

    pub fn contains(&self, keyword: &str) -> bool {
        self.0.contains_key(keyword)
    }

    /// An option's value, unless it is unset or empty.
    pub fn get(&self, keyword: &str) -> Option<&str> {
        debug_assert!(KEYWORDS.iter().any(|(known, _)| *known == keyword), "{keyword}");
        self.0.get(keyword).map(|value| value.text.as_str()).filter(|text| !text.is_empty())
    }

    /// The entry of `choices` that an option names.
    pub fn get_choice<T: Copy>(
        &self,
        keyword: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, String> {
        let Some(text) = self.get(keyword) else { return Ok(None) };
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            Some(&(_, choice)) => Ok(Some(choice)),
            None => {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                let setting = self.describe(keyword);
                Err(format!("{setting} is not supported: expected {}", names.join(", ")))
            }
        }
    }

    /// An integer option. Zero and negative values, which mean "none" in libpq, give `None`.
    pub fn get_positive(&self, keyword: &str, default: i32) -> Result<Option<u32>, String> {
        let number = self.get(keyword).map_or(Ok(default), |text| text.trim().parse());
        let number = number.map_err(|_| format!("{} is not an integer", self.describe(keyword)))?;
        Ok(u32::try_from(number).ok().filter(|&number| number > 0))
    }

    /// An option, its value and its source, for an error message. Not for secrets.
    pub fn describe(&self, keyword: &str) -> String {
        match self.0.get(keyword) {
            Some(Value { text, variable: Some(name) }) => format!("{keyword}={text} (from {name})"),
            Some(Value { text, variable: None }) => format!("{keyword}={text}"),
            None => format!("the default {keyword}"),
        }
    }

    /// Fails if an option asks for a feature of libpq that the driver lacks.
    pub fn check_supported(&self) -> Result<(), String> {
        let restricted: [(&str, &[&str]); 5] = [
            ("client_encoding", &["UTF8", "UTF-8", "UNICODE", "auto"]),
            ("gssencmode", &["disable", "prefer"]),
            ("max_protocol_version", &["3.0", "3.2", "latest"]),
            ("min_protocol_version", &["3.0"]),
            ("replication", &["0", "false", "no", "off"]),
        ];
        for (keyword, supported) in restricted {
            let choices: Vec<_> = supported.iter().map(|&name| (name, ())).collect();
            self.get_choice(keyword, &choices)?;
        }
        let unsupported = ["scram_client_key", "scram_server_key", "sslkeylogfile"];
        match unsupported.into_iter().find(|keyword| self.get(keyword).is_some()) {
            Some(keyword) => Err(format!("the option `{keyword}` is not supported")),
            None => Ok(()),
        }
    }
}
