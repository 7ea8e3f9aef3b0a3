//! LatticeServices: keeping their objects as compiled, and their status true.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::DeleteParams};
use lattice_common::{
    api::{LatticeService, LatticeServiceStatus, ServicePhase, set_condition},
    cluster::call,
    duration::between,
    text::{listed, shortened},
};
use lattice_controller::{
    compile::{Workload, closed_dependencies, service},
    fleet::pods::PodFacts,
};
use serde_json::Value;

use crate::{
    children::Children,
    context::{Context, MOST_WRITES, concurrently},
    mesh::{self, Breaches},
    platform::Scene,
    world::Kind,
};

const RETRY: Duration = Duration::from_secs(3);
/// Long enough to cover the start of a stopped replica's successor.
const BREACH_SHOWN: Duration = Duration::from_secs(15);

/// The last time that a service's objects were brought in line.
struct Applied {
    /// Its generation, and the versions of the scene and the children.
    as_of: (Option<i64>, u64, u64),
    at: Timestamp,
    outcome: Result<(), String>,
}

#[derive(Default)]
pub(crate) struct Services {
    applied: HashMap<String, Applied>,
    /// By UID: the last replica that ran outside the mesh, and when.
    breached: HashMap<String, (String, Timestamp)>,
}

impl Services {
    /// Stops the replicas that must not run outside the mesh.
    async fn keep_encrypted(
        &mut self,
        context: &Context<'_>,
        scene: &Scene,
        breaches: &Breaches,
        live: &[&LatticeService],
    ) {
        self.breached.retain(|_, (_, at)| between(*at, context.now) < BREACH_SHOWN);
        for service in live {
            let (namespace, uid) =
                (service.namespace().unwrap_or_default(), service.uid().unwrap_or_default());
            for pod in breaches.of(&namespace, &uid) {
                self.breached.insert(uid.clone(), (mesh::explain(pod), context.now));
                if mesh::must_stop(pod, service.spec.mesh, &scene.platform) {
                    let api = Api::<Pod>::namespaced(context.client.clone(), &namespace);
                    let deleted = call(api.delete(&pod.name, &DeleteParams::default())).await;
                    let remember = |pod| context.world.pods.wrote(pod);
                    context.note(
                        "a Pod",
                        &pod.name,
                        deleted.map(|either| either.map_left(remember)),
                    );
                }
            }
        }
    }

    pub(crate) async fn pass(
        &mut self,
        context: &Context<'_>,
        scene: &Scene,
        children: &Children,
        breaches: &Breaches,
    ) {
        let all = context.world.services.all();
        let live: Vec<&LatticeService> = all
            .iter()
            .map(|service| &**service)
            .filter(|service| service.metadata.deletion_timestamp.is_none())
            .collect();
        let mut earlier = std::mem::take(&mut self.applied);
        self.applied
            .extend(live.iter().filter_map(|service| earlier.remove_entry(&service.uid()?)));
        if live.is_empty() {
            return;
        }
        let children_version = context.world.children_version();
        let as_of = |service: &LatticeService| {
            (service.metadata.generation, scene.version, children_version)
        };
        let is_due =
            |service: &&&LatticeService| match self.applied.get(&service.uid().unwrap_or_default())
            {
                Some(last)
                    if last.outcome.is_err()
                        && last.as_of.0 == as_of(service).0
                        && last.as_of.1 == scene.version =>
                {
                    between(last.at, context.now) >= RETRY
                }
                Some(last) => last.as_of != as_of(service),
                None => true,
            };
        let due: Vec<_> = live.iter().filter(is_due).collect();
        if !due.is_empty() {
            let owned = &children.by_owner(context);
            let apply = async |service: &&LatticeService| {
                let uid = service.uid().unwrap_or_default();
                let platform = scene.platform.for_service(service);
                let compiled = service::render(service, &platform, &scene.peers);
                let owned = owned.get(&uid).map_or(&[][..], Vec::as_slice);
                let outcome = match &compiled {
                    Ok(objects) => children
                        .ensure(context, &uid, objects)
                        .await
                        .map_err(|error| error.to_string()),
                    Err(error) => {
                        // What runs goes on running, but a dependency that was withdrawn must still close.
                        if !owned.is_empty() {
                            drop(
                                children
                                    .ensure(
                                        context,
                                        &uid,
                                        &service::policies(service, &platform, &scene.peers),
                                    )
                                    .await,
                            );
                        }
                        Err(error.to_string())
                    }
                };
                if let (Ok(objects), Ok(())) = (&compiled, &outcome) {
                    children.prune(context, owned, objects, &[]).await;
                }
                (uid, Applied { as_of: as_of(service), at: context.now, outcome })
            };
            self.applied.extend(concurrently(due.into_iter().map(apply)).await);
        }

        self.keep_encrypted(context, scene, breaches, &live).await;
        let pods = context.world.pods.all();
        let troubled = pods.iter().filter(|pod| pod.deleting.is_none() && pod.trouble.is_some());
        let troubled: HashMap<_, &PodFacts> = troubled
            .filter_map(|pod| Some(((pod.namespace.as_str(), pod.service.as_deref()?), &pod.facts)))
            .collect();
        let changed = live.iter().filter_map(|service| {
            let pod = troubled
                .get(&(service.metadata.namespace.as_deref()?, service.metadata.name.as_deref()?));
            let status = status_of(
                context,
                scene,
                service,
                &self.applied.get(&service.uid()?)?.outcome,
                pod.copied(),
                self.breached.get(&service.uid()?).map(|(why, _)| why.as_str()),
            );
            (service.status.as_ref() != Some(&status)).then_some((*service, status))
        });
        concurrently(
            changed.take(MOST_WRITES).map(|(service, status)| store(context, service, status)),
        )
        .await;
    }
}

