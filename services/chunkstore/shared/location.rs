//! A shared store's URL. No error here quotes it, since it may hold a password.

use crate::base::{Fault, Reason, Secret, remote::Remote};

pub const SCHEMES: [&str; 3] = ["s3", "cassandra", "hbase"];

pub struct Location {
    /// With only the first of `hosts`.
    pub remote: Remote,
    hosts: Vec<Remote>,
}

pub fn bad_url(why: impl std::fmt::Display) -> Fault {
    Fault::new(Reason::BadUrl, format!("the store's URL {why}"))
}

impl Location {
    /// Hosts may be a list, as in `cassandra://a,b:9142/keyspace`, which no URL parser accepts.
    pub fn parse(text: &str, password: Option<Secret>) -> Result<Self, Fault> {
        let start = text.find("://").map_or(0, |at| at + 3);
        let end = (text[start..].find(['/', '?'])).map_or(text.len(), |at| start + at);
        let start = text[start..end]
            .rfind('@')
            .map_or(start, |at| start + at + 1);
        let with_host = |host| [&text[..start], host, &text[end..]].concat();
        let hosts = text[start..end].split(',');
        let hosts = hosts.map(|host| Remote::parse(&with_host(host), &SCHEMES));
        let hosts = hosts.collect::<Result<Vec<_>, _>>()?;
        let remote = hosts[0].clone().or_password(password);
        if remote.url.scheme() == "s3" && hosts.len() > 1 {
            return Err(bad_url("names more than one bucket"));
        }
        if hosts.iter().any(|host| host.host().is_empty()) {
            return Err(bad_url(
                "has the form s3://bucket/prefix, cassandra://host/keyspace or hbase://host:9090",
            ));
        }
        Ok(Self { remote, hosts })
    }

    pub fn hosts(&self, usual_port: u16) -> Vec<(String, u16)> {
        let address = |host: &Remote| (host.host().into(), host.url.port().unwrap_or(usual_port));
        self.hosts.iter().map(address).collect()
    }

    /// The keyspace or namespace, which is safe to put in a statement. It may be empty.
    pub fn space(&self) -> Result<&str, Fault> {
        let name = self.remote.url.path().trim_matches('/');
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        match name.bytes().all(allowed) {
            true => Ok(name),
            false => Err(bad_url("must end in a name of letters, digits and '_'")),
        }
    }

    pub fn option(&self, name: &str) -> Option<String> {
        let mut options = self.remote.url.query_pairs();
        options.find_map(|(given, value)| (given == name).then(|| value.into_owned()))
    }

    /// Whether an option that has one possible value is given.
    pub fn has(&self, name: &str, value: &str) -> Result<bool, Fault> {
        match self.option(name) {
            None => Ok(false),
            Some(given) if given.eq_ignore_ascii_case(value) => Ok(true),
            Some(_) => Err(bad_url(format_args!(
                "can say {name}={value}, or leave {name} out"
            ))),
        }
    }

    pub fn allow_options(&self, known: &[&str]) -> Result<(), Fault> {
        let mut options = self.remote.url.query_pairs();
        match options.all(|(name, _)| known.contains(&&*name)) {
            true => Ok(()),
            false => Err(bad_url(format_args!(
                "takes only these options: {}",
                known.join(", ")
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_may_be_a_list_with_ports() {
        let text = "cassandra://me:a,b@one:1,[::1],three:3/Mail/?tls=TRUE";
        let location = Location::parse(text, Secret::new("other")).unwrap();
        let hosts = [("one".into(), 1), ("::1".into(), 9), ("three".into(), 3)];
        assert_eq!(location.hosts(9), hosts);
        assert_eq!(location.remote.password, Secret::new("a,b"));
        assert_eq!(location.space(), Ok("Mail"));
        assert_eq!(location.has("tls", "true"), Ok(true));
    }

    #[test]
    fn refusal_never_quotes_what_may_be_a_password() {
        for text in [
            "cassandra://me:MARK,x/y@host/k",
            "cassandra://me:1,MARK/y@host/k",
            "cassandra://me:MARK@a,,b/k",
            "s3://me:MARK@a,b",
            "hbase:///MARK",
        ] {
            let fault = Location::parse(text, None).err().unwrap();
            assert_eq!(fault.reason, Reason::BadUrl);
            assert!(!fault.message.contains("MARK"), "{text}");
        }
    }
}
