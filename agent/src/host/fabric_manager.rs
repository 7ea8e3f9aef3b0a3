//! Whether Fabric Manager runs, for GPUs that have no fabric state of their own.

use super::Host;

/// Its name, as far as the kernel keeps it.
const PROGRAM: &str = "nv-fabricmanage";
/// Port 6666, as `/proc/net/tcp` shows it.
const PORT: &str = ":1A0A";
const LISTENING: &str = "0A";

/// `None` if the host shows neither its sockets nor its processes.
pub(crate) fn is_running(host: &Host) -> Option<bool> {
    let sockets = host.read("proc/net/tcp").ok();
    let listens = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().take(4).collect();
        matches!(fields[..], [_, local, _, LISTENING] if local.ends_with(PORT))
    };
    if sockets.as_ref().is_some_and(|text| text.lines().any(listens)) {
        return Some(true);
    }
    // In the driver's container it listens in a network of its own.
    let names = host.list("proc").unwrap_or_default();
    let mut processes = names.iter().filter(|name| name.parse::<u32>().is_ok()).peekable();
    let can_tell = sockets.is_some() || processes.peek().is_some();
    let is_it = |id: &String| {
        host.value(format!("proc/{id}/comm")).is_some_and(|name| name.starts_with(PROGRAM))
    };
    can_tell.then(|| processes.any(is_it))
}
