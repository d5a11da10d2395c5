//! What the TLS clients share: health checks, and etcd's.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tokio_rustls::rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier,
    client::WantsClientCert,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, pem::PemObject},
};

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, and needs no C++ or CMake to build"
)]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

pub fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    Ok(ClientConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?)
}

/// It trusts the certificates of this file, or else the system's.
pub fn trusting(file: Option<&Path>) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match file {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    Ok(builder()?.with_root_certificates(roots))
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!all.is_empty(), "cannot read certificates from {}: it has none", path.display());
    Ok(all)
}
