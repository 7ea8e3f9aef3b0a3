//! The `OS` readings: boot arguments, modules, release and sysctls.

use std::{fs, io, path::Path};

use lattice_common::snapshot::{Readings, Values, secrets::may_be_secret, section};
use procfs::{FromBufRead, KernelModules};

use super::Host;
use super::WantedReadings;

const DEFAULT_SYSCTLS: [&str; 6] = [
    "/proc/sys/kernel/osrelease",
    "/proc/sys/kernel/numa_balancing",
    "/proc/sys/vm/max_map_count",
    "/proc/sys/vm/nr_hugepages",
    "/proc/sys/vm/overcommit_memory",
    "/proc/sys/vm/swappiness",
];

/// Left out of a whole snapshot. Most take a kernel lock that a sick node may never release.
const UNLISTED_SYSCTLS: &str = "net dev/cdrom fs/binfmt_misc abi/cp15_barrier abi/setend abi/swp \
    debug/kprobes-optimization dev/mac_hid kernel/bpf_stats_enabled kernel/ftrace_enabled \
    kernel/latencytop kernel/nmi_watchdog kernel/soft_watchdog kernel/watchdog \
    kernel/watchdog_cpumask kernel/watchdog_thresh kernel/sched_itmt_enabled \
    kernel/sched_rt_period_us kernel/sched_rt_runtime_us kernel/sched_util_clamp_max \
    kernel/sched_util_clamp_min kernel/sched_util_clamp_min_rt_default kernel/shm_rmid_forced \
    kernel/stack_tracer_enabled kernel/timer_migration kernel/tracepoint_printk \
    kernel/user_events_max vm/mem_profiling vm/numa_stat vm/percpu_pagelist_high_fraction \
    vm/stat_refresh";

/// Everything but the sysctls, which can hang.
pub(crate) fn read_files(host: &Host, wanted: &WantedReadings) -> Readings {
    let release = host
        .read("etc/os-release")
        .or_else(|error| host.read("usr/lib/os-release").map_err(|_| error));
    let mut readings = Readings::default();
    for (name, values) in [
        (section::OS_GRUB, host.read("proc/cmdline").map(|text| boot_arguments(&text))),
        (section::OS_KMOD, host.read("proc/modules").and_then(|text| modules(&text))),
        (section::OS_RELEASE, release.map(|text| release_fields(&text))),
    ] {
        match values {
            Ok(values) => readings.insert(name, values),
            Err(error) => readings.insert_gap(name, error.to_string()),
        }
    }
    let parameters: Values = (wanted.keys(section::OS_KMOD_PARAM))
        .filter(|path| is_under(path, "/sys/module/") && path.contains("/parameters/"))
        .filter_map(|path| Some((path.to_owned(), host.value(path)?)))
        .filter(|(path, value)| !may_be_secret(file_name(path), value))
        .collect();
    if !parameters.is_empty() {
        readings.insert(section::OS_KMOD_PARAM, parameters);
    }
    readings
}

pub(crate) fn read_sysctls(host: &Host, wanted: &WantedReadings) -> Readings {
    let mut values = Values::new();
    if wanted.everything {
        walk_sysctls(host, "/proc/sys", &mut values);
    }
    for key in DEFAULT_SYSCTLS.into_iter().chain(wanted.keys(section::OS_SYSCTL)) {
        let is_ours = key.starts_with("/proc/sys/net/") && !shares_network_with(host);
        if !is_under(key, "/proc/sys/") || is_ours {
            continue;
        }
        // A file that holds a table has one key for each of its rows.
        let table = key.rsplit_once('/').map_or(key, |(file, _)| file);
        read_sysctl(host, if host.path(table).is_file() { table } else { key }, &mut values);
    }
    let mut readings = Readings::default();
    readings.insert(section::OS_SYSCTL, values);
    readings
}

