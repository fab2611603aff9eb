//! TLS settings from PEM files. Certificates are always verified.

use std::{fmt::Display, path::Path, sync::Arc};

use rustls::{
    ClientConfig, ConfigBuilder, ConfigSide, RootCertStore, ServerConfig, WantsVerifier,
    WantsVersions,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

use super::{Fault, Reason, small};

/// The files of a certificate chain and its private key.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    pub certificate: &'a Path,
    pub key: &'a Path,
}

/// Trusts the system's authorities and those in `ca_file`.
pub fn client(ca_file: Option<&Path>, identity: Option<Identity>) -> Result<ClientConfig, Fault> {
    let mut roots = ca_file.map_or(Ok(RootCertStore::empty()), authorities)?;
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder = with_versions(ClientConfig::builder_with_provider(provider()))
        .with_root_certificates(roots);
    match identity {
        None => Ok(builder.with_no_client_auth()),
        Some(Identity { certificate, key }) => builder
            .with_client_auth_cert(certificates(certificate)?, private_key(key)?)
            .map_err(|error| unusable(key, error)),
    }
}

/// With `client_ca`, a certificate that a client offers must come from it. One that offers none
/// still connects, since health checks need no credentials; each call is then judged by itself.
pub fn server(identity: Identity, client_ca: Option<&Path>) -> Result<ServerConfig, Fault> {
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            WebPkiClientVerifier::builder_with_provider(Arc::new(authorities(path)?), provider())
                .allow_unauthenticated()
                .build()
                .map_err(|error| unusable(path, error))?
        }
    };
    let mut config = with_versions(ServerConfig::builder_with_provider(provider()))
        .with_client_cert_verifier(verifier)
        .with_single_cert(
            certificates(identity.certificate)?,
            private_key(identity.key)?,
        )
        .map_err(|error| unusable(identity.key, error))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn with_versions<S: ConfigSide>(
    builder: ConfigBuilder<S, WantsVersions>,
) -> ConfigBuilder<S, WantsVerifier> {
    builder
        .with_safe_default_protocol_versions()
        .expect("aws-lc has TLS 1.2 and 1.3")
}

fn authorities(path: &Path) -> Result<RootCertStore, Fault> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots
            .add(certificate)
            .map_err(|error| unusable(path, error))?;
    }
    Ok(roots)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Fault> {
    CertificateDer::pem_slice_iter(&small::read(path)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| unusable(path, "it holds no whole PEM certificate"))
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, Fault> {
    // The parser's own errors quote the file.
    PrivateKeyDer::from_pem_slice(&small::read(path)?)
        .map_err(|_| unusable(path, "it holds no unencrypted PEM private key"))
}

fn unusable(path: &Path, why: impl Display) -> Fault {
    let message = format!("cannot use {} for TLS: {why}", path.display());
    Fault::new(Reason::BadInput, message)
}
