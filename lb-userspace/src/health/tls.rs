//! TLS for the `https` and `grpc` checks.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
        client::{
            Resumption,
            danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        },
        crypto::{CryptoProvider, ring},
        pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    },
};

use crate::config::{Method, Tls};

/// Reads each set of roots once, however many backends use it.
#[derive(Default)]
pub struct Connectors(HashMap<(Tls, &'static str), TlsConnector>);

impl Connectors {
    pub fn get(&mut self, method: &Method) -> Result<Option<TlsConnector>> {
        let key = match method {
            Method::Http { tls: Some(tls), .. } => (tls.clone(), "http/1.1"),
            Method::Grpc { tls: Some(tls), .. } => (tls.clone(), "h2"),
            _ => return Ok(None),
        };
        if !self.0.contains_key(&key) {
            self.0.insert(key.clone(), connector(&key.0, key.1)?);
        }
        Ok(self.0.get(&key).cloned())
    }
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, and a probe has no secret to keep"
)]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

fn connector(tls: &Tls, protocol: &str) -> Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?;
    let trusting = |certificates: Vec<_>| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        builder.clone().with_root_certificates(roots)
    };
    let mut config = match tls {
        Tls::Unverified => {
            builder.clone().dangerous().with_custom_certificate_verifier(Arc::new(Credulous))
        }
        Tls::SystemRoots => trusting(rustls_native_certs::load_native_certs().certs),
        Tls::CaFile(path, _) => trusting(
            CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .with_context(|| format!("cannot read {}", path.display()))?,
        ),
    }
    .with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    // A resumed session shows no certificate, so one that had expired would go unnoticed.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}

/// For `verify: false`.
#[derive(Debug)]
struct Credulous;

impl ServerCertVerifier for Credulous {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
