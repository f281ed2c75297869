//! A TLS server with a certificate of its own making, and `ureq` against it.

use std::process::Command;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::NamedTempFile;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::http_server::Server;
use crate::overlap::{CALLS, alone, overlap};
use crate::ureq_client::get;

#[allow(deprecated, reason = "ring lacks post-quantum algorithms, but is the quickest to build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A server for 127.0.0.1, and the file that holds its certificate.
pub fn server() -> (Server, NamedTempFile) {
    let (key, certificate) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
    let options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 \
        -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let mut openssl = Command::new("openssl");
    openssl.args(options.split_whitespace()).arg("-keyout").arg(key.path());
    let output = openssl.arg("-out").arg(certificate.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let chain = vec![CertificateDer::from_pem_file(&certificate).unwrap()];
    let key = PrivateKeyDer::from_pem_file(&key).unwrap();
    let config =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key);
    let config = Arc::new(config.unwrap());
    let server = Server::over(move |stream| {
        stream.set_nodelay(true).unwrap();
        Box::new(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream))
    });
    (server, certificate)
}

#[test]
fn ureq_calls_overlap() {
    alone(|| {
        let (server, certificate) = server();
        let root = Certificate::from_pem(&std::fs::read(certificate).unwrap()).unwrap();
        let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&[root]));
        let tls = tls.unversioned_rustls_crypto_provider(provider()).build();
        let agent = ureq::Agent::config_builder().proxy(None).tls_config(tls).build().into();
        let port = server.port();
        let call = move |index| get(&agent, format!("https://127.0.0.1:{port}/{index}")).unwrap();
        overlap(call, || server.answer_together(CALLS));
    });
}
