//! What a port shows, and whom it lets in.

use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::Port;
use super::material::{Material, provider};
use crate::config::Security;

/// A node offers this by ALPN at an HTTP port, to be shown the certificate that is for nodes.
pub const NODE_PROTOCOL: &[u8] = b"plait-node";
const UNKNOWN_ISSUER: Error = Error::InvalidCertificate(CertificateError::UnknownIssuer);

#[derive(Debug)]
pub struct Porter {
    material: Arc<ArcSwap<Material>>,
    port: Port,
    asks: bool,
    insists: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Porter {
    pub fn new(material: Arc<ArcSwap<Material>>, port: Port, security: &Security) -> Self {
        let takes_nodes = port != Port::Kafka && security.peer_tls.is_some();
        Self {
            material,
            port,
            asks: takes_nodes || security.client_ca.is_some(),
            insists: port == Port::Peer || security.requires_client_cert,
            algorithms: provider().signature_verification_algorithms,
        }
    }
}

impl ResolvesServerCert for Porter {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut offered = hello.alpn().into_iter().flatten();
        match self.port == Port::Peer || offered.any(|name| name == NODE_PROTOCOL) {
            true => self.material.load().for_nodes.clone(),
            false => self.material.load().for_clients.clone(),
        }
    }
}

impl ResolvesClientCert for Porter {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.material.load().for_nodes.clone()
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// The part of both verifiers that checks that the other end holds its certificate's key.
macro_rules! checks_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signed, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Porter {
    checks_signatures!();

    fn offer_client_auth(&self) -> bool {
        self.asks
    }

    fn client_auth_mandatory(&self) -> bool {
        self.insists
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.material.load().hints
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let material = self.material.load();
        let [as_user, as_node] = [&material.users, &material.nodes].map(|trust| {
            trust
                .as_ref()
                .map_or(Err(UNKNOWN_ISSUER), |it| it.check(own, rest))
        });
        let verdict = match as_user {
            // The clients' CA may itself be from the nodes'.
            Ok(()) if self.port == Port::Peer => Err(UNKNOWN_ISSUER),
            Err(error) if self.port == Port::Peer || error == UNKNOWN_ISSUER => as_node,
            verdict => verdict,
        };
        verdict.map(|()| ClientCertVerified::assertion())
    }
}

/// The name is not checked. Every holder of a certificate from `peer_ca` is trusted as a node, so
/// it would keep nobody out, and would stop a node from coming back at a new address.
impl ServerCertVerifier for Porter {
    checks_signatures!();

    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let material = self.material.load();
        let is_users = material
            .users
            .as_ref()
            .is_some_and(|it| it.check(own, rest).is_ok());
        let nodes = material.nodes.as_ref().filter(|_| !is_users);
        let (roots, own) = (
            &nodes.ok_or(UNKNOWN_ISSUER)?.roots,
            ParsedCertificate::try_from(own)?,
        );
        verify_server_cert_signed_by_trust_anchor(&own, roots, rest, now, self.algorithms.all)?;
        Ok(ServerCertVerified::assertion())
    }
}
