//! The TLS configuration for a target.

use std::sync::Arc;

use rustls::SignatureScheme;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore};

use crate::plan::{Tls, Transport};

pub struct Connector {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Connector {
    pub fn new(tls: &Tls, transport: Transport) -> Result<Self, String> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        let builder = if tls.verify {
            builder.with_root_certificates(roots(tls.ca_file.as_deref())?)
        } else {
            let schemes = builder.crypto_provider().signature_verification_algorithms;
            let verifier = Arc::new(TrustAnyone(schemes.supported_schemes()));
            builder.dangerous().with_custom_certificate_verifier(verifier)
        };
        let mut config = match (&tls.cert_file, &tls.key_file) {
            (Some(cert), Some(key)) => {
                let private = PrivateKeyDer::from_pem_file(key)
                    .map_err(|error| format!("{key} is not an unencrypted PEM key: {error}"))?;
                builder
                    .with_client_auth_cert(certificates(cert)?, private)
                    .map_err(|error| format!("{key} does not fit {cert}: {error}"))?
            }
            _ => builder.with_no_client_auth(),
        };
        let protocol = if transport == Transport::Grpc { "h2" } else { "http/1.1" };
        config.alpn_protocols = vec![protocol.into()];
        let name = ServerName::try_from(tls.server_name.clone())
            .map_err(|_| format!("{:?} is not a valid TLS server name", tls.server_name))?;
        Ok(Self { config: Arc::new(config), name })
    }

    pub fn connect(&self) -> std::io::Result<ClientConnection> {
        ClientConnection::new(self.config.clone(), self.name.clone()).map_err(std::io::Error::other)
    }
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| format!("cannot read certificates from {path}: {error}"))?;
    if found.is_empty() {
        return Err(format!("{path} holds no PEM certificate"));
    }
    Ok(found)
}

fn roots(ca_file: Option<&str>) -> Result<RootCertStore, String> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(match ca_file {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    Ok(store)
}

/// Used only when the user turns verification off.
#[derive(Debug)]
struct TrustAnyone(Vec<SignatureScheme>);

impl ServerCertVerifier for TrustAnyone {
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
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_tls12_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
