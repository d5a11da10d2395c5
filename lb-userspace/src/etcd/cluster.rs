//! Where etcd is, and how to prove who is who.

use std::{fmt, path::PathBuf, str::FromStr, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use hyper::Uri;
use tokio_rustls::{
    TlsConnector,
    rustls::pki_types::{PrivateKeyDer, pem::PemObject},
};

use crate::{
    control::Failure,
    tls::{certificates, trusting},
};

const PORT: u16 = 2379;

#[derive(clap::Args)]
pub struct Follow {
    /// An etcd member, such as `https://10.0.0.5:2379`. Repeat it, or put commas between several
    #[arg(long, env = "WEIR_ETCD", value_name = "URL", value_delimiter = ',', requires = "key")]
    etcd: Vec<Member>,
    /// The key in etcd that holds the services
    #[arg(long, env = "WEIR_ETCD_KEY", requires = "etcd", value_parser = key)]
    key: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
}

#[derive(clap::Args, Default, PartialEq)]
pub(super) struct Credentials {
    /// Trust this PEM file's certificates for etcd, instead of the system's
    #[arg(long = "etcd-ca", env = "WEIR_ETCD_CA", value_name = "FILE", requires = "etcd")]
    ca: Option<PathBuf>,
    /// Show etcd this client certificate, in PEM
    #[arg(long = "etcd-cert", env = "WEIR_ETCD_CERT", value_name = "FILE", requires = "etcd")]
    cert: Option<PathBuf>,
    /// The client certificate's private key, unless it is in the same file
    #[arg(
        long = "etcd-cert-key",
        env = "WEIR_ETCD_CERT_KEY",
        value_name = "FILE",
        requires = "cert"
    )]
    cert_key: Option<PathBuf>,
}

fn key(text: &str) -> Result<String> {
    ensure!(
        !text.is_empty() && !text.contains(char::is_control),
        "write some text on one line, such as /weir/edge"
    );
    Ok(text.to_owned())
}

pub struct Cluster {
    pub(super) members: Vec<Member>,
    pub(super) key: String,
    pub(super) credentials: Credentials,
}

impl Follow {
    /// `None` if no etcd was named.
    pub fn cluster(self) -> Result<Option<Cluster>> {
        let Self { etcd: members, key: Some(key), credentials } = self else { return Ok(None) };
        if credentials != Credentials::default() {
            if let Some(plain) = members.iter().find(|member| !member.tls) {
                bail!(Failure::usage(format!(
                    "{plain} would not use the certificates that were given; write https://"
                )));
            }
            credentials.connector().map_err(|error| Failure::usage(format!("{error:#}")))?;
        }
        Ok(Some(Cluster { members, key, credentials }))
    }
}

impl Credentials {
    /// It reads the files each time, so that renewed certificates need no restart.
    pub fn connector(&self) -> Result<TlsConnector> {
        let builder = trusting(self.ca.as_deref())?;
        let config = match &self.cert {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let (chain, key_path) =
                    (certificates(path)?, self.cert_key.as_ref().unwrap_or(path));
                let key = PrivateKeyDer::from_pem_file(key_path).with_context(|| {
                    format!(
                        "cannot read a private key (--etcd-cert-key) from {}",
                        key_path.display()
                    )
                })?;
                builder.with_client_auth_cert(chain, key).with_context(|| {
                    format!("cannot use {} with the key in {}", path.display(), key_path.display())
                })?
            }
        };
        Ok(Arc::new(config).into())
    }
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub tls: bool,
    /// An IPv6 address is in brackets.
    host: String,
    pub port: u16,
}

impl Member {
    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

impl FromStr for Member {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write http:// or https://, a host and a port, and nothing more";
        let url: Uri = text.trim().parse().map_err(|_| FORM)?;
        let (Some(scheme @ ("http" | "https")), Some(authority), "/", None) =
            (url.scheme_str(), url.authority(), url.path(), url.query())
        else {
            return Err(FORM);
        };
        let host = authority.host();
        let port = match authority.as_str().strip_prefix(host).filter(|_| !host.is_empty()) {
            Some("") => PORT,
            rest => rest.and_then(|rest| rest.strip_prefix(':')?.parse().ok()).ok_or(FORM)?,
        };
        Ok(Self { tls: scheme == "https", host: host.to_owned(), port })
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.authority())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_a_scheme_a_host_and_perhaps_a_port() {
        let read = |text: &str| text.parse().ok().map(|member: Member| member.to_string());
        assert_eq!(read(" https://etcd.example/").unwrap(), "https://etcd.example:2379");
        assert_eq!(read("http://[2001:db8::5]:80").unwrap(), "http://[2001:db8::5]:80");
        for text in ["", "a:2379", "ftp://a", "http://a/v3", "http://me:pw@a", "http://a:99999"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
