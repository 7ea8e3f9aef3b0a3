//! Mutual TLS, with the certificate that the controller keeps in a Secret for the agents.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use lattice_common::{
    cluster::call,
    model::peers::{self, Roster},
};
use tokio::{sync::watch, time::timeout};
use tokio_rustls::{
    TlsAcceptor, TlsConnector,
    rustls::{
        ClientConfig, RootCertStore, ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
        version::TLS13,
    },
};

use super::wire::PROTOCOL;

const RETRY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Identity {
    pub(super) acceptor: TlsAcceptor,
    pub(super) connector: TlsConnector,
}

impl Identity {
    fn of(secret: &Secret) -> anyhow::Result<Self> {
        let field = |key: &str| {
            let found = secret.data.as_ref().and_then(|data| data.get(key));
            found.map(|bytes| bytes.0.as_slice()).with_context(|| format!("it has no {key}"))
        };
        let mut roots = RootCertStore::empty();
        for authority in CertificateDer::pem_slice_iter(field("ca.crt")?) {
            roots.add(authority?)?;
        }
        let roots = Arc::new(roots);
        let chain: Vec<_> =
            CertificateDer::pem_slice_iter(field("tls.crt")?).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(field("tls.key")?)?;
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier.build()?)
            .with_single_cert(chain.clone(), key.clone_key())?;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        server.alpn_protocols = vec![PROTOCOL.to_vec()];
        client.alpn_protocols = vec![PROTOCOL.to_vec()];
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}

/// Reads the Secret whenever the roster says that it has changed.
pub(super) async fn follow(
    secrets: Api<Secret>,
    mut roster: watch::Receiver<Option<Roster>>,
    into: watch::Sender<Option<Identity>>,
) {
    let mut loaded = None;
    loop {
        let wanted =
            roster.borrow_and_update().as_ref().and_then(|roster| roster.secret_version.clone());
        if wanted.is_some() && wanted != loaded {
            let secret = call(secrets.get(peers::NAME)).await;
            match secret.map_err(anyhow::Error::from).and_then(|secret| Identity::of(&secret)) {
                Ok(identity) => {
                    into.send_replace(Some(identity));
                    loaded = wanted;
                }
                Err(error) => tracing::warn!(%error, "cannot use the Secret {}", peers::NAME),
            }
        }
        if let Ok(Err(_)) = timeout(RETRY, roster.changed()).await {
            return;
        }
    }
}
