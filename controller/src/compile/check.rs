//! What is wrong with a spec. The CRDs' rules refuse most of it earlier.

use std::net::IpAddr;

use lattice_common::{
    api::{ContainerSpec, Dependency, DependencyKind, Direction, GPU_RESOURCE_PREFIXES},
    document::FieldError,
    quantity::Quantity,
    text::listed,
};

use super::{GATE_CONTAINER, Platform, Workload};

/// Each would show a container GPUs that it was not given, or lift its limits.
pub(super) const FORBIDDEN_VARIABLES: [&str; 2] =
    ["NVIDIA_VISIBLE_DEVICES", "CUDA_DISABLE_CONTROL"];
/// Those that Pod Security's baseline allows and that reach no device, and what RDMA and profilers need.
const ALLOWED_CAPABILITIES: [&str; 14] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETGID",
    "SETUID",
    "SYS_CHROOT",
    "IPC_LOCK",
    "SYS_NICE",
    "SYS_PTRACE",
    "SYS_RESOURCE",
];

pub(super) type Checked = Result<(), FieldError>;

pub(super) fn require(holds: bool, path: &str, message: impl std::fmt::Display) -> Checked {
    if holds { Ok(()) } else { Err(FieldError::new(path, message)) }
}

pub(super) fn positive(quantity: &Quantity, path: &str) -> Result<i64, FieldError> {
    let amount = quantity.whole().map_err(|error| FieldError::new(path, error))?;
    require(amount > 0, path, "must be above zero").map(|()| amount)
}

pub(super) fn is_dns_label(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&name.len())
        && name.bytes().all(allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}

pub(super) fn is_port_name(name: &str) -> bool {
    is_dns_label(name)
        && name.len() <= 15
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.contains("--")
}

pub(super) const LABEL_FORM: &str = "must be at most 63 lower-case letters, digits and dashes";

pub(super) fn workload(workload: &Workload<'_>, platform: &Platform) -> Checked {
    let name = &workload.id.name;
    let is_service_name = is_dns_label(name) && name.starts_with(|c: char| c.is_ascii_lowercase());
    require(
        is_service_name,
        "metadata.name",
        format_args!("{LABEL_FORM}, starting with a letter"),
    )?;
    require(is_dns_label(&workload.id.namespace), "metadata.namespace", LABEL_FORM)?;
    require(
        (1..=16).contains(&workload.containers.len()),
        "spec.containers",
        "needs from 1 to 16 containers",
    )?;
    for (name, spec) in workload.containers {
        let path = format!("spec.containers.{name}");
        require(is_dns_label(name), &path, format_args!("a container's name {LABEL_FORM}"))?;
        require(name != GATE_CONTAINER, &path, "this name is taken by Lattice's gate")?;
        container(spec).map_err(|error| error.under(&path))?;
    }
    if let Some(gpu) = workload.gpu {
        let is_clear = gpu
            .container
            .as_ref()
            .map_or(workload.containers.len() == 1, |name| workload.containers.contains_key(name));
        let names = listed(workload.containers.keys(), 16);
        require(
            is_clear,
            "spec.gpu.container",
            format_args!("name the container that gets the GPUs: one of {names}"),
        )?;
    }
    for (key, found) in workload.dependencies {
        dependency(key, found, platform)
            .map_err(|error| error.under(&format!("spec.resources.{key}")))?;
    }
    for (index, caller) in workload.allow_from.iter().enumerate() {
        let path = format!("spec.allowFrom[{index}]");
        let given = [caller.namespace.is_some(), caller.cidr.is_some(), caller.host_network];
        require(
            given.iter().filter(|is_given| **is_given).count() == 1,
            &path,
            "give either namespace or cidr, or hostNetwork alone",
        )?;
        require(
            !caller.host_network || platform.uses_cilium(),
            &format!("{path}.hostNetwork"),
            "without Cilium a NetworkPolicy cannot name the nodes; give their address range as cidr",
        )?;
        require(
            caller.namespace.as_deref().is_none_or(is_dns_label),
            &format!("{path}.namespace"),
            LABEL_FORM,
        )?;
        cidr(caller.cidr.as_deref()).map_err(|error| error.under(&path))?;
    }
    require(
        workload.grace_seconds <= Some(3600),
        "spec.terminationGracePeriodSeconds",
        "must be at most 3600",
    )?;
    for (index, attach) in workload.attachments.iter().enumerate() {
        let path = format!("spec.attachments[{index}].storage");
        require(
            is_dns_label(&attach.storage) && attach.storage.len() <= 50,
            &path,
            "is not a storage's name",
        )?;
        require(
            workload.attachments[..index].iter().all(|other| other.storage != attach.storage),
            &path,
            "is given twice",
        )?;
    }
    platform.attached(workload)?;
    super::models::check(workload, platform)
}

