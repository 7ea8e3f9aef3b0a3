//! Work goes through while each part in turn is killed or lied to. `FAULT_SEED=N` gives another order.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use lattice_lab::{
    Dice, Hub, Lab, OLD_DRIVER, Process, Proxy, SimulatedHost, eventually, until, weights,
};
use serde_json::{Value, json};

use crate::{
    storage::lab_with_storage,
    support::{DRIVER_580, resource, submit, text},
};

#[derive(Debug, Clone, Copy)]
enum Fault {
    KillAgent,
    KillLeader,
    KillApiServer,
    KillEtcd,
    ExpireWatches,
    RandomErrors,
    SkewClock { hours: i64 },
    RecreateNode,
}

const MODEL: &str = "models/org/llm/m.safetensors";

struct Scene {
    controller: Option<Process>,
    agent: Option<Process>,
    cache: Option<Process>,
    /// The controller's, and that of the first node's agent.
    proxies: [Proxy; 2],
    hosts: Vec<SimulatedHost>,
    hub: Hub,
    /// By job and attempt: the UIDs of all the pods that it was seen to have.
    pods: BTreeMap<(String, String), BTreeSet<String>>,
    /// By job: the attempt in which a pod of it exited 0.
    worked: BTreeMap<String, String>,
    has_lost_a_node: bool,
    submitted: usize,
    lab: Lab,
}

impl Scene {
    fn restart_controller(&mut self) {
        self.controller = None;
        let mut command = self.lab.program("lattice-controller");
        command
            .env("KUBECONFIG", &self.proxies[0].kubeconfig)
            .env("HF_ENDPOINT", &self.hub.endpoint)
            .args(["--leader-timeout", "3s"]);
        self.controller = Some(Process::start(command, &self.lab.file("controller.log", "")));
    }

    fn restart_agent(&mut self) {
        (self.agent, self.cache) = (None, None);
        self.agent = Some(self.lab.start_agent(
            &self.hosts[0],
            &format!("--kubeconfig {}", self.proxies[1].kubeconfig.display()),
        ));
        self.cache = Some(self.lab.start_cache(&self.hosts[0], &self.hub.endpoint));
    }

    fn inflict(&mut self, fault: Fault) {
        self.has_lost_a_node = matches!(fault, Fault::RecreateNode);
        match fault {
            Fault::KillAgent => self.restart_agent(),
            Fault::KillLeader => self.restart_controller(),
            Fault::KillApiServer => {
                self.lab.stop_api_server();
                self.lab.start_api_server();
            }
            Fault::KillEtcd => self.lab.restart_etcd(),
            Fault::ExpireWatches => self.proxies.iter().for_each(Proxy::expire_watches),
            Fault::RandomErrors => {
                self.proxies.iter().for_each(|proxy| proxy.mischief().percent = 25);
            }
            Fault::SkewClock { hours } => {
                self.proxies[1].mischief().clock = Some(jiff::SignedDuration::from_hours(hours));
            }
            Fault::RecreateNode => {
                self.lab.delete("nodes/gpu-1");
                self.lab.register(&self.hosts[0]);
            }
        }
    }

    /// Checks what must hold at every moment, and ends the pods of each gang that runs. Returns the statuses of unfinished jobs.
    fn observe(&mut self) -> Result<Vec<String>, kube::Error> {
        let list = |path| {
            self.lab
                .request("GET", path, None)
                .map(|list| list["items"].as_array().unwrap().clone())
        };
        let (jobs, pods, mut planned) =
            (list("default/latticejobs")?, list("default/pods")?, BTreeMap::<String, u64>::new());
        for job in jobs.iter().filter(|job| job["status"]["admission"]["ending"].is_null()) {
            for (node, workers) in
                job["status"]["admission"]["nodes"].as_object().into_iter().flatten()
            {
                // A worker's GPUs are free once its pod has ended, before the job's status says so.
                let has_ended = |pod: &&Value| {
                    pod["metadata"]["labels"]["lattice.dev/job"] == job["metadata"]["name"]
                        && pod["spec"]["nodeName"] == *node
                        && pod["status"]["phase"] == "Succeeded"
                };
                let holding = workers
                    .as_u64()
                    .unwrap()
                    .saturating_sub(pods.iter().filter(has_ended).count() as u64);
                *planned.entry(node.clone()).or_default() +=
                    holding * job["spec"]["gpu"]["count"].as_u64().unwrap();
            }
        }
        assert!(
            planned.iter().all(|(node, gpus)| *gpus <= 8 && node != "bad"),
            "over-admitted, or on an unproven node: {planned:?}"
        );
        let model = self.hosts[0].beside(MODEL);
        assert!(
            fs::read(&model).map_or(true, |bytes| bytes == weights(1, 1 << 20)),
            "a partial model is visible"
        );
        for pod in &pods {
            let (metadata, name) =
                (&pod["metadata"], text(&pod["metadata"]["labels"]["lattice.dev/job"]));
            assert_ne!(pod["spec"]["nodeName"], "bad");
            let attempt =
                (name.to_owned(), text(&metadata["annotations"]["lattice.dev/attempt"]).to_owned());
            let worked = self.worked.get(name);
            let is_later =
                |worked: &String| worked.parse::<u32>().unwrap() < attempt.1.parse().unwrap();
            // Losing its node is the one fault here that may end a gang which has done part of its work.
            assert!(!worked.is_some_and(is_later) || self.has_lost_a_node, "{name} runs again");
            self.pods.entry(attempt.clone()).or_default().insert(text(&metadata["uid"]).to_owned());
            if pod["status"]["phase"] == "Running"
                && jobs.iter().any(|job| {
                    job["metadata"]["name"] == name && job["status"]["phase"] == "Running"
                })
            {
                self.lab.try_end_pod(pod, 0)?;
                self.worked.insert(attempt.0, attempt.1);
            }
        }
        assert_eq!(jobs.len(), self.submitted, "a job was lost");
        Ok(jobs
            .iter()
            .map(|job| &job["status"])
            .filter(|status| status["phase"] != "Succeeded")
            .map(Value::to_string)
            .collect())
    }
}

