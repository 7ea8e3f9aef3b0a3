//! Throwaway certificates for the control plane.

use std::{fs, path::Path};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// The API server verifies a client's certificate on every request. On a larger curve, that alone is
/// a third of its work.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Writes `ca.crt`, `server.{crt,key}`, `admin.{crt,key}` and `sa.{key,pub}`.
pub(crate) fn generate(folder: &Path) -> anyhow::Result<()> {
    let named = |name: &str, hosts: &[&str]| {
        let mut params =
            CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, name);
        anyhow::Ok(params)
    };
    let mut authority = named("lab-ca", &[])?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;
    fs::write(folder.join("ca.crt"), authority.pem())?;
    let mut admin = named("admin", &[])?;
    admin.distinguished_name.push(DnType::OrganizationName, "system:masters");
    for (name, params) in [("server", named("kube-apiserver", &["127.0.0.1"])?), ("admin", admin)] {
        let key = new_key()?;
        fs::write(folder.join(format!("{name}.crt")), params.signed_by(&key, &authority)?.pem())?;
        fs::write(folder.join(format!("{name}.key")), key.serialize_pem())?;
    }
    let signing = new_key()?;
    fs::write(folder.join("sa.pub"), signing.public_key_pem())?;
    Ok(fs::write(folder.join("sa.key"), signing.serialize_pem())?)
}
