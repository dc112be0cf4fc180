//! The servers that a connection string lists, and their addresses.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use super::failover::FailoverOrder;
use super::options::Options;
use super::socket::Endpoint;

const DEFAULT_PORT: u16 = 5432;

/// One entry of the `host`, `hostaddr` and `port` lists.
pub struct Server {
    /// A host name, an IP address or a socket directory.
    pub host: String,
    pub port: u16,
    /// The `hostaddr`, which replaces the lookup of `host`.
    ip_address: Option<IpAddr>,
    pub endpoint_order: FailoverOrder<Endpoint>,
}

impl Server {
    pub fn parse_all(options: &Options, is_order_random: bool) -> Result<Vec<Self>, String> {
        let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|keyword| {
            options.get(keyword).map_or(Vec::new(), |list| list.split(',').collect())
        });
        let count = hosts.len().max(addresses.len()).max(1);
        if ![0, count].contains(&hosts.len())
            || ![0, count].contains(&addresses.len())
            || ![0, 1, count].contains(&ports.len())
        {
            return Err(format!(
                "its lists differ in length: {} in `host`, {} in `hostaddr` and {} in `port`",
                hosts.len(),
                addresses.len(),
                ports.len()
            ));
        }
        let parse = |index: usize| {
            let address = get_entry(&addresses, index);
            let host = get_entry(&hosts, index).or(address);
            let port = get_entry(&ports, if ports.len() == 1 { 0 } else { index });
            Ok(Self {
                host: host.ok_or("it names no host, and PGHOST supplies none")?.into(),
                // The value is not quoted: in a URL that lacks its `@HOST`, it is the password.
                port: (port.map_or(Ok(DEFAULT_PORT), |port| port.trim().parse()))
                    .map_err(|_| "`port` is not a number up to 65535")?,
                ip_address: (address.map(str::parse).transpose()).map_err(|_| {
                    format!("{} is not an IP address", options.describe("hostaddr"))
                })?,
                endpoint_order: FailoverOrder::new(is_order_random),
            })
        };
        (0..count).map(parse).collect()
    }

    pub fn is_unix_socket(&self) -> bool {
        self.ip_address.is_none() && self.host.starts_with('/')
    }

    /// Looks up the server's addresses, and returns them in the order in which to try them.
    pub async fn resolve(&self) -> io::Result<Vec<Endpoint>> {
        let endpoints = if let Some(address) = self.ip_address {
            vec![Endpoint::Tcp(SocketAddr::new(address, self.port))]
        } else if self.is_unix_socket() {
            vec![Endpoint::Unix(Path::new(&self.host).join(format!(".s.PGSQL.{}", self.port)))]
        } else {
            tokio::net::lookup_host((&*self.host, self.port)).await?.map(Endpoint::Tcp).collect()
        };
        Ok(self.endpoint_order.sort(endpoints))
    }
}

fn get_entry<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).copied().filter(|entry| !entry.is_empty())
}
