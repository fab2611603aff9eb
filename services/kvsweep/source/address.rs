//! What a Redis URL means.

use std::{ffi::OsString, fmt, os::unix::ffi::OsStringExt, path::PathBuf};

use percent_encoding::percent_decode_str;

use crate::base::{Fault, Reason, Secret, remote::Remote};

pub const SCHEMES: &[&str] = &[
    "redis",
    "rediss",
    "redis+sentinel",
    "rediss+sentinel",
    "redis+unix",
    "unix",
    "valkey",
    "valkeys",
];
const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Endpoint {
    /// Reads `HOST:PORT` as Redis writes it, where an IPv6 address may have no brackets.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self::Tcp(
            host.trim_matches(['[', ']']).into(),
            port.parse().ok()?,
        ))
    }

    /// A node that does not know its own address gives none: it is on the host that said so.
    pub fn told_by(self, teller: &Self) -> Self {
        match (self, teller) {
            (Self::Tcp(host, port), Self::Tcp(known, _)) if matches!(&*host, "" | "?") => {
                Self::Tcp(known.clone(), port)
            }
            (Self::Tcp(host, _), Self::Unix(_)) if host.is_empty() => teller.clone(),
            (endpoint, _) => endpoint,
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// The server, or the Sentinels. Never empty.
    pub endpoints: Vec<Endpoint>,
    /// The name by which the Sentinels know the primary.
    pub monitored: Option<String>,
    pub tls: bool,
    pub user: Option<String>,
    pub database: u32,
}

/// Parses a Redis URL, and parts it from its password, whether that is before the host or in the query.
pub fn parse_url(text: &str) -> Result<Remote, Fault> {
    let mut remote = Remote::parse(text, SCHEMES)?;
    let pairs = remote.url.query_pairs().into_owned();
    let (passwords, rest): (Vec<_>, Vec<_>) =
        pairs.partition(|(name, _)| matches!(&**name, "password" | "pass"));
    if let Some((_, password)) = passwords.into_iter().next() {
        remote.url.set_query(None);
        if !rest.is_empty() {
            remote.url.query_pairs_mut().extend_pairs(rest);
        }
        remote = remote.or_password(Secret::new(password));
    }
    Address::of(&remote)?;
    Ok(remote)
}

/// Takes a missing password from netrc, but only for a user that the URL names: an entry is for whatever
/// runs on its host, which need not be this Redis. A user who is left without a password is refused.
pub fn with_netrc(remote: Remote) -> Result<Remote, Fault> {
    let remote = if remote.user().is_some() {
        remote.or_netrc()?
    } else {
        remote
    };
    // redis-cli reads `redis://WORD@host` as a password, so that word must not be stored or shown.
    if remote.user().is_some() && remote.password.is_none() {
        let message = "the URL names a user, and no password is given; put it in HAULYARD_PASSWORD (any will do for a nopass user), or write redis://:PASSWORD@host for a password alone";
        return Err(Fault::new(Reason::BadUrl, message));
    }
    Ok(remote)
}

impl Address {
    /// No error quotes the URL, since a misplaced password could be any part of it.
    pub fn of(remote: &Remote) -> Result<Self, Fault> {
        let bad = |why: &str| Fault::new(Reason::BadUrl, format!("the URL {why}"));
        let number = |text: &str| {
            text.parse()
                .map_err(|_| bad("must give the database as a number, as in redis://host/0"))
        };
        let (url, scheme) = (&remote.url, remote.url.scheme());
        let mut address = Self {
            endpoints: Vec::new(),
            monitored: None,
            tls: scheme.starts_with("rediss") || scheme == "valkeys",
            user: remote.user().map(Into::into),
            database: 0,
        };

        if scheme.ends_with("unix") {
            if !remote.host().is_empty() || url.path().len() < 2 {
                return Err(bad(
                    "must give the socket's whole path, as in redis+unix:///run/redis.sock",
                ));
            }
            address
                .endpoints
                .push(Endpoint::Unix(OsString::from_vec(remote.path()).into()));
        } else {
            if remote.host().is_empty() {
                return Err(bad("names no host, as redis://127.0.0.1:6379 does"));
            }
            let (mut path, mut port) = (url.path().trim_matches('/'), REDIS_PORT);
            if scheme.ends_with("sentinel") {
                let name;
                (name, path) = path.split_once('/').unwrap_or((path, ""));
                if name.is_empty() {
                    return Err(bad(
                        "must name the primary, as in redis+sentinel://host:26379/mymaster",
                    ));
                }
                address.monitored = Some(percent_decode_str(name).decode_utf8_lossy().into());
                port = SENTINEL_PORT;
            }
            if !path.is_empty() {
                address.database = number(path)?;
            }
            address.endpoints.push(Endpoint::Tcp(
                remote.host().into(),
                url.port().unwrap_or(port),
            ));
        }

        for (name, value) in url.query_pairs() {
            match &*name {
                "db" => address.database = number(&value)?,
                "user" | "username" => address.user = Some(value.into()),
                "sentinel" if address.monitored.is_some() => {
                    let endpoint = Endpoint::parse(&value);
                    address.endpoints.push(endpoint.ok_or_else(|| {
                        bad("must give each further Sentinel as sentinel=HOST:PORT")
                    })?);
                }
                _ => {
                    return Err(bad(
                        "has an unknown setting after ?; known are db, user, password and, for Sentinel, sentinel",
                    ));
                }
            }
        }
        Ok(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(text: &str) -> String {
        let address = Address::of(&parse_url(text).unwrap()).unwrap();
        let endpoints = Vec::from_iter(address.endpoints.iter().map(Endpoint::to_string)).join(",");
        let (name, user) = (
            address.monitored.unwrap_or_default(),
            address.user.unwrap_or_default(),
        );
        format!(
            "{endpoints} {name} {} {user} {}",
            address.tls, address.database
        )
    }

    #[test]
    fn every_form_is_understood() {
        assert_eq!(summary("redis://h"), "h:6379  false  0");
        assert_eq!(summary("rediss://me:pw@[::1]:7/3"), "[::1]:7  true me 3");
        assert_eq!(summary("unix:///a%20b?db=2&user=me"), "/a b  false me 2");
        assert_eq!(
            summary("redis+sentinel://a/main/1?sentinel=b:5"),
            "a:26379,b:5 main false  1"
        );
    }

    #[test]
    fn password_never_stays_in_the_url_or_an_error() {
        for text in [
            "redis://h?password=MARK",
            "unix:///s?db=1&pass=MARK",
            "redis://:MARK@h?pass=MARK",
        ] {
            let remote = parse_url(text).unwrap();
            assert!(!remote.url.as_str().contains("MARK"));
            assert_eq!(remote.password, Secret::new("MARK"));
        }
        for text in [
            "redis://h/MARK",
            "redis://h?auth=MARK",
            "redis://h?MARK",
            "redis+sentinel://:MARK@h",
            "unix://MARK",
        ] {
            let fault = parse_url(text).unwrap_err();
            assert_eq!(fault.reason, Reason::BadUrl);
            assert!(!fault.message.contains("MARK"));
        }
    }
}
