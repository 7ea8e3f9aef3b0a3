use lattice_common::api::{LatticeJob, LatticeService, names};
use serde_json::{Value, json};

use super::*;
use crate::testing::from_json;

fn with(mut base: Value, more: &Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn resource<T: serde::de::DeserializeOwned>(id: &str, spec: &Value) -> T {
    let (namespace, name) = id.split_once('/').unwrap();
    from_json(
        json!({"metadata": {"namespace": namespace, "name": name}, "spec": with(json!({"containers": {"main": {"image": "i"}}}), spec)}),
    )
}

fn cluster(spec: Value) -> Platform {
    Platform::new(from_json(spec), Found::everything(), names::COMPLIANT_LABEL)
}

fn pod_of(spec: &Value, platform: &Platform) -> Result<Value, String> {
    let objects = job::render(&resource("a/j", spec), platform, &Peers::default())
        .map_err(|error| error.to_string())?;
    Ok(objects.last().unwrap()["spec"]["tasks"][0]["template"]["spec"].clone())
}

fn granted(mode: &str, gpu: &Value) -> Result<Value, String> {
    let pod = pod_of(
        &json!({"gpu": gpu}),
        &cluster(json!({"gpu": {"sharing": {"mode": mode, "replicas": 4}}})),
    )?;
    let resources = &pod["containers"][0]["resources"];
    if mode == "dra" {
        assert_eq!(resources["requests"], json!({"cpu": "100m"}));
    } else {
        assert_eq!(resources["requests"], resources["limits"]);
    }
    assert_eq!(pod["volumes"].to_string().contains("shm"), mode != "mps");
    Ok(resources["limits"].clone())
}

#[test]
fn each_kind_of_sharing_gets_its_own_resources() {
    for (mode, gpu, expected) in [
        ("none", json!({"count": 4}), json!({"nvidia.com/gpu": "4"})),
        ("none", json!({"share": 2}), json!({"nvidia.com/gpu": "2"})),
        ("none", json!({"memory": "20Gi", "isolation": "full"}), json!({"nvidia.com/gpu": "1"})),
        ("hami", json!({"count": 8}), json!({"volcano.sh/vgpu-number": "8"})),
        (
            "hami",
            json!({"memory": "20Gi", "compute": 30}),
            json!({"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "320", "volcano.sh/vgpu-cores": "30"}),
        ),
        (
            "hami",
            json!({"share": "0.25", "model": "H100"}),
            json!({"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "318", "volcano.sh/vgpu-cores": "25"}),
        ),
        ("mig", json!({"migProfile": "1g.10gb+me"}), json!({"nvidia.com/mig-1g.10gb.me": "1"})),
        (
            "mig",
            json!({"migProfile": "1g.6gb+me", "model": "A30"}),
            json!({"nvidia.com/mig-1g.6gb.me": "1"}),
        ),
        ("mig", json!({"memory": "9Gi"}), json!({"nvidia.com/mig-1g.10gb": "1"})),
        ("mig", json!({"memory": "10Gi"}), json!({"nvidia.com/mig-1g.20gb": "1"})),
        ("mig", json!({"share": "0.25", "model": "H200"}), json!({"nvidia.com/mig-2g.35gb": "1"})),
        ("mps", json!({"share": "0.25"}), json!({"nvidia.com/gpu": "1"})),
        ("dra", json!({"count": 2}), Value::Null),
    ] {
        assert_eq!(granted(mode, &gpu), Ok(expected), "{gpu} under {mode}");
    }
}

#[test]
fn what_cannot_be_isolated_is_refused_and_never_widened() {
    for (mode, gpu, expected) in [
        ("none", json!({"memory": "20Gi"}), "spec.gpu.memory: this cluster cannot isolate"),
        ("none", json!({"share": "0.5", "isolation": "full"}), "spec.gpu.isolation: a whole GPU"),
        (
            "none",
            json!({"isolation": "dra"}),
            "spec.gpu.isolation: this cluster does not offer dra",
        ),
        (
            "hami",
            json!({"migProfile": "1g.10gb"}),
            "spec.gpu.migProfile: this cluster does not offer mig",
        ),
        ("hami", json!({"share": "1.5"}), "spec.gpu.share"),
        ("hami", json!({"memory": 20}), "spec.gpu.memory: is in bytes"),
        ("hami", json!({"memory": "30Gi", "model": "L4"}), "spec.gpu.memory: is more than"),
        (
            "hami",
            json!({"model": "H1000"}),
            "spec.gpu.model: `H1000` is not a GPU model; give one such as H100",
        ),
        ("mig", json!({"memory": "8Gi", "model": "L40S"}), "spec.gpu.model: this GPU has no MIG"),
        ("mig", json!({"memory": "79Gi"}), "spec.gpu.memory: no MIG profile is large enough"),
        (
            "mps",
            json!({"share": "0.5"}),
            "spec.gpu.share: MPS splits each GPU of this cluster 4 ways",
        ),
        ("mps", json!({"share": "0.25", "count": 2}), "spec.gpu.count"),
    ] {
        let error = granted(mode, &gpu).unwrap_err();
        assert!(error.starts_with(expected), "{gpu} under {mode}: {error}");
    }
}

#[test]
fn mps_limits_cannot_be_overridden_and_sidecars_see_no_gpu() {
    let containers = json!({"main": {"image": "i", "env": [{"name": "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "value": "100"}]}, "helper": {"image": "i"}});
    let spec = json!({"containers": containers, "gpu": {"compute": 25, "memory": "8Gi", "container": "main"}});
    let pod = pod_of(&spec, &cluster(json!({"gpu": {"sharing": {"mode": "mps"}}}))).unwrap();
    let nvidia = |list: &str| {
        let all = pod[list][0]["env"].as_array().unwrap().iter().map(|v| {
            format!("{}={}", v["name"].as_str().unwrap(), v["value"].as_str().unwrap_or(""))
        });
        all.filter(|pair| pair.starts_with("CUDA") || pair.starts_with("NVIDIA"))
            .collect::<Vec<_>>()
    };
    assert_eq!(nvidia("initContainers"), ["NVIDIA_VISIBLE_DEVICES=void"]);
    assert_eq!(
        nvidia("containers"),
        ["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=25", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0=8192M"]
    );
}

#[test]
fn a_sidecar_neither_outlives_the_work_nor_sizes_its_shared_memory() {
    let small = json!({"image": "i", "resources": {"limits": {"memory": "64Mi"}}});
    let spec = json!({"gpu": {"container": "main"}, "containers": {"main": {"image": "i"}, "logs": small}});
    let pod = pod_of(&spec, &cluster(json!({}))).unwrap();
    assert_eq!(pod["containers"].as_array().unwrap().len(), 1);
    assert_eq!(pod["initContainers"][0]["restartPolicy"], "Always");
    assert_eq!(pod["volumes"][0]["emptyDir"]["sizeLimit"], "8Gi");
    let cpu = pod_of(&json!({"containers": {"main": small}}), &cluster(json!({}))).unwrap();
    assert_eq!(cpu["volumes"][0]["emptyDir"]["sizeLimit"], "32Mi");
}

#[test]
fn a_new_output_volume_is_made_writable_and_an_existing_one_keeps_its_owners() {
    for (output, own, expected) in [
        (json!({"size": "1Gi"}), None, json!(65532)),
        (json!({"size": "1Gi"}), Some(7), json!(7)),
        (json!({"claimName": "home"}), Some(7), Value::Null),
    ] {
        let spec = json!({
            "containers": {"main": {"image": "i", "securityContext": {"runAsGroup": own}}},
            "storage": {"output": with(output, &json!({"mountPath": "/out"}))},
        });
        assert_eq!(
            pod_of(&spec, &cluster(json!({}))).unwrap()["securityContext"]["fsGroup"],
            expected,
            "{spec}"
        );
    }
}

#[test]
fn a_dependency_may_name_the_services_port() {
    let (platform, mut peers) = (cluster(json!({})), Peers::default());
    let caller: LatticeJob =
        resource("a/j", &json!({"resources": {"s": {"type": "service", "port": 80}}}));
    let callee: LatticeService = resource(
        "a/s",
        &json!({
            "service": {"ports": {"http": {"port": 80, "targetPort": 8000}}},
            "resources": {"j": {"type": "job", "direction": "inbound", "port": 80}},
        }),
    );
    peers.add(&Workload::from(&caller), &platform);
    peers.add(&Workload::from(&callee), &platform);
    let policy = service::policies(&callee, &platform, &peers)[0].to_string();
    assert!(policy.contains("\"8000\"") && !policy.contains("\"80\""), "{policy}");
}

#[test]
fn a_gpu_comes_only_through_the_gpu_field() {
    for (container, field) in [
        (json!({"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}), "env[0].name"),
        (json!({"env": [{"name": "NVIDIA_VISIBLE_DEVICES=all,", "value": ""}]}), "env[0].name"),
        (
            json!({"resources": {"limits": {"nvidia.com/mig-1g.10gb": 1}}}),
            "resources.limits.nvidia.com/mig-1g.10gb",
        ),
        (json!({"securityContext": {"privileged": true}}), "securityContext.privileged"),
        (
            json!({"securityContext": {"capabilities": {"add": ["MKNOD"]}}}),
            "securityContext.capabilities.add",
        ),
    ] {
        let error = pod_of(
            &json!({"containers": {"c": with(json!({"image": "i"}), &container)}}),
            &Platform::assumed(),
        )
        .unwrap_err();
        assert!(error.starts_with(&format!("spec.containers.c.{field}: ")), "{error}");
    }
}

#[test]
fn torchrun_gets_its_variables_expanded_and_a_wrong_node_count_is_refused() {
    let command = |flag: &str| {
        pod_of(
            &json!({"workers": 4, "containers": {"c": {"image": "i", "command": ["torchrun", flag]}}}),
            &Platform::assumed(),
        )
    };
    assert_eq!(
        command("--nnodes=$WORLD_SIZE").unwrap()["containers"][0]["command"][1],
        "--nnodes=$(WORLD_SIZE)"
    );
    assert!(command("--nnodes=2").unwrap_err().contains("--nnodes is 2, but workers is 4"));
}

#[test]
fn encryption_fails_closed() {
    let permitted = |has_mesh: bool, allowed: bool| {
        let platform = cluster(
            json!({"integrations": {"mesh": if has_mesh { "auto" } else { "none" }}, "compliance": {"allowUnencryptedTraffic": allowed}}),
        );
        [None, Some(true), Some(false)].map(|mesh| platform.permits(mesh).is_ok())
    };
    assert_eq!(permitted(true, false), [true, true, false]);
    assert_eq!(permitted(true, true), [true, true, true]);
    assert_eq!(permitted(false, false), [false, false, false]);
    assert_eq!(permitted(false, true), [true, false, true]);
    let named_but_absent =
        Platform::new(from_json(json!({"integrations": {"mesh": "istio"}})), Found::default(), "");
    assert!(named_but_absent.permits(None).is_err());
}

/// A pod, for deciding reachability from the emitted rules alone.
struct Pod {
    namespace: String,
    labels: Value,
}

fn selects(selector: &Value, pod: &Pod) -> bool {
    let has = |(key, value): (&String, &Value)| {
        if key.ends_with("pod.namespace") {
            *value == pod.namespace
        } else {
            pod.labels[key] == *value
        }
    };
    selector["matchLabels"].as_object().into_iter().flatten().all(has)
}

/// Whether `own`'s policies of either kind let it talk to or hear from `other`. With none, all is open.
fn allows(policies: &[Value], own: &Pod, direction: &str, other: &Pod, port: u16) -> bool {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let side = if direction == "ingress" { "from" } else { "to" };
    let applies = |policy: &&Value| {
        let selector = policy["spec"].get("podSelector").or(policy["spec"].get("endpointSelector"));
        policy["metadata"]["namespace"] == own.namespace
            && selector.is_some_and(|selector| selects(selector, own))
    };
    let admits = |rule: &Value| {
        let plain = list(&rule[side]).iter().any(|peer| {
            let namespace = peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"]
                .as_str()
                .unwrap_or(&own.namespace);
            peer["ipBlock"].is_null()
                && namespace == other.namespace
                && selects(&peer["podSelector"], other)
        });
        let cilium = list(&rule[format!("{side}Endpoints")]).iter().any(|peer| {
            selects(peer, other)
                && (own.namespace == other.namespace || peer.to_string().contains("pod.namespace"))
        });
        let ports = [list(&rule["ports"]), list(&rule["toPorts"][0]["ports"])].concat();
        (plain || cilium)
            && (ports.is_empty()
                || ports
                    .iter()
                    .any(|found| found["port"].to_string().trim_matches('"').parse() == Ok(port)))
    };
    let mut applying = policies.iter().filter(applies).peekable();
    applying.peek().is_none()
        || applying.any(|policy| list(&policy["spec"][direction]).iter().any(admits))
}

#[test]
fn workers_reach_each_other_and_a_call_opens_only_when_both_sides_declare_it() {
    let calls_store = json!({"store": {"type": "service", "namespace": "data"}});
    let jobs: [LatticeJob; 3] = [
        resource("ml/train", &json!({"resources": calls_store})),
        resource("ml/uninvited", &json!({"resources": calls_store})),
        resource("ml/quiet", &json!({})),
    ];
    let invited = json!({"type": "job", "direction": "inbound", "namespace": "ml"});
    let store: LatticeService = resource(
        "data/store",
        &json!({
            "service": {"ports": {"http": {"port": 80, "targetPort": 8000}}},
            "resources": {"train": invited, "quiet": invited},
            "allowFrom": [{"namespace": "edge", "podLabels": {"app": "gateway"}}],
        }),
    );
    let pods = [
        ("train", "ml", names::JOB_LABEL, "train"),
        ("uninvited", "ml", names::JOB_LABEL, "uninvited"),
        ("quiet", "ml", names::JOB_LABEL, "quiet"),
        ("store", "data", names::SERVICE_LABEL, "store"),
        ("namesake", "other", names::JOB_LABEL, "train"),
        ("gateway", "edge", "app", "gateway"),
        ("bystander", "edge", "app", "other"),
        ("dns", "kube-system", "k8s-app", "kube-dns"),
    ]
    .map(|(name, namespace, key, value)| {
        (name, Pod { namespace: namespace.into(), labels: json!({key: value}) })
    });

    for engine in ["cilium", "kubernetes"] {
        let (platform, mut peers) =
            (cluster(json!({"integrations": {"networkPolicy": engine}})), Peers::default());
        jobs.iter()
            .map(Workload::from)
            .chain([Workload::from(&store)])
            .for_each(|workload| peers.add(&workload, &platform));
        let mut policies = service::policies(&store, &platform, &peers);
        policies.extend(jobs.iter().flat_map(|found| job::supporting(found, &platform, &peers)));
        let mut open = Vec::new();
        for (from, (caller, source)) in pods.iter().enumerate() {
            for (_, (callee, target)) in
                pods.iter().enumerate().filter(|(to, _)| from < 4 || *to < 4)
            {
                let reaches = |port: &u16| {
                    allows(&policies, source, "egress", target, *port)
                        && allows(&policies, target, "ingress", source, *port)
                };
                let ports: Vec<_> = [22, 53, 8000].into_iter().filter(reaches).collect();
                open.extend((!ports.is_empty()).then(|| format!("{caller}>{callee}{ports:?}")));
            }
        }
        let expected = "train>train[22, 53, 8000] train>store[8000] train>dns[53] uninvited>uninvited[22, 53, 8000] uninvited>dns[53] \
                        quiet>quiet[22, 53, 8000] quiet>dns[53] store>dns[53] gateway>store[8000]";
        assert_eq!(open.join(" "), expected, "under {engine}");
    }
}

#[test]
fn a_plain_network_policy_needs_a_range_for_a_host() {
    let spec = json!({"resources": {"s3": {"type": "external", "host": "s3.example.com"}}});
    let error = pod_of(&spec, &cluster(json!({"integrations": {"networkPolicy": "kubernetes"}})))
        .unwrap_err();
    assert!(error.starts_with("spec.resources.s3.host: without Cilium"), "{error}");
}

#[test]
fn the_autoscaler_owns_the_replicas_and_needs_something_to_measure() {
    let rendered = |spec: Value| {
        service::render(&resource("a/s", &spec), &Platform::assumed(), &Peers::default())
            .map_err(|e| e.to_string())
    };
    let of_kind = |objects: &[Value], kind: &str| {
        objects.iter().find(|object| object["kind"] == kind).map(|object| object["spec"].clone())
    };
    let fixed = rendered(json!({"replicas": {"min": 2}})).unwrap();
    assert_eq!(
        (
            of_kind(&fixed, "Deployment").unwrap()["replicas"].clone(),
            of_kind(&fixed, "HorizontalPodAutoscaler")
        ),
        (json!(2), None)
    );

    assert!(rendered(json!({"replicas": {"max": 4}})).unwrap_err().contains("needs a cpu request"));
    let scaled = rendered(json!({"replicas": {"max": 4}, "containers": {"c": {"image": "i", "resources": {"requests": {"cpu": 1}}}}})).unwrap();
    assert!(of_kind(&scaled, "Deployment").unwrap().get("replicas").is_none());
    assert_eq!(
        of_kind(&scaled, "HorizontalPodAutoscaler").unwrap()["metrics"][0]["resource"]["target"]["averageUtilization"],
        80
    );
}

fn objects_of(service: &LatticeService) -> String {
    json!(service::render(service, &Platform::assumed(), &Peers::default()).unwrap()).to_string()
}

#[test]
fn a_known_server_gets_its_own_port() {
    let tgi = "ghcr.io/huggingface/text-generation-inference:3";
    for (container, expected) in [
        (json!({"image": "vllm/vllm-openai"}), Some(8000)),
        (json!({"image": "vllm/vllm-openai", "args": ["--port=9000"]}), Some(9000)),
        (json!({"image": "vllm/vllm-openai", "args": ["--port", "$(PORT)"]}), None),
        (json!({"image": "mine", "command": ["sh", "-c", "vllm serve m"]}), Some(8000)),
        (json!({"image": tgi}), Some(80)),
        (json!({"image": tgi, "env": [{"name": "PORT", "value": "81"}]}), Some(81)),
        (json!({"image": "mine"}), None),
    ] {
        let found: LatticeService = resource("a/s", &json!({"containers": {"c": container}}));
        assert_eq!(service::address(&found), expected.map(|port| format!("s.a.svc:{port}")));
        assert_eq!(objects_of(&found).contains("readinessProbe"), expected.is_some());
    }
}

#[test]
fn a_service_keeps_its_template_until_its_containers_are_edited() {
    let mut found: LatticeService =
        resource("a/s", &json!({"containers": {"c": {"image": "vllm/vllm-openai"}}}));
    let (backends, digest) = (Platform::assumed().backends, service::pod_digest(&found));
    found.status = Some(from_json(json!({"backends": backends, "modelsTakenFor": digest})));
    let news = |found: &LatticeService| {
        [names::NO_SIDECAR_LABEL, "readinessProbe"].map(|part| objects_of(found).contains(part))
    };
    found.spec.replicas.min = 3;
    assert_eq!(news(&found), [false; 2]);
    found.spec.containers.get_mut("c").unwrap().args.push("--seed=1".into());
    assert_eq!(news(&found), [true; 2]);
}

#[test]
fn what_is_inside_the_cluster_is_named_without_an_address() {
    let minio = json!({"type": "external", "namespace": "data", "podLabels": {"app": "minio"}, "port": 9000});
    let caller: LatticeJob =
        resource("a/j", &json!({"resources": {"s3": minio}, "automountServiceAccountToken": true}));
    let callee: LatticeService = resource(
        "a/s",
        &json!({"service": {"ports": {"http": {"port": 80}}}, "allowFrom": [{"hostNetwork": true}]}),
    );
    let pod = |namespace: &str, labels| Pod { namespace: namespace.into(), labels };
    let worker = pod("a", json!({names::JOB_LABEL: "j"}));
    for engine in ["cilium", "kubernetes"] {
        let platform = cluster(json!({"integrations": {"networkPolicy": engine}}));
        let policies = job::render(&caller, &platform, &Peers::default()).unwrap();
        let reaches = |namespace, app, port| {
            allows(&policies, &worker, "egress", &pod(namespace, json!({"app": app})), port)
        };
        assert!(reaches("data", "minio", 9000));
        assert!(
            !reaches("data", "minio", 22)
                && !reaches("data", "other", 9000)
                && !reaches("b", "minio", 9000)
        );
        assert_eq!(
            policies[0].to_string().contains(r#""toEntities":["kube-apiserver"]"#),
            engine == "cilium"
        );
        match service::render(&callee, &platform, &Peers::default()) {
            Ok(objects) => assert_eq!(
                objects[0]["spec"]["ingress"][0]["fromEntities"],
                json!(["host", "remote-node"])
            ),
            Err(error) => {
                assert!(engine == "kubernetes" && error.message.contains("as cidr"), "{error}");
            }
        }
    }
}

#[test]
fn a_named_model_gets_a_hub_cache_that_takes_nothing_from_the_workload() {
    let models = json!([{"name": "o/m"}, {"name": "o/theirs", "namespaces": ["other"]}]);
    let mut platform = cluster(json!({"gpu": {"modelCache": {"models": models}}}));
    let commit = json!({"commit": "c".repeat(40), "revision": "main"});
    platform.backends.models = from_json(json!({"o/m": "v", "o/theirs": "w"}));
    platform.backends.model_commits = from_json(json!({"v": commit, "w": commit}));
    let variables = |more: &Value, container: &Value| {
        let named = with(json!({"image": "i", "args": ["--model", "o/m"]}), container);
        let spec = with(json!({"gpu": {}, "containers": {"c": named}}), more);
        let pod = pod_of(&spec, &platform.for_job(&resource("a/j", &spec))).unwrap();
        assert!(!pod.to_string().contains("models--o--theirs"));
        let all = pod["containers"][0]["env"].as_array().cloned().unwrap_or_default();
        let shown = all.iter().map(|it| format!("{}={}", it["name"], it["value"]).replace('"', ""));
        shown.filter(|text| text.starts_with("HF_")).collect::<Vec<_>>().join(" ")
    };
    let (cache, none) = ("HF_HUB_CACHE=/models/.hub", json!({}));
    let offline = format!("{cache} HF_HUB_OFFLINE=1");
    let to = |host: &str| json!({"resources": {"out": {"type": "external", "host": host}}});
    let sets = |name: &str| json!({"env": [{"name": name, "value": "0"}]});
    let own_disk =
        json!({"volumeMounts": [{"name": "d", "mountPath": "/root/.cache/huggingface"}]});
    for (more, container, expected) in [
        (&none, &none, offline.as_str()),
        (&to("s3.example.com"), &none, &offline),
        (&to("*.hf.co"), &none, cache),
        (&none, &sets("HF_HUB_OFFLINE"), &format!("{cache} HF_HUB_OFFLINE=0")),
        (&none, &sets("HF_HOME"), "HF_HOME=0"),
        (&none, &json!({"envFrom": [{"configMapRef": {"name": "own"}}]}), ""),
        (&json!({"volumes": [{"name": "d", "emptyDir": {}}]}), &own_disk, ""),
        (&none, &json!({"args": ["--model", "o/theirs", "o/m2"]}), ""),
    ] {
        assert_eq!(variables(more, container), expected, "{more} {container}");
    }
}