/// Names come from recipes, and must not turn the agent into a reader of any file.
fn is_under(path: &str, folder: &str) -> bool {
    path.starts_with(folder) && !path.split('/').any(|part| part == "..")
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The kernel answers for `/proc/sys/net` from the reader's namespace, whatever the mount.
fn shares_network_with(host: &Host) -> bool {
    let of = |process: &str| fs::read_link(host.path("proc").join(process).join("ns/net"));
    match (of("1"), of("self")) {
        (Ok(hosts), Ok(ours)) => hosts == ours,
        (Err(_), Ok(_)) => host.is_own_root(),
        (_, Err(_)) => true,
    }
}

fn walk_sysctls(host: &Host, folder: &str, into: &mut Values) {
    for entry in fs::read_dir(host.path(folder)).into_iter().flatten().flatten() {
        let key = format!("{folder}/{}", entry.file_name().display());
        let unlisted = UNLISTED_SYSCTLS
            .split(' ')
            .any(|name| Path::new("/proc/sys").join(name) == Path::new(&key));
        match entry.file_type() {
            Ok(kind) if kind.is_dir() && !unlisted => walk_sysctls(host, &key, into),
            Ok(kind) if kind.is_file() && !unlisted => read_sysctl(host, &key, into),
            _ => {}
        }
    }
}

fn read_sysctl(host: &Host, key: &str, into: &mut Values) {
    if !["stable_secret", "tcp_fastopen_key", "netdev_rss_key"].contains(&file_name(key))
        && let Ok(text) = host.read(key)
    {
        into.extend(sysctl_values(key, &text));
    }
}

fn sysctl_values(key: &str, text: &str) -> Values {
    let lines: Vec<_> = meaningful_lines(text).collect();
    let row = |line: &&str| {
        let (first, rest) = line.split_once(char::is_whitespace)?;
        Some((format!("{key}/{first}"), rest.split_whitespace().collect::<Vec<_>>().join(" ")))
    };
    let table = lines.iter().map(row).collect::<Option<Values>>().filter(|_| lines.len() > 1);
    table.unwrap_or_else(|| Values::from([(key.to_owned(), lines.join("\n"))]))
}

fn meaningful_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Quotes keep an argument whole, so that no part of a quoted secret is taken for a flag.
fn boot_arguments(line: &str) -> Values {
    let mut quoted = false;
    let ends_argument = |c: char| {
        quoted ^= c == '"';
        c.is_whitespace() && !quoted
    };
    (line.trim().split(ends_argument))
        .map(|argument| argument.split_once('=').unwrap_or((argument, "")))
        .filter(|(key, value)| !key.is_empty() && *key != "root" && !may_be_secret(key, value))
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

fn modules(text: &str) -> io::Result<Values> {
    let loaded = KernelModules::from_buf_read(text.trim().as_bytes())
        .map_err(|_| io::Error::other("/proc/modules is not in the kernel's format"))?;
    Ok(loaded.0.into_keys().map(|name| (name, "true".to_owned())).collect())
}

fn release_fields(text: &str) -> Values {
    (meaningful_lines(text).filter_map(|line| line.split_once('=')))
        .map(|(key, value)| {
            (key.trim().to_owned(), value.trim().trim_matches(['"', '\'']).to_owned())
        })
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{host::tests::host_with, testing::seeded};

    #[test]
    fn files_read_as_aicr_reads_them() {
        let arguments =
            boot_arguments("root=UUID=1 ro console=a console=b,1 token=\"top secret\" x=y=z\n");
        assert_eq!(json!(arguments), json!({"ro": "", "console": "b,1", "x": "y=z"}));
        let release = release_fields("# c\nID=ubuntu\nVERSION_ID=\"24.10\"\nEMPTY=\n");
        assert_eq!(json!(release), json!({"ID": "ubuntu", "VERSION_ID": "24.10"}));
        assert_eq!(json!(sysctl_values("/k", "4\t4\t1\t7\n")), json!({"/k": "4\t4\t1\t7"}));
        assert_eq!(
            json!(sysctl_values("/k", "tcp  1 2\nudp 3\n")),
            json!({"/k/tcp": "1 2", "/k/udp": "3"})
        );
    }

    #[test]
    fn an_unreadable_module_list_is_a_gap_and_not_an_empty_list() {
        let (_root, host) = host_with(&[("proc/cmdline", "ro")]);
        let readings = read_files(&host, &WantedReadings::default());
        assert!(readings.section(section::OS_KMOD).is_none());
        assert!(readings.gap(section::OS_KMOD).unwrap().contains("proc/modules"));
    }

    #[test]
    fn only_named_sysctls_are_read_and_only_sysctls() {
        let (_root, host) = host_with(&[
            ("proc/sys/kernel/osrelease", "6.8"),
            ("proc/sys/kernel/named", "1"),
            ("proc/sys/kernel/unnamed", "2"),
            ("proc/sys/kernel/watchdog", "3"),
            ("etc/shadow", "secret"),
        ]);
        let keys = ["/proc/sys/kernel/named", "/etc/shadow", "/proc/sys/../../etc/shadow"];
        let named = WantedReadings::named(
            keys.map(|key| format!("OS.sysctl.{key}").parse().unwrap()).iter(),
        );
        let read = |wanted: &WantedReadings| {
            let readings = read_sysctls(&host, wanted);
            readings.section(section::OS_SYSCTL).unwrap().data.values().cloned().collect::<Vec<_>>()
        };
        assert_eq!(read(&named), ["1", "6.8"]);
        assert_eq!(
            read(&WantedReadings { everything: true, ..WantedReadings::default() }),
            ["1", "6.8", "2"]
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_quoted_password_never_shows(before in "[a-c= ]{0,9}", secret in "[X-Z][X-Z =]{0,9}", after in "[a-c=\" ]{0,9}") {
            let read = json!(boot_arguments(&format!("{before} rd.password=\"{secret}\" {after}")));
            prop_assert!(!read.to_string().contains(['X', 'Y', 'Z']));
        }
    }
}
