//! The server's certificate, and who may call it. The files are read again every second, so both
//! can be renewed while it runs.

use std::{convert::Infallible, path::Path, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use http::{HeaderMap, header::AUTHORIZATION};
use rustls::ServerConfig;
use subtle::ConstantTimeEq;

use super::{Config, Shared, listen::Peer, methods::Access};
use crate::base::{Fault, Reason, Secret, blocking, small, tls};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

struct Loaded {
    tls: Option<Arc<ServerConfig>>,
    full_tokens: Vec<Secret>,
    read_tokens: Vec<Secret>,
}

pub(super) struct Credentials {
    config: Config,
    shared: Shared,
    loaded: ArcSwap<Loaded>,
    /// Settled at the start, so that an emptied file admits nobody, never everybody.
    needs_token: bool,
}

impl Credentials {
    pub fn load(config: &Config, shared: &Shared) -> Result<Self, Fault> {
        let loaded = Loaded {
            tls: load_tls(config)?,
            full_tokens: shared.tokens()?,
            read_tokens: read_tokens(config.read_token_file.as_deref())?,
        };
        let needs_token = !(loaded.full_tokens.is_empty() && loaded.read_tokens.is_empty());
        if !needs_token && (shared.token_file.is_some() || config.read_token_file.is_some()) {
            return Err(Fault::new(
                Reason::BadInput,
                "the token files hold no token; write one on each line",
            ));
        }
        Ok(Self {
            config: config.clone(),
            shared: shared.clone(),
            loaded: ArcSwap::from_pointee(loaded),
            needs_token,
        })
    }

    pub fn are_required(&self) -> bool {
        self.needs_token || self.config.client_ca.is_some()
    }

    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.loaded.load().tls.clone()
    }

    /// A caller needs every kind of credential that the server is set up for.
    pub fn admit(
        &self,
        needs: Access,
        peer: Option<&Peer>,
        headers: &HeaderMap,
    ) -> Result<(), Fault> {
        let refuse = |message| Err(Fault::new(Reason::NotAuthenticated, message));
        if needs == Access::Open {
            return Ok(());
        }
        if self.config.client_ca.is_some() && !peer.is_some_and(|peer| peer.vouched_for) {
            return refuse("this server needs a client certificate");
        }
        if !self.needs_token {
            return Ok(());
        }
        let Some(offered) = bearer_token(headers) else {
            return refuse(
                "this server needs a token: send `authorization: Bearer TOKEN`, or give the command HAULYARD_TOKEN",
            );
        };
        let among = |tokens: &[Secret]| {
            tokens
                .iter()
                .any(|token| token.expose().as_bytes().ct_eq(offered).into())
        };
        let loaded = self.loaded.load();
        if among(&loaded.full_tokens) {
            Ok(())
        } else if !among(&loaded.read_tokens) {
            refuse("this server does not know that token")
        } else if needs == Access::Read {
            Ok(())
        } else {
            Err(Fault::new(
                Reason::ReadOnlyToken,
                "that token is read-only, and this method changes something",
            ))
        }
    }

    /// Takes up changed files, until dropped. What cannot be loaded, as between the writing of a
    /// certificate and of its key, stays as it was.
    pub async fn renew(self: Arc<Self>) -> Infallible {
        let mut seen = None;
        loop {
            let this = self.clone();
            seen = blocking(move || {
                let contents = this.file_contents();
                if seen.as_ref() != Some(&contents) {
                    this.reload();
                }
                if seen.is_some_and(|seen| seen != contents) {
                    tracing::info!("credential files changed");
                }
                Some(contents)
            })
            .await;
            tokio::time::sleep(RENEWAL_INTERVAL).await;
        }
    }

    fn file_contents(&self) -> [Option<Vec<u8>>; 5] {
        let Config {
            tls_cert,
            tls_key,
            client_ca,
            read_token_file,
            ..
        } = &self.config;
        [
            tls_cert,
            tls_key,
            client_ca,
            read_token_file,
            &self.shared.token_file,
        ]
        .map(|path| small::read(path.as_ref()?).ok())
    }

    fn reload(&self) {
        fn or_keep<T: Clone>(new: Result<T, Fault>, old: &T) -> T {
            new.unwrap_or_else(|fault| {
                tracing::warn!("keeping the credentials in use: {fault}");
                old.clone()
            })
        }
        let old = self.loaded.load();
        self.loaded.store(Arc::new(Loaded {
            tls: or_keep(load_tls(&self.config), &old.tls),
            full_tokens: or_keep(self.shared.tokens(), &old.full_tokens),
            read_tokens: or_keep(
                read_tokens(self.config.read_token_file.as_deref()),
                &old.read_tokens,
            ),
        }));
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme
        .eq_ignore_ascii_case(b"bearer ")
        .then(|| token.trim_ascii())
}

fn load_tls(config: &Config) -> Result<Option<Arc<ServerConfig>>, Fault> {
    let (certificate, key) = match (&config.tls_cert, &config.tls_key, &config.client_ca) {
        (Some(certificate), Some(key), _) => (certificate, key),
        (None, None, None) => return Ok(None),
        _ => {
            return Err(Fault::bad_request(
                "TLS needs both --tls-cert and --tls-key",
            ));
        }
    };
    let identity = tls::Identity { certificate, key };
    Ok(Some(Arc::new(tls::server(
        identity,
        config.client_ca.as_deref(),
    )?)))
}

/// One token a line. Blank lines, and lines that start with `#`, are not tokens.
pub fn read_tokens(path: Option<&Path>) -> Result<Vec<Secret>, Fault> {
    let Some(path) = path else {
        return Ok(Vec::new());
    };
    let text = small::read_text(path)?;
    let mut tokens = Vec::new();
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.starts_with('#') {
            continue;
        }
        // Otherwise a heading, or a note after a token, would itself let a caller in.
        if !line.bytes().all(|byte| byte.is_ascii_graphic()) {
            let message = format!(
                "line {number} of {} is not a token: tokens are ASCII without spaces, and comments start with #",
                path.display()
            );
            return Err(Fault::new(Reason::BadInput, message));
        }
        tokens.extend(Secret::new(line));
    }
    Ok(tokens)
}