#[test]
fn no_job_is_lost_run_twice_or_misplaced_and_everything_recovers_unaided() {
    let seed = std::env::var("FAULT_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut lab, hub, mut dice) = (lab_with_storage(), Hub::start(), Dice(seed));
    lab.make_etcd_durable();
    hub.publish("org/llm", "main", &[("m.safetensors", &weights(1, 1 << 20))]);
    hub.state().faults.cuts = 3;
    lab.patch(
        "latticeclusters/lab",
        &json!({"spec": {"gpu": {"modelCache": {"models": [{"name": "org/llm"}]}}}}),
    );
    lab.apply(&resource("NodeRecipe", "r", DRIVER_580));
    lab.apply(&resource("ProjectStorage", "data", "backend: shared, size: 1Gi"));
    let hosts: Vec<_> = ["gpu-1", "gpu-2", "bad"].map(|name| lab.add_node(name)).into();
    hosts[2].install_driver(OLD_DRIVER);
    let _others: Vec<_> = hosts[1..].iter().map(|host| lab.start_agent(host, "")).collect();
    let proxies = [lab.controller_kubeconfig(), lab.agent_kubeconfig("gpu-1")]
        .map(|file| Proxy::start(&file, seed));
    let mut scene = Scene {
        controller: None,
        agent: None,
        cache: None,
        proxies,
        hosts,
        hub,
        pods: BTreeMap::new(),
        worked: BTreeMap::new(),
        has_lost_a_node: false,
        submitted: 0,
        lab,
    };
    scene.restart_controller();
    scene.restart_agent();
    let claim = "default/persistentvolumeclaims/data";
    let stored = scene.lab.await_field(claim, "/status/phase", "Bound")["metadata"]["uid"].clone();

    let mut faults = vec![
        Fault::KillAgent,
        Fault::KillLeader,
        Fault::KillApiServer,
        Fault::KillEtcd,
        Fault::ExpireWatches,
        Fault::RandomErrors,
        Fault::RecreateNode,
        Fault::SkewClock { hours: -24 },
        Fault::SkewClock { hours: 24 },
    ];

    while !faults.is_empty() {
        let fault = faults.swap_remove(dice.below(faults.len()));
        // The gang needs both good nodes, so its end shows that they have recovered.
        for spec in [
            "gpu: {count: 5}, models: [org/llm]",
            "gpu: {count: 4}, attachments: [{storage: data}]",
            "workers: 2, gpu: {count: 8}",
        ] {
            submit(
                &scene.lab,
                &format!("j{}", scene.submitted),
                &format!("backoffLimit: 0, {spec}"),
            );
            scene.submitted += 1;
        }
        (0..dice.below(6)).for_each(|_| drop(scene.observe()));
        eprintln!("{fault:?}");
        scene.inflict(fault);
        let all_done = |left: &Result<Vec<_>, _>| left.as_ref().is_ok_and(Vec::is_empty);
        until(&format!("every job to succeed after {fault:?}"), || scene.observe(), all_done)
            .unwrap();
        scene.proxies.iter().for_each(|proxy| proxy.mischief().percent = 0);
    }

    assert!(scene.proxies[0].mischief().injected > 0);
    for ((job, attempt), pods) in &scene.pods {
        let workers = scene.lab.get(&format!("default/latticejobs/{job}"))["spec"]["workers"]
            .as_u64()
            .unwrap();
        assert!(pods.len() as u64 <= workers, "attempt {attempt} of {job} ran twice");
    }
    let kept = &scene.lab.get(claim)["metadata"];
    assert_eq!((&kept["uid"], &kept["deletionTimestamp"]), (&stored, &Value::Null));
    // A Lease dated in the future must not keep a dead agent's node proven.
    scene.inflict(Fault::SkewClock { hours: 24 });
    let renewed = || {
        text(&scene.lab.get("lattice-system/leases/gpu-1")["spec"]["renewTime"])
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    eventually("such a Lease", || renewed() > jiff::Timestamp::now());
    scene.agent = None;
    scene.lab.await_label("gpu-1", false);
}