fn status_of(
    context: &Context<'_>,
    scene: &Scene,
    service: &LatticeService,
    applied: &Result<(), String>,
    troubled: Option<&PodFacts>,
    breach: Option<&str>,
) -> LatticeServiceStatus {
    let mut status = service.status.clone().unwrap_or_default();
    let platform = scene.platform.for_service(service);
    let workload = Workload::from(service);
    let deployment =
        context.world.children(&Kind::DEPLOYMENT).get(&workload.id.namespace, &workload.id.name);
    let deployment = deployment.filter(|child| child.owner.as_deref() == workload.uid);
    let stored = deployment.as_ref().map_or(&Value::Null, |child| &child.object);
    let count = |value: &Value| value.as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0);
    (status.replicas, status.ready_replicas) =
        (count(&stored["spec"]["replicas"]), count(&stored["status"]["readyReplicas"]));
    status.phase =
        if status.ready_replicas > 0 { ServicePhase::Running } else { ServicePhase::Pending };
    status.observed_generation = service.metadata.generation;
    if applied.is_ok() {
        status.template_version = Some(service::template_version(service));
        status.models_taken_for = Some(service::pod_digest(service));
        (status.address, status.backends) =
            (service::address(service), Some(platform.backends.clone()));
    }
    let mut conditions = stored["status"]["conditions"].as_array().into_iter().flatten();
    let refusal = conditions
        .find(|found| found["type"] == "ReplicaFailure")
        .and_then(|found| found["message"].as_str());
    let trouble = refusal.or(troubled.and_then(|pod| pod.trouble.as_deref()));
    let closed = closed_dependencies(&workload, &platform, &scene.peers);
    let is_ready = applied.is_ok()
        && status.ready_replicas >= status.replicas.min(service.spec.replicas.min).max(1);
    let blindness = autoscaler_problem(context, &workload);
    status.message = match (applied, trouble) {
        (Err(why), _) => why.clone(),
        _ if let Some(why) = breach => why.to_owned(),
        (_, Some(why)) => format!("a replica cannot start: {why}"),
        _ if !closed.is_empty() => format!("a dependency is closed: {}", listed(&closed, 3)),
        _ if let Some(why) = blindness.filter(|_| status.ready_replicas > 0) => format!(
            "{} of {} replicas ready; it cannot scale: {why}",
            status.ready_replicas, status.replicas
        ),
        _ if status.address.is_none() => format!(
            "{} of {} replicas ready; it declares no port, so it has no Service and no probe",
            status.ready_replicas, status.replicas
        ),
        _ => format!("{} of {} replicas ready", status.ready_replicas, status.replicas),
    };
    let reason = if applied.is_err() {
        "Blocked"
    } else if is_ready {
        "Ready"
    } else {
        "Starting"
    };
    set_condition(&mut status.conditions, "Ready", is_ready, reason, &status.message, context.now);
    status
}

/// Why its autoscaler gets no metric.
fn autoscaler_problem(context: &Context<'_>, workload: &Workload<'_>) -> Option<String> {
    let autoscaler =
        context.world.children(&Kind::AUTOSCALER).get(&workload.id.namespace, &workload.id.name)?;
    let mut conditions = autoscaler.object["conditions"].as_array()?.iter();
    let inactive =
        conditions.find(|found| found["type"] == "ScalingActive" && found["status"] == "False")?;
    let advice = if inactive["reason"] == "FailedGetPodsMetric" {
        "; Prometheus must be among its callers, in allowFrom or the LatticeCluster's network.allowFrom"
    } else {
        ""
    };
    Some(format!("{}{advice}", shortened(inactive["message"].as_str()?, 400)))
}

async fn store(context: &Context<'_>, service: &LatticeService, status: LatticeServiceStatus) {
    let is_news = service.status.as_ref().is_none_or(|old| old.message != status.message);
    let refusal = (is_news && status.conditions.iter().any(|found| found.reason == "Blocked"))
        .then(|| status.message.clone());
    let updated = LatticeService { status: Some(status), ..service.clone() };
    let written = context.note(
        "a LatticeService",
        &service.name_any(),
        context.write_status(&context.world.services, &updated).await,
    );
    if let Some(message) = written.and(refusal) {
        context.event(service, true, "Blocked", &message).await;
    }
}
