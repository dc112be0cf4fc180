//! A connection string, completed from the environment and validated.

use std::time::Duration;

use tokio_postgres::config::ChannelBinding;

use super::credentials::LoginOptions;
use super::environment::Environment;
use super::failover::FailoverOrder;
use super::options::Options;
use super::require_auth::AuthPolicy;
use super::servers::Server;
use super::socket::SocketOptions;
use super::target::{Target, Wanted};
use super::tls::Tls;
use super::{service, url};

const DEFAULT_APPLICATION_NAME: &str = "fencepost";
const DEFAULT_CONNECT_TIMEOUT_SECONDS: i32 = 5;

pub struct Config {
    pub servers: Vec<Server>,
    /// The order of the indexes of `servers`.
    pub server_order: FailoverOrder<usize>,
    pub targets: &'static [Target],
    pub connect_timeout: Duration,
    pub socket: SocketOptions,
    pub tls: Tls,
    pub auth_policy: Option<AuthPolicy>,
    pub login: LoginOptions,
    /// The driver's settings, apart from the login.
    pub driver: tokio_postgres::Config,
}

impl Config {
    pub fn parse(text: &str, wanted: Wanted) -> Result<Self, String> {
        let mut options = url::parse(text)?;
        let environment = Environment::select(&options);
        let variables = Options::from_environment(&environment)?;
        let service =
            if options.contains("service") { &options } else { &variables }.get("service");
        if let Some(name) = service {
            options.fill_from(service::load(name, &environment)?);
        }
        options.fill_from(variables);
        options.check_supported()?;

        let orders = [("disable", false), ("random", true)];
        let is_order_random = options.get_choice("load_balance_hosts", &orders)?.unwrap_or(false);
        let servers = Server::parse_all(&options, is_order_random)?;
        // libpq applies the option only to Unix sockets.
        if options.get("requirepeer").is_some() && servers.iter().any(Server::is_unix_socket) {
            return Err(format!("{} is not supported", options.describe("requirepeer")));
        }
        let tls = Tls::new(&options, &environment)?;
        if !servers.iter().all(Server::is_unix_socket) {
            tls.preload_files()?;
        }
        let timeout = options.get_positive("connect_timeout", DEFAULT_CONNECT_TIMEOUT_SECONDS)?;
        Ok(Self {
            servers,
            server_order: FailoverOrder::new(is_order_random),
            targets: Target::parse(&options, wanted)?,
            connect_timeout: timeout.map_or(Duration::MAX, |s| Duration::from_secs(s.into())),
            socket: SocketOptions::new(&options)?,
            tls,
            auth_policy: AuthPolicy::new(&options)?,
            login: LoginOptions::new(&options, &environment)?,
            driver: configure_driver(&options)?,
        })
    }
}

fn configure_driver(options: &Options) -> Result<tokio_postgres::Config, String> {
    let mut config = tokio_postgres::Config::new();
    let name = options.get("application_name").or(options.get("fallback_application_name"));
    config.application_name(name.unwrap_or(DEFAULT_APPLICATION_NAME));
    if let Some(server_options) = options.get("options") {
        config.options(server_options);
    }
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = options.get_choice("channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    Ok(config)
}
