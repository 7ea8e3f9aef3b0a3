//! Throwaway certificates for the control plane.

use std::{fs, path::Path};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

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
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    fs::write(folder.join("ca.crt"), authority.pem())?;
    let mut admin = named("admin", &[])?;
    admin.distinguished_name.push(DnType::OrganizationName, "system:masters");
    for (name, params) in [("server", named("kube-apiserver", &["127.0.0.1"])?), ("admin", admin)] {
        let key = KeyPair::generate()?;
        fs::write(folder.join(format!("{name}.crt")), params.signed_by(&key, &authority)?.pem())?;
        fs::write(folder.join(format!("{name}.key")), key.serialize_pem())?;
    }
    let signing = KeyPair::generate()?;
    fs::write(folder.join("sa.pub"), signing.public_key_pem())?;
    Ok(fs::write(folder.join("sa.key"), signing.serialize_pem())?)
}
