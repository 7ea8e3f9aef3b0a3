//! A LatticeService: Deployment, Service, autoscaler and PodMonitor.

use std::time::Duration;

use lattice_common::{
    api::{LatticeService, LatticeServiceSpec, ScalingMetric, ServicePort, names},
    document::FieldError,
    duration,
    quantity::Quantity,
};
use serde_json::{Value, json};

pub use super::version::pod_digest;
pub(crate) use super::version::template_version;
use super::{
    Peers, Placement, Platform, Workload,
    check::{self, is_port_name, positive, require},
    gpu::{self, GpuRequest},
    network,
    pod::Template,
    ports::{ports, target, tcp_port},
    probes,
};

const STARTUP_TIMEOUT: Duration = Duration::from_mins(30);

pub fn address(service: &LatticeService) -> Option<String> {
    let id = Workload::from(service).id;
    let port = tcp_port(service, "http").or_else(|| ports(service).into_values().next())?;
    Some(format!("{}.{}.svc:{}", id.name, id.namespace, port.port))
}

/// Empty when the number of replicas is fixed.
fn scaling_metrics(spec: &LatticeServiceSpec) -> Vec<ScalingMetric> {
    match spec.replicas.autoscaling.as_slice() {
        _ if spec.replicas.max <= Some(spec.replicas.min) => Vec::new(),
        [] => vec![ScalingMetric { metric: "cpu".to_owned(), target: Quantity("80".to_owned()) }],
        given => given.to_vec(),
    }
}

/// Whether the service can run on this platform, and how it gets its GPUs there.
pub fn check(
    service: &LatticeService,
    platform: &Platform,
) -> Result<Option<GpuRequest>, FieldError> {
    let (spec, replicas) = (&service.spec, &service.spec.replicas);
    check::workload(&Workload::from(service), platform)?;
    super::pod_check::check(&Workload::from(service), platform, &[])?;
    require(
        replicas.max.is_none_or(|max| max >= replicas.min),
        "spec.replicas.max",
        "cannot be below min",
    )?;
    require(
        replicas.min > 0 || replicas.max <= Some(0),
        "spec.replicas.min",
        "an autoscaled service needs 1 or more",
    )?;
    require(
        replicas.autoscaling.is_empty() || replicas.max.is_some(),
        "spec.replicas.max",
        "autoscaling needs a max",
    )?;
    for (index, ScalingMetric { metric, target }) in scaling_metrics(spec).iter().enumerate() {
        let path = format!("spec.replicas.autoscaling[{index}]");
        positive(target, &format!("{path}.target"))?;
        if metric == "cpu" || metric == "memory" {
            require(
                target.0.parse::<u16>().is_ok(),
                &format!("{path}.target"),
                "is a whole percentage of the request",
            )?;
            let message = format_args!(
                "scaling on {metric} needs a {metric} request on every container; add one, or name another metric"
            );
            require(
                spec.containers.values().all(|container| container.request(metric).is_some()),
                &path,
                message,
            )?;
        }
    }
    let mut taken = Vec::new();
    for (name, port) in ports(service) {
        let path = format!("spec.service.ports.{name}");
        require(
            is_port_name(&name),
            &path,
            "a port's name is at most 15 lower-case letters, digits and dashes",
        )?;
        require(
            port.port > 0 && target(port) > 0,
            &format!("{path}.port"),
            "must be from 1 to 65535",
        )?;
        require(
            !taken.contains(&(port.port, port.protocol)),
            &format!("{path}.port"),
            "is given twice",
        )?;
        taken.push((port.port, port.protocol));
    }
    spec.startup_timeout
        .as_deref()
        .map(duration::parse)
        .transpose()
        .map_err(|error| FieldError::new("spec.startupTimeout", error))?;
    let gpu = spec.gpu.as_ref().map(|gpu| gpu::resolve(gpu, platform)).transpose()?;
    platform.permits(spec.mesh).map(|()| gpu)
}

/// They are kept true even while the rest of the spec cannot be compiled.
pub fn policies(service: &LatticeService, platform: &Platform, peers: &Peers) -> Vec<Value> {
    network::policies(&Workload::from(service), platform, peers)
}

