//! Telling readings that may hold a credential, so that they are never recorded.

/// Whether a kernel argument or setting looks as if it carries a secret.
pub fn may_be_secret(key: &str, value: &str) -> bool {
    const ANYWHERE: [&str; 9] = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "credential",
        "apikey",
        "authkey",
        "sshkey",
    ];
    // As whole words only: `iommu.passthrough` and `keyboard` are harmless.
    const WORDS: [&str; 12] = [
        "pass", "pw", "pwd", "key", "keys", "psk", "auth", "setenv", "rootpw", "cred", "creds",
        "inline",
    ];
    let (key, value) = (key.to_lowercase(), value.to_lowercase());
    let is_url = value.contains("://") || value.starts_with("iscsi:");
    ANYWHERE.iter().any(|word| key.contains(word) || value.contains(&format!("{word}=")))
        || key.split(['.', '_', '-']).any(|word| WORDS.contains(&word))
        || (is_url && value.contains(['@', '?']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_secrets_from_settings() {
        for (key, value, secret) in [
            ("rd.iscsi.password", "x", true),
            ("k3s_TOKEN", "x", true),
            ("rd.luks.key", "x", true),
            ("systemd.setenv", "A=b", true),
            ("systemd.set_credential", "a:b", true),
            ("ignition.config.url", "https://user:pw@host/c", true),
            ("ds", "nocloud;s=http://host/?sig=1", true),
            ("netroot", "iscsi:u:p@10.0.0.1::::iqn", true),
            ("options", "user=a,password=b", true),
            ("iommu.passthrough", "1", false),
            ("vconsole.keymap", "us", false),
            ("crashkernel", "256M@16M", false),
        ] {
            assert_eq!(may_be_secret(key, value), secret, "{key}={value}");
        }
    }
}
