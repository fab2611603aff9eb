//! The rule for where callers may make a server dial. It judges addresses, never names, so that a
//! name cannot be pointed somewhere else after the check.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    str::FromStr,
};

use ipnet::IpNet;

/// One `--allow-host` value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AllowedHost {
    /// Every Unix socket, and every address but the link-local ones.
    Any,
    Network(IpNet),
    /// Stands for the addresses that it has at the time of each check.
    Name(String),
    Socket(PathBuf),
}

impl FromStr for AllowedHost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if text == "any" {
            Ok(Self::Any)
        } else if let Ok(network) = network {
            Ok(Self::Network(network))
        } else if let Some(path) = text.strip_prefix("unix:") {
            Ok(Self::Socket(path.into()))
        } else if !text.is_empty() && text.chars().all(in_name) {
            Ok(Self::Name(text.to_owned()))
        } else {
            Err(
                "expected a host name or address without a port, a network such as 10.0.0.0/8, unix:PATH or any",
            )
        }
    }
}

/// Whether `allowed` covers `address`. `named` holds the present addresses of its names.
///
/// Link-local addresses, where clouds keep their credentials, need an entry that is itself link-local.
pub fn allows(allowed: &[AllowedHost], named: &[IpAddr], address: IpAddr) -> bool {
    let address = address.to_canonical();
    let ordinary = !is_link_local(address);
    allowed.iter().any(|entry| match entry {
        AllowedHost::Any => ordinary,
        AllowedHost::Network(network) => {
            network.contains(&address) && (ordinary || is_link_local(network.network()))
        }
        AllowedHost::Name(_) => ordinary && named.contains(&address),
        AllowedHost::Socket(_) => false,
    })
}

pub fn allows_socket(allowed: &[AllowedHost], path: &Path) -> bool {
    allowed.iter().any(|entry| match entry {
        AllowedHost::Any => true,
        AllowedHost::Socket(socket) => socket == path,
        AllowedHost::Network(_) | AllowedHost::Name(_) => false,
    })
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rule_judges_the_address() {
        let named = ["10.1.1.1".parse().unwrap(), "169.254.0.9".parse().unwrap()];
        for (entry, address, expected) in [
            ("any", "192.0.2.1", true),
            ("any", "::1", true),
            ("any", "169.254.0.9", false),
            ("any", "::ffff:169.254.0.9", false),
            ("any", "fe80::1", false),
            ("0.0.0.0/0", "169.254.0.9", false),
            ("169.254.0.0/16", "169.254.0.9", true),
            ("10.0.0.0/8", "10.2.3.4", true),
            ("10.0.0.0/8", "::ffff:10.2.3.4", true),
            ("10.0.0.0/8", "127.0.0.1", false),
            ("127.0.0.1", "127.0.0.2", false),
            ("ftp.example", "10.1.1.1", true),
            ("ftp.example", "10.1.1.2", false),
            ("ftp.example", "169.254.0.9", false),
            ("unix:/run/redis.sock", "127.0.0.1", false),
        ] {
            let allowed = [entry.parse().unwrap()];
            let verdict = allows(&allowed, &named, address.parse().unwrap());
            assert_eq!(verdict, expected, "{entry} and {address}");
        }
        assert!(!allows(&[], &named, named[0]));
    }

    #[test]
    fn socket_needs_its_own_entry() {
        let allowed = [
            "unix:/run/a".parse().unwrap(),
            "10.0.0.0/8".parse().unwrap(),
        ];
        assert!(allows_socket(&allowed, Path::new("/run/a")));
        assert!(!allows_socket(&allowed, Path::new("/run/b")));
    }

    #[test]
    fn entry_with_a_port_is_refused() {
        assert!("ftp.example:21".parse::<AllowedHost>().is_err());
    }
}
