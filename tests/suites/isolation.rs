//! One object, one tenant or one request cannot hold up the rest.

use std::time::Duration;

use lattice_lab::{Effect, Lab, Obstacle, Process, Proxy, SimulatedHost, eventually, until};
use serde_json::{Value, json};

use crate::{
    storage::lab_with_storage,
    support::{assert_mentions, await_controller_passes, resource, submit, submit_to, text},
};

const SERVICE: &str = "containers: {main: {image: example}}";

const ANYWHERE: &str = "tolerations: [{operator: Exists}]";

struct Tenants {
    controller: Process,
    proxy: Proxy,
    agents: Vec<Process>,
    _hosts: Vec<SimulatedHost>,
    lab: Lab,
}

impl Tenants {
    /// Namespaces `default` and `troubled`.
    fn on(lab: Lab, nodes: usize) -> Self {
        if lab.get("latticeclusters/lab").is_null() {
            lab.open_for_jobs();
        }
        lab.set_policy("{defaultQueue: default, queues: [{name: default, borrow: true}]}");
        lab.add_namespace("troubled");
        let (controller, proxy) = lab.start_controller_behind_proxy("");
        let (hosts, agents) = lab.add_fleet(nodes);
        Self { controller, proxy, agents, _hosts: hosts, lab }
    }

    fn await_obstruction(&self) {
        eventually("a request to meet the obstacle", || self.proxy.obstructed() > 0);
    }

    fn clear_obstacles(&self) {
        self.proxy.mischief().obstacles.clear();
    }

    /// Runs a job of namespace `default` to its end.
    fn run_to_its_end(&self, name: &str, spec: &str) {
        let job = submit(&self.lab, name, spec);
        self.lab.end_pod(&self.lab.await_running(name, 1)[0], 0);
        self.lab.await_field(&job, "/status/phase", "Succeeded");
    }
}

/// Of one node, which the troubled job would take whole.
fn all_else_goes_on_while_statuses(effect: Effect) {
    let mut tenants = Tenants::on(Lab::start(), 1);
    let lab = &tenants.lab;
    tenants.proxy.obstruct(Obstacle::to_writes("troubled/latticejobs", effect));
    let troubled = submit_to(lab, "troubled", "stuck", "gpu: {count: 8}, priority: 100");
    tenants.await_obstruction();
    for number in 0..150 {
        submit_to(lab, "troubled", &format!("j{number}"), "gpu: {count: 8}, priority: 50");
    }

    tenants.run_to_its_end("cpu", ANYWHERE);
    lab.apply(&resource("LatticeService", "web", SERVICE));
    lab.await_field("default/deployments/web", "/metadata/name", "web");
    let victim = submit(lab, "victim", "gpu: {count: 8}, preemptible: true");
    lab.await_field(&victim, "/status/phase", "Running");
    await_controller_passes(&tenants.controller, 5);
    assert_eq!(lab.get(&victim)["status"]["phase"], "Running", "preempted for nothing");
    tenants.run_to_its_end("urgent", "gpu: {count: 8}, priority: 10");
    assert_eq!(lab.list("troubled/jobs"), Vec::<Value>::new(), "it started with no admission");

    tenants.agents.clear();
    tenants.lab.await_label("gpu-1", false);
    assert_eq!(tenants.lab.get(&troubled)["status"], Value::Null);
    assert_eq!(tenants.controller.log().matches("leading").count(), 1);
}

#[test]
fn all_else_goes_on_while_a_tenants_statuses_are_refused() {
    all_else_goes_on_while_statuses(Effect::Refuse);
}

#[test]
fn all_else_goes_on_while_a_tenants_statuses_fail() {
    all_else_goes_on_while_statuses(Effect::Fail);
}

#[test]
fn all_else_goes_on_while_a_tenants_statuses_hang() {
    all_else_goes_on_while_statuses(Effect::Hang);
}

#[test]
fn a_job_whose_status_fails_holds_up_no_neighbour_says_so_and_starts_afterwards() {
    let tenants = Tenants::on(Lab::start(), 1);
    let lab = &tenants.lab;
    tenants.proxy.obstruct(Obstacle::to_writes("default/latticejobs/cursed", Effect::Fail));
    submit(lab, "cursed", "gpu: {count: 8}");
    assert_mentions(lab.await_event("cursed", "WriteFailed"), &["injected 500"]);
    tenants.run_to_its_end("next", "gpu: {count: 8}");
    let failing =
        || tenants.controller.metric("lattice_controller_write_backlog{state=\"failing\"}");
    assert_eq!(failing(), Some(1.0));
    tenants.clear_obstacles();
    lab.await_running("cursed", 1);
}

#[test]
fn an_admission_whose_answer_is_lost_starts_its_job_once() {
    let tenants = Tenants::on(Lab::start(), 1);
    let lab = &tenants.lab;
    tenants
        .proxy
        .obstruct(Obstacle::to_writes("default/latticejobs/first", Effect::LoseAnswer).once());
    let first = submit(lab, "first", "gpu: {count: 8}");
    tenants.await_obstruction();
    let second = submit(lab, "second", "gpu: {count: 8}");
    assert_eq!(lab.await_field(&first, "/status/phase", "Running")["status"]["attempts"], 1);
    assert_eq!(
        lab.await_field(&second, "/status/phase", "Queued")["status"]["admission"],
        Value::Null
    );
}

