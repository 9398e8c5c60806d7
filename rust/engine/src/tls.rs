//! The TLS configuration for a target. It is OpenSSL's, so that what curl accepts is accepted:
//! self-signed and version 1 certificates, names in the subject alone, and every curve.

use std::net::IpAddr;
use std::path::Path;

use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslMethod, SslMode, SslOptions, SslVerifyMode, SslVersion,
};
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};
use openssl::x509::{X509, X509StoreContextRef, X509VerifyResult};

use crate::plan::{Tls, Transport};

/// SSL_OP_IGNORE_UNEXPECTED_EOF. Many servers close without close_notify, and HTTP frames itself.
const IGNORE_UNEXPECTED_EOF: SslOptions = SslOptions::from_bits_retain(1 << 7);
/// X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH.
const MISMATCHES: [i32; 2] = [62, 64];

pub struct Connector {
    context: SslContext,
    /// None for an address, which is not sent (RFC 6066).
    name: Option<String>,
}

impl Connector {
    pub fn new(tls: &Tls, transport: Transport) -> Result<Self, String> {
        let name = &tls.server_name;
        let mut builder = configured(tls, transport)
            .ok()
            .filter(|_| !name.is_empty() && name.len() < 256 && !name.contains(['\0', ' ']))
            .ok_or_else(|| format!("{name:?} is not a valid TLS server name"))?;
        match &tls.ca_file {
            _ if !tls.verify => {}
            Some(path) => {
                for certificate in certificates(path)? {
                    builder.cert_store_mut().add_cert(certificate).map_err(|e| reason(&e))?;
                }
            }
            None => trust_the_system(&mut builder),
        }
        if let (Some(cert), Some(key)) = (&tls.cert_file, &tls.key_file) {
            identify(&mut builder, cert, key)?;
        }
        let name = name.parse::<IpAddr>().is_err().then(|| name.clone());
        Ok(Self { context: builder.build(), name })
    }

    pub fn connect(&self) -> std::io::Result<Ssl> {
        let mut ssl = Ssl::new(&self.context)?;
        if let Some(name) = &self.name {
            ssl.set_hostname(name)?;
        }
        ssl.set_connect_state();
        Ok(ssl)
    }
}

fn configured(tls: &Tls, transport: Transport) -> Result<SslContextBuilder, ErrorStack> {
    let mut builder = SslContext::builder(SslMethod::tls_client())?;
    builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    builder.set_options(IGNORE_UNEXPECTED_EOF | SslOptions::NO_COMPRESSION);
    builder.set_mode(
        SslMode::AUTO_RETRY
            | SslMode::ENABLE_PARTIAL_WRITE
            | SslMode::ACCEPT_MOVING_WRITE_BUFFER
            | SslMode::RELEASE_BUFFERS,
    );
    // One system call for a record, instead of one for its header and one for the rest.
    builder.set_read_ahead(true);
    builder.set_alpn_protos(if transport == Transport::Http {
        b"\x08http/1.1"
    } else {
        b"\x02h2"
    })?;
    if !tls.verify {
        builder.set_verify(SslVerifyMode::NONE);
        return Ok(builder);
    }
    let rules = builder.verify_param_mut();
    // Whatever the user named as trusted is trusted, though it be no root.
    rules.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    rules.set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
    let name = tls.server_name.trim_end_matches('.').to_owned();
    match name.parse() {
        Ok(address) => rules.set_ip(address)?,
        Err(_) => rules.set_host(&name)?,
    }
    builder.set_verify_callback(SslVerifyMode::PEER, move |sound, check| {
        let excused = !sound && only_the_subject_names(&name, check);
        if excused {
            check.set_error(X509VerifyResult::OK);
        }
        sound || excused
    });
    Ok(builder)
}

/// curl looks in the subject of a certificate that lists no names. OpenSSL does so itself for a
/// host name before version 4, and never for an address. Every other check still follows.
fn only_the_subject_names(host: &str, check: &X509StoreContextRef) -> bool {
    MISMATCHES.contains(&check.error().as_raw())
        && check.current_cert().is_some_and(|certificate| {
            let name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).last();
            certificate.subject_alt_names().is_none()
                && name.is_some_and(|name| {
                    name.data().as_slice().eq_ignore_ascii_case(host.as_bytes())
                })
        })
}

/// `SSL_CERT_FILE` and `SSL_CERT_DIR` come first, as elsewhere.
fn trust_the_system(builder: &mut SslContextBuilder) {
    let found = openssl_probe::probe();
    // A store that cannot be read trusts nobody, which the handshake then reports.
    let _ = builder.load_verify_locations(found.cert_file.as_deref(), None);
    for folder in &found.cert_dir {
        let _ = builder.load_verify_locations(None, Some(Path::new(folder)));
    }
}

fn identify(builder: &mut SslContextBuilder, cert: &str, key: &str) -> Result<(), String> {
    let pem = std::fs::read(key).map_err(|error| format!("cannot read {key}: {error}"))?;
    // With no passphrase at all, OpenSSL would ask for one on the terminal.
    let private = PKey::private_key_from_pem_passphrase(&pem, b"")
        .map_err(|_| format!("{key} is not an unencrypted PEM key"))?;
    let mut chain = certificates(cert)?.into_iter();
    let unusable = |error| format!("{cert} cannot be used: {}", reason(&error));
    builder.set_certificate(&chain.next().expect("there is at least one")).map_err(unusable)?;
    chain.try_for_each(|issuer| builder.add_extra_chain_cert(issuer)).map_err(unusable)?;
    let fits = builder.set_private_key(&private).and_then(|()| builder.check_private_key());
    fits.map_err(|_| format!("{key} does not fit {cert}"))
}

fn certificates(path: &str) -> Result<Vec<X509>, String> {
    let unreadable = |cause: String| format!("cannot read certificates from {path}: {cause}");
    let pem = std::fs::read(path).map_err(|error| unreadable(error.to_string()))?;
    let found = X509::stack_from_pem(&pem).map_err(|error| unreadable(reason(&error)))?;
    if found.is_empty() {
        return Err(format!("{path} holds no PEM certificate"));
    }
    Ok(found)
}

/// Without the file names and line numbers of OpenSSL's own source.
pub fn reason(stack: &ErrorStack) -> String {
    stack.errors().iter().find_map(|error| error.reason()).unwrap_or("TLS failed").into()
}