pub(super) fn container(spec: &ContainerSpec) -> Checked {
    require(
        !spec.image.is_empty() && !spec.image.contains(char::is_whitespace),
        "image",
        "is not an image's name",
    )?;
    for (index, variable) in spec.env.iter().enumerate() {
        let (name, path) = (variable.name.as_str(), format!("env[{index}].name"));
        // `A=b` as a name would set A.
        require(
            !name.is_empty() && name.bytes().all(|b| (b' '..=b'~').contains(&b) && b != b'='),
            &path,
            "is not a variable's name",
        )?;
        require(
            !FORBIDDEN_VARIABLES.contains(&name),
            &path,
            format_args!("{name} cannot be set; ask for GPUs under spec.gpu"),
        )?;
        require(
            variable.value.is_none() || variable.value_from.is_none(),
            &format!("env[{index}]"),
            "give value or valueFrom, not both",
        )?;
    }
    for (index, port) in spec.ports.iter().enumerate() {
        require(
            port.container_port > 0,
            &format!("ports[{index}].containerPort"),
            "must be from 1 to 65535",
        )?;
        require(
            port.name.as_deref().is_none_or(is_port_name),
            &format!("ports[{index}].name"),
            "must be at most 15 lower-case letters, digits and dashes",
        )?;
    }
    let resources = spec.resources.clone().unwrap_or_default();
    for (side, amounts) in [("requests", &resources.requests), ("limits", &resources.limits)] {
        for (name, quantity) in amounts {
            let path = format!("resources.{side}.{name}");
            require(
                !GPU_RESOURCE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)),
                &path,
                "ask for GPUs under spec.gpu",
            )?;
            let is_standard = ["cpu", "memory", "ephemeral-storage"].contains(&name.as_str())
                || name.starts_with("hugepages-");
            require(
                is_standard || name.contains('/'),
                &path,
                "expected cpu, memory, ephemeral-storage, hugepages-SIZE or a device such as rdma/ib",
            )?;
            let amount = quantity
                .milli()
                .or_else(|_| quantity.whole())
                .map_err(|error| FieldError::new(&path, error))?;
            let limit = resources.limits.get(name).and_then(|limit| limit.milli().ok());
            require(limit.is_none_or(|limit| amount <= limit), &path, "is above its limit")?;
        }
    }
    let security = spec.security_context.clone().unwrap_or_default();
    require(
        security.privileged != Some(true),
        "securityContext.privileged",
        "a privileged container would see every GPU",
    )?;
    let mut added =
        security.capabilities.iter().flat_map(|capabilities| capabilities.add.iter().flatten());
    let message = format_args!("only these can be added: {}", listed(ALLOWED_CAPABILITIES, 20));
    require(
        added.all(|name| ALLOWED_CAPABILITIES.contains(&name.as_str())),
        "securityContext.capabilities.add",
        message,
    )
}

fn dependency(key: &str, found: &Dependency, platform: &Platform) -> Checked {
    let has_address = found.host.is_some() || found.cidr.is_some();
    require(found.port != Some(0), "port", "must be from 1 to 65535")?;
    require(found.namespace.as_deref().is_none_or(is_dns_label), "namespace", LABEL_FORM)?;
    require(
        found.pod_labels.is_empty() || (found.kind == DependencyKind::External && !has_address),
        "podLabels",
        "narrows an external dependency's namespace, and goes with neither host nor cidr",
    )?;
    if found.kind != DependencyKind::External {
        require(!has_address, "type", "only an external dependency takes host or cidr")?;
        return require(is_dns_label(found.name.as_deref().unwrap_or(key)), "name", LABEL_FORM);
    }
    require(
        has_address || found.namespace.is_some(),
        "host",
        "an external dependency needs host or cidr, or namespace for pods that Lattice does not manage",
    )?;
    require(
        found.direction == Direction::Outbound,
        "direction",
        "an external dependency is outbound; a service names callers in allowFrom",
    )?;
    cidr(found.cidr.as_deref())?;
    let host = found.host.as_deref().unwrap_or_default();
    let is_address = host.parse::<IpAddr>().is_ok();
    let is_name = host
        .trim_start_matches("*.")
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    require(is_address || is_name, "host", "must be a host's name, with no scheme, port or path")?;
    let message =
        "without Cilium a NetworkPolicy cannot name a host; add its address range as cidr";
    let needs_cilium = found.host.is_some() && found.cidr.is_none() && !is_address;
    require(platform.uses_cilium() || !needs_cilium, "host", message)
}

fn cidr(text: Option<&str>) -> Checked {
    let is_range = |text: &str| {
        let (address, bits) = text.split_once('/')?;
        Some(
            bits.parse::<u8>().ok()?
                <= if address.parse::<IpAddr>().ok()?.is_ipv4() { 32 } else { 128 },
        )
    };
    require(
        text.is_none_or(|text| is_range(text) == Some(true)),
        "cidr",
        "is not an address range such as 10.1.0.0/16",
    )
}
