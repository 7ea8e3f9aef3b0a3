//! The host's own ipmitool, which runs inside the host's root.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::health::{found, known_host};

#[test]
#[ignore = "needs root"]
fn the_hosts_ipmitool_is_asked_through_the_kernels_driver_if_there_is_a_bmc() {
    let host = known_host(1);
    let script = r#"[ "$*" = "-I open sdr elist" ] && echo "FAN3 | 43h | lcr | 29.3 | 0 RPM""#;
    host.write("usr/bin/ipmitool", &format!("#!/busybox sh\n{script}"));
    fs::set_permissions(host.root().join("usr/bin/ipmitool"), fs::Permissions::from_mode(0o755))
        .unwrap();
    lattice_lab::run(std::process::Command::new("cp").arg("/bin/busybox").arg(host.root()))
        .success();
    assert_eq!(found(&host, ""), "");
    host.write("dev/ipmi0", "");
    assert_eq!(found(&host, ""), "fan fails inspect bmc/FAN3");
}