#[test]
fn no_attempt_starts_before_its_admission_is_stored() {
    let tenants = Tenants::on(Lab::start(), 1);
    let lab = &tenants.lab;
    tenants.proxy.obstruct(Obstacle::to_writes(
        "default/latticejobs",
        Effect::Delay(Duration::from_secs(2)),
    ));
    let job = submit(lab, "slow", "gpu: {count: 8}");
    lab.await_field("default/serviceaccounts/slow", "/metadata/name", "slow");
    assert_ne!(lab.get(&job)["status"]["admission"], Value::Null);
}

#[test]
fn a_hang_on_any_kind_of_one_tenant_holds_up_no_other() {
    let tenants = Tenants::on(lab_with_storage(), 2);
    let lab = &tenants.lab;
    let create = |kind: &str, name: &str, spec: &str| {
        lab.kubectl("create -n troubled -f -", &resource(kind, name, spec)).success();
    };
    create("ProjectStorage", "data", "backend: shared, size: 1Gi");
    for (plural, kind, spec) in [
        ("persistentvolumeclaims", "ProjectStorage", "backend: shared, size: 1Gi".to_owned()),
        ("projectstorages", "ProjectStorage", "backend: shared, size: 1Gi".to_owned()),
        (
            "storageattachments",
            "LatticeJob",
            format!("{SERVICE}, attachments: [{{storage: data}}]"),
        ),
        ("networkpolicies", "LatticeJob", SERVICE.to_owned()),
        ("serviceaccounts", "LatticeJob", SERVICE.to_owned()),
        ("services", "LatticeJob", format!("{SERVICE}, workers: 2")),
        ("jobs", "LatticeJob", SERVICE.to_owned()),
        ("events", "LatticeJob", SERVICE.to_owned()),
        ("deployments", "LatticeService", SERVICE.to_owned()),
        ("latticeservices", "LatticeService", SERVICE.to_owned()),
    ] {
        tenants.clear_obstacles();
        tenants.proxy.obstruct(Obstacle::to_writes(&format!("troubled/{plural}"), Effect::Hang));
        create(kind, plural, &spec);
        eventually(&format!("a write of {plural}"), || tenants.proxy.obstructed() > 0);
        tenants.run_to_its_end(&format!("beside-{plural}"), "gpu: {count: 8}");
    }
}

#[test]
fn a_job_whose_objects_hang_gives_its_gpus_to_the_next() {
    let tenants = Tenants::on(Lab::start(), 1);
    let lab = &tenants.lab;
    tenants.proxy.obstruct(Obstacle::to_writes("troubled/networkpolicies", Effect::Hang));
    let stuck = submit_to(lab, "troubled", "stuck", "gpu: {count: 8}");
    for number in 0..11 {
        submit_to(lab, "troubled", &format!("j{number}"), "gpu: {count: 8}");
    }
    tenants.await_obstruction();
    tenants.run_to_its_end("next", "gpu: {count: 8}");
    lab.await_message(&stuck, "NetworkPolicy job-stuck");
    tenants.clear_obstacles();
    eventually("one of them to start", || !lab.list("troubled/pods").is_empty());
}

#[test]
fn one_hung_renewal_does_not_lose_the_lead() {
    let lab = Lab::start();
    let (controller, proxy) = lab.start_controller_behind_proxy("");
    await_controller_passes(&controller, 1);
    proxy.obstruct(Obstacle::to_writes("lattice-system/leases", Effect::Hang).once());
    eventually("the renewal that hangs", || proxy.obstructed() == 1);
    // An idle controller makes a pass each second, so these outlast the lease and the request.
    await_controller_passes(&controller, 15);
    let log = controller.log();
    assert!(!log.contains("no longer the leader"), "{log}");
}

#[test]
fn nothing_is_admitted_while_a_watch_is_broken_and_a_silent_node_still_loses_its_label() {
    let mut tenants = Tenants::on(Lab::start(), 2);
    tenants.proxy.obstruct(Obstacle::to_reads("/pods", Effect::Fail));
    tenants.proxy.expire_watches();
    let readiness = || tenants.controller.get("/readyz");
    until("the cause", readiness, |(code, why)| *code == 503 && why.contains("watch of Pods"));
    assert_eq!(tenants.controller.get("/healthz").0, 200);

    let job = submit(&tenants.lab, "j", "gpu: {count: 8}");
    tenants.agents.pop();
    tenants.lab.await_label("gpu-2", false);
    assert_eq!(tenants.lab.get(&job)["status"], Value::Null);
    tenants.clear_obstacles();
    tenants.lab.await_running("j", 1);
    assert_eq!(tenants.controller.get("/readyz").0, 200);
}

#[test]
fn an_attachment_compiles_only_its_own_workload_again() {
    let lab = lab_with_storage();
    let controller = lab.start_controller("");
    let _fleet = lab.add_fleet(1);
    lab.apply(&resource("ProjectStorage", "data", "backend: shared, size: 1Gi"));
    lab.await_field("default/persistentvolumeclaims/data", "/status/phase", "Bound");
    for number in 0..10 {
        lab.apply(&resource("LatticeService", &format!("s{number}"), SERVICE));
        lab.await_field(&submit(&lab, &format!("j{number}"), ANYWHERE), "/status/phase", "Running");
    }
    await_controller_passes(&controller, 3);
    let compilations = || controller.metric("lattice_controller_compilations_total").unwrap();
    let before = compilations();
    lab.patch(
        "default/latticeservices/s0",
        &json!({"spec": {"attachments": [{"storage": "data"}]}}),
    );
    lab.await_object("default/deployments/s0", "the volume", |found| {
        text(&found["spec"]["template"]["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"])
            == "data"
    });
    await_controller_passes(&controller, 3);
    assert!((1.0..5.0).contains(&(compilations() - before)), "{before} to {}", compilations());
}
