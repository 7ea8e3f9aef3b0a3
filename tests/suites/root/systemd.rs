//! Unit properties from a real systemd, over its private socket.

use std::{fs, process::Command};

use lattice_lab::{Process, SimulatedHost, run, until};

use crate::support::{assert_mentions, check, recipe};

/// A user manager speaks the same protocol as process 1. It needs only to believe that one runs.
const START: &str = r#"
mount -t tmpfs tmpfs /run && mkdir -p /run/systemd/system /run/user
mount -t tmpfs tmpfs /sys/fs/cgroup && mkdir /sys/fs/cgroup/systemd
mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd
mkdir -p /run/short && mount --bind "$ROOT/run" /run/short
XDG_RUNTIME_DIR=/run/short SYSTEMD_UNIT_PATH="$ROOT/units" exec /lib/systemd/systemd --user --unit=containerd.service
"#;

#[test]
#[ignore = "needs root and systemd"]
fn units_are_read_from_the_hosts_systemd_without_their_secrets() {
    let host = SimulatedHost::new("n", 1);
    let unit = "[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\nRemainAfterExit=yes\nEnvironment=TOKEN=hunter2\nExecStart=-/bin/true --token=hunter2\nLimitNOFILE=512";
    host.write("units/containerd.service", unit);
    fs::create_dir(host.root().join("run")).unwrap();
    let mut systemd = Command::new("unshare");
    systemd.args(["--mount", "--net", "--cgroup", "sh", "-ec", START]).env("ROOT", host.root());
    let _systemd = Process::start(systemd, &host.beside("systemd.log"));

    let flag = recipe(
        &host,
        &[
            ("SystemD.containerd.service.LimitNOFILE", "512"),
            ("SystemD.kubelet.service.LoadState", "not-found"),
            ("SystemD.containerd.service.Type", "oneshot"),
        ],
    );
    let judgement = until(
        "systemd to answer",
        || host.validate(flag),
        |judgement| check(judgement, "SystemD")["status"] != "unknown",
    );
    assert_eq!(judgement["verdict"], "compliant", "{judgement}");
    let snapshot = run(&mut host.agent("snapshot")).success();
    assert_mentions(
        &snapshot,
        &["subtype: containerd.service", "LimitNOFILE: 512", "[/bin/true]", "18446744073709551615"],
    );
    assert!(!snapshot.contains("hunter2"));
}
