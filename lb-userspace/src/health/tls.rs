//! TLS for the `https` and `grpc` checks.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use tokio_rustls::{
    TlsConnector,
    rustls::{
        DigitallySignedStruct, Error, SignatureScheme,
        client::{
            Resumption,
            danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        },
        pki_types::{CertificateDer, ServerName, UnixTime},
    },
};

use crate::{
    config::{Method, Tls},
    tls::{builder, provider, trusting},
};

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

fn connector(tls: &Tls, protocol: &str) -> Result<TlsConnector> {
    let mut config = match tls {
        Tls::Unverified => {
            builder()?.dangerous().with_custom_certificate_verifier(Arc::new(Credulous))
        }
        Tls::SystemRoots => trusting(None)?,
        Tls::CaFile(path, _) => trusting(Some(path))?,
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