/// Every object, in the order in which they are to be created.
pub fn render(
    service: &LatticeService,
    platform: &Platform,
    peers: &Peers,
) -> Result<Vec<Value>, FieldError> {
    let gpu = check(service, platform)?;
    let (spec, workload) = (&service.spec, Workload::from(service));
    let (name, selector) = (&workload.id.name, workload.id.selector());
    let mut objects = policies(service, platform, peers);
    objects.extend(workload.service_account());
    objects.extend(workload.claim_template(gpu.as_ref()));
    let listed = |(name, port): (String, ServicePort)| json!({"name": name, "port": port.port, "targetPort": target(port), "protocol": port.protocol});
    let service_ports: Vec<_> = ports(service).into_iter().map(listed).collect();
    if !service_ports.is_empty() {
        objects.push(workload.child(
            "v1",
            "Service",
            name,
            json!({"selector": selector, "ports": service_ports}),
        ));
    }

    let startup = spec
        .startup_timeout
        .as_deref()
        .and_then(|text| duration::parse(text).ok())
        .unwrap_or(STARTUP_TIMEOUT);
    let mut scraped = None;
    let template = Template {
        workload: &workload,
        platform,
        gpu: gpu.as_ref(),
        placement: &Placement::Compliant,
        env: Vec::new(),
        volumes: Vec::new(),
    };
    let template = template.build(|pod| {
        pod.scheduler_name =
            (platform.uses_volcano() && gpu.is_some()).then(|| "volcano".to_owned());
        scraped = probes::add(&mut pod.containers, service, workload.main_container(), startup);
    });
    let metrics = scaling_metrics(spec);
    objects.push(workload.child(
        "apps/v1",
        "Deployment",
        name,
        json!({
            // Left to the autoscaler, where there is one.
            "replicas": metrics.is_empty().then_some(spec.replicas.min),
            "strategy": strategy(&workload, platform, spec.replicas.min..=spec.replicas.max.unwrap_or(spec.replicas.min)),
        "progressDeadlineSeconds": startup.as_secs().min(1 << 30) + 600,
            "selector": {"matchLabels": selector},
            "template": template,
        }),
    ));
    if !metrics.is_empty() {
        objects.push(workload.child(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            name,
            json!({
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
                "minReplicas": spec.replicas.min,
                "maxReplicas": spec.replicas.max,
                "metrics": metrics.iter().map(autoscaler_metric).collect::<Vec<_>>(),
            }),
        ));
    }
    if let Some(port) = scraped.filter(|_| platform.pod_monitors) {
        let spec = json!({"selector": {"matchLabels": selector}, "podMetricsEndpoints": [{"port": port, "path": "/metrics"}]});
        let mut monitor = workload.child("monitoring.coreos.com/v1", "PodMonitor", name, spec);
        for (key, value) in &platform.spec.monitoring.labels {
            monitor["metadata"]["labels"][key] = value.as_str().into();
        }
        objects.push(monitor);
    }
    Ok(objects)
}

/// `None` leaves it to Kubernetes, which starts new replicas before it stops old ones.
fn strategy(
    workload: &Workload<'_>,
    platform: &Platform,
    replicas: std::ops::RangeInclusive<u32>,
) -> Option<Value> {
    if platform.attached(workload).into_iter().flatten().any(|attached| attached.is_exclusive) {
        return Some(json!({"type": "Recreate"}));
    }
    // It rounds a quarter down to none, and then waits for ever on a full pool.
    let unavailable = match replicas.into_inner() {
        (..=1, 2..) => json!("50%"),
        (2 | 3, _) => json!(1),
        _ => return None,
    };
    workload.gpu.map(|_| json!({"rollingUpdate": {"maxUnavailable": unavailable}}))
}

pub(crate) fn add_gate(deployment: &mut Value, gate: &str) {
    deployment["spec"]["template"]["spec"]["schedulingGates"] = json!([{"name": gate}]);
}

/// A rollout to gated pods, which replaces the `unready` replicas and can never reach the others.
pub(crate) fn hold_back(deployment: &mut Value, unready: u32) {
    add_gate(deployment, names::HELD_BACK_GATE);
    let strategy = &mut deployment["spec"]["strategy"];
    if strategy["type"] != "Recreate" {
        *strategy = json!({"rollingUpdate": {"maxUnavailable": unready}});
    }
}

fn autoscaler_metric(ScalingMetric { metric, target }: &ScalingMetric) -> Value {
    if metric == "cpu" || metric == "memory" {
        json!({"type": "Resource", "resource": {"name": metric, "target": {"type": "Utilization", "averageUtilization": target.whole().ok()}}})
    } else {
        json!({"type": "Pods", "pods": {"metric": {"name": metric}, "target": {"type": "AverageValue", "averageValue": target}}})
    }
}
