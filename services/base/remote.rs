//! A remote host's URL, parted from its password as soon as it is read.
//!
//! No error here quotes the URL: in one that cannot be parsed, any part may be the password.

use std::borrow::Cow;

use netrc::Netrc;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::{Fault, Reason, Secret};

const LONGEST: usize = 8192;
const ESCAPES: &str = "in a user name, password or path, write @ as %40, # as %23 and ? as %3F, and in a password / as %2F";

#[derive(Clone, Debug)]
pub struct Remote {
    /// Holds no password, so it may be logged and stored.
    pub url: Url,
    pub password: Option<Secret>,
}

impl Remote {
    /// Parses a URL whose scheme is one of `schemes`, of which the first is the usual one.
    pub fn parse(text: &str, schemes: &[&str]) -> Result<Self, Fault> {
        let bad = |why: String| Fault::new(Reason::BadUrl, format!("the URL {why}"));
        // It is stored with its job, and shown in every listing.
        if text.len() > LONGEST {
            return Err(bad("is longer than 8,192 bytes".into()));
        }
        let scheme = text
            .trim_start()
            .split_once("://")
            .map(|(scheme, _)| scheme);
        if !scheme.is_some_and(|given| schemes.iter().any(|s| s.eq_ignore_ascii_case(given))) {
            let (usual, all) = (schemes[0], schemes.join("://, "));
            return Err(bad(format!(
                "must start with one of {all}://, as in {usual}://host/"
            )));
        }
        // The parser would drop these without a word.
        if text.trim().contains(char::is_control) {
            return Err(bad("holds a control character".into()));
        }
        let mut url =
            Url::parse(text).map_err(|error| bad(format!("is not valid ({error}); {ESCAPES}")))?;

        // In `ftp://me:12/34@host` the parser sees a port and a path where the user meant a password.
        let after_scheme = text.split_once("://").map_or("", |(_, rest)| rest);
        let authority_end = after_scheme
            .find(['/', '?', '\\'])
            .unwrap_or(after_scheme.len());
        let (authority, rest) = after_scheme.split_at(authority_end);
        if url.fragment().is_some() || (authority.contains(':') && rest.contains('@')) {
            return Err(bad(format!("is ambiguous; {ESCAPES}")));
        }

        let password = percent_decode_str(url.password().unwrap_or_default())
            .decode_utf8()
            .map_err(|_| bad("has a password that is not UTF-8".into()))
            .map(Secret::new)?;
        // This fails only for a URL without a host, which has no password either.
        let _ = url.set_password(None);
        Ok(Self { url, password })
    }

    /// Takes `password` unless the URL had one.
    pub fn or_password(mut self, password: Option<Secret>) -> Self {
        self.password = self.password.or(password);
        self
    }

    /// Without a password, takes the login from `$NETRC` or `~/.netrc`, if an entry names this host
    /// and the URL names no other user. A `default` entry is never used.
    pub fn or_netrc(self) -> Result<Self, Fault> {
        let path = Netrc::get_file().filter(|_| self.password.is_none());
        let Some(path) = path else { return Ok(self) };
        // The parser's own errors quote the file.
        let netrc = Netrc::from_file(&path).map_err(|_| {
            let message = format!("cannot read {} as a netrc file", path.display());
            Fault::new(Reason::BadInput, message)
        })?;
        Ok(self.with_login_from(&netrc))
    }

    fn with_login_from(mut self, netrc: &Netrc) -> Self {
        let entry = netrc
            .hosts
            .iter()
            .find(|(host, _)| *host != "default" && host.eq_ignore_ascii_case(self.host()));
        if let Some((_, entry)) = entry
            && self.user().is_none_or(|user| user == entry.login)
        {
            let login = utf8_percent_encode(&entry.login, NON_ALPHANUMERIC).to_string();
            if self.user().is_some() || self.url.set_username(&login).is_ok() {
                self.password = Secret::new(&entry.password);
            }
        }
        self
    }

    /// A name, or an address without brackets. Empty if the URL has none.
    pub fn host(&self) -> &str {
        self.url
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']'])
    }

    pub fn user(&self) -> Option<Cow<'_, str>> {
        Some(percent_decode_str(self.url.username()).decode_utf8_lossy())
            .filter(|user| !user.is_empty())
    }

    /// The path's exact bytes.
    pub fn path(&self) -> Vec<u8> {
        percent_decode_str(self.url.path()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Remote, Fault> {
        Remote::parse(text, &["ftp", "redis"])
    }

    #[test]
    fn password_is_parted_from_the_url() {
        let remote = parse("FTP://a%40b:p%2F@ss@[::1]:2121/x%FF y").unwrap();
        assert_eq!(remote.url.as_str(), "ftp://a%40b@[::1]:2121/x%FF%20y");
        assert_eq!(remote.password.as_ref().unwrap().expose(), "p/@ss");
        assert_eq!((remote.host(), &*remote.user().unwrap()), ("::1", "a@b"));
        assert_eq!(remote.path(), b"/x\xff y");
        assert_eq!(
            parse("redis://:pw@h/0").unwrap().url.as_str(),
            "redis://h/0"
        );
    }

    #[test]
    fn refusal_never_quotes_what_may_be_a_password() {
        for text in [
            "me:MARK@host",
            "http://me:MARK@host",
            "ftp://me:MARK/x@host",
            "ftp://me:12/MARK@host",
            "ftp://me:21/MARK@host",
            "ftp://me:/MARK@host",
            "ftp://me:a@b/MARK@host",
            "ftp://me:12#MARK@host",
            "redis://me:12?MARK@host",
            "ftp://me:MARK@host/a\nb",
        ] {
            let fault = parse(text).unwrap_err();
            assert_eq!(fault.reason, Reason::BadUrl);
            assert!(!fault.message.contains("MARK"), "{text}");
        }
    }

    #[test]
    fn netrc_serves_only_the_host_and_user_that_it_names() {
        let netrc: Netrc = "machine a login me password one\ndefault login me password two"
            .parse()
            .unwrap();
        let login = |text| {
            let remote = parse(text).unwrap().with_login_from(&netrc);
            (remote.url.to_string(), remote.password)
        };
        assert_eq!(login("ftp://a"), ("ftp://me@a/".into(), Secret::new("one")));
        assert_eq!(login("ftp://you@a").1, None);
        assert_eq!(login("ftp://me@b").1, None);
        assert_eq!(login("ftp://default").1, None);
    }
}
