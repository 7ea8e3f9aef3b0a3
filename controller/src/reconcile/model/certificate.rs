//! The Secret by which this cluster's agents know each other.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use lattice_common::{api::names, model::peers};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::{
    reconcile::{Context, context::named},
    writer::{Change, Object, Priority},
};

/// Creates it if it is missing. Returns the version of the one that is there.
pub(super) fn ensure(context: &Context<'_>) -> Option<String> {
    let (secrets, namespace) = (&context.cache.secrets, &context.options.namespace);
    if let Some(secret) = secrets.get(namespace, peers::NAME) {
        return secret.resource_version();
    }
    let object = Object::new(secrets.kind, namespace, peers::NAME);
    context.writes.submit(object.target().write("create", Priority::Work), || {
        let secret = generate().inspect_err(|error| tracing::error!(%error, "cannot make a key"));
        Change::of(secret.map(|secret| object.create(&secret)))
            .noting("made the agents' certificate")
    });
    None
}

/// The authority's key is dropped, so nothing else can ever be signed with it.
fn generate() -> Result<Secret, rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, peers::NAME);
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (key, mut agent) =
        (KeyPair::generate()?, CertificateParams::new([peers::SERVER_NAME.into()])?);
    agent.distinguished_name.push(DnType::CommonName, peers::SERVER_NAME);
    let fields = [
        ("ca.crt", authority.pem()),
        ("tls.crt", agent.signed_by(&key, &authority)?.pem()),
        ("tls.key", key.serialize_pem()),
    ];
    let data = fields.map(|(name, pem)| (name.to_owned(), ByteString(pem.into_bytes())));
    let mut secret =
        Secret { metadata: named(peers::NAME), data: Some(data.into()), ..Secret::default() };
    let (label, us) = names::MANAGED_BY_LABEL;
    secret.labels_mut().insert(label.to_owned(), us.to_owned());
    Ok(secret)
}
