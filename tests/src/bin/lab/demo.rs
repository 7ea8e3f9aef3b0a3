//! One story through the whole product.

use lattice_lab::{
    Console, GOOD_DRIVER, Hub, Lab, OLD_DRIVER, await_interrupt, program, until, weights,
};
use serde_json::json;

const RECIPE: &str = "
apiVersion: lattice.dev/v1alpha1
kind: NodeRecipe
metadata: {name: h100}
spec:
  constraints:
    - {name: GPU.smi.driver, value: '>= 580', remediation: Upgrade the driver.}
    - {name: GPU.smi.gpu-count, value: '8'}
---
apiVersion: lattice.dev/v1alpha1
kind: DriftWatch
metadata: {name: fleet}
spec: {recipe: h100}
";

const SUPPLIES: &str = "
{apiVersion: v1, kind: Secret, metadata: {name: hub, namespace: lattice-system}, stringData: {HF_ENDPOINT: 'HUB'}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: shared}
spec: {storageClassName: shared, capacity: {storage: 1Ti}, accessModes: [ReadWriteOnce], hostPath: {path: /simulated}}
";

fn say(text: &str) {
    println!("\n== {text}");
}

fn show(lab: &Lab, arguments: &str) {
    let finished = lab.lattice(arguments);
    print!("$ lattice {arguments}\n{}{}", finished.stdout, finished.stderr);
    assert_eq!(finished.code, 0);
}

fn show_placement(lab: &Lab, job: &str, workers: usize) -> Vec<serde_json::Value> {
    let pods = lab.await_running(job, workers);
    lab.await_field(&format!("default/latticejobs/{job}"), "/status/phase", "Running");
    let mut nodes: Vec<_> =
        pods.iter().map(|pod| pod["spec"]["nodeName"].as_str().unwrap()).collect();
    nodes.sort_unstable();
    println!("The scheduler bound {job} to {}.", nodes.join(" and "));
    pods
}

pub(crate) fn run(keep: bool) {
    println!(
        "Real: etcd, the Kubernetes API server, controller manager and scheduler, and all of Lattice."
    );
    println!(
        "Simulated: the GPUs (NVML), each node's files, resets and reboots, the kubelets and the model hub. No container runs."
    );
    let lab = Lab::start();
    lab.open_for_jobs();
    lab.turn_on_repair("auto", "");
    lab.apply(RECIPE);
    let _controller = lab.start_controller("");
    let hosts = ["gpu-1", "gpu-2", "gpu-3", "gpu-4"].map(|name| lab.add_node(name));
    hosts[2].install_driver(OLD_DRIVER);
    let _agents: Vec<_> = hosts.iter().map(|host| lab.start_repairing_agent(host, "")).collect();

    say("Four nodes of eight H100s. The recipe asks for driver 580, and gpu-3 has an older one.");
    let drift = lab.await_message("driftwatches/fleet", "3 of 4 nodes compliant, 1 non-compliant");
    show(&lab, "get nodes");
    println!("\nDriftWatch fleet: {}", drift["status"]["message"].as_str().unwrap());

    say("A gang of two whole nodes starts on good ones.");
    show(&lab, "train pretrain --image example/pretrain:v1 --gpu 8 --gpu-model H100 --workers 2");
    let first = show_placement(&lab, "pretrain", 2);

    say("A second gang has to wait, and is told why.");
    show(&lab, "train finetune --image example/finetune:v1 --gpu 8 --gpu-model H100 --workers 2");
    until(
        "the queue's summary",
        || lab.lattice("why finetune").stdout,
        |answer| answer.contains("ahead"),
    );
    show(&lab, "why finetune");

    say("gpu-3 gets the right driver. After three good checks it is back, and the gang starts.");
    hosts[2].install_driver(GOOD_DRIVER);
    show_placement(&lab, "finetune", 2);
    show(&lab, "get gpus");

    say(
        "The first gang ends. Then a GPU under the second falls off the bus, and it moves, spending no retry.",
    );
    for pod in &first {
        lab.end_pod(pod, 0);
    }
    lab.await_field("default/latticejobs/pretrain", "/status/phase", "Succeeded");
    hosts[2].log_xid(5, 79);
    lab.await_field("default/latticejobs/finetune", "/status/attempts", 2);
    show_placement(&lab, "finetune", 2);
    show(&lab, "why finetune");
    show(&lab, "get jobs");

    say("Meanwhile gpu-3 is fenced, drained and rebooted. It returns once it has proved itself.");
    hosts[2].await_calls(&["reboot"]);
    show(&lab, "get repairs");
    lab.reboot(&hosts[2]);
    lab.await_fence("gpu-3", false);
    show(&lab, "get repairs");

    say("A job that names a model takes no GPU until a node has fetched and verified it.");
    let hub = Hub::start();
    hub.publish("example/llm", "main", &[("model.safetensors", &weights(1, 8 << 20))]);
    let cache = json!({"models": [{"name": "example/llm", "secretRef": "hub"}]});
    let shared = json!({"name": "shared", "storageClass": "shared", "supportsMultiAttach": true});
    lab.apply(&SUPPLIES.replace("HUB", &hub.endpoint));
    lab.patch(
        "latticeclusters/lab",
        &json!({"spec": {"gpu": {"modelCache": cache}, "storage": {"backends": [shared]}}}),
    );
    show(&lab, "storage create results --backend shared --size 1Ti");
    show(
        &lab,
        "train evaluate --image example/evaluate:v1 --gpu 2 --model example/llm --attach results",
    );
    lab.await_field("default/latticejobs/evaluate", "/status/phase", "Queued");
    let _caches: Vec<_> = hosts.iter().map(|host| lab.start_cache(host, "")).collect();
    show_placement(&lab, "evaluate", 1);
    lab.await_field("latticeclusters/lab", "/status/models/0/readyNodes", 4);
    show(&lab, "get models");

    say("Its storage outlives it. This backend takes one writer, so a second is refused.");
    lab.lattice("train rival --image example/rival:v1 --gpu 1 --attach results").success();
    lab.await_message("default/latticejobs/rival", "one writer");
    show(&lab, "why rival");
    show(&lab, "get storage");

    if keep {
        let console = Console::start(&lab);
        say(&format!("The console: {}", console.link));
        say(
            "The lab stays up until Ctrl-C. Its pods run until they are deleted. In another shell:",
        );
        let folder_of = |path: &std::path::Path| path.parent().unwrap().display().to_string();
        let folders =
            [program("lattice").get_program().as_ref(), &*lattice_lab::binaries::path("kubectl")]
                .map(folder_of);
        println!(
            "export KUBECONFIG={}\nexport PATH={}:$PATH",
            lab.kubeconfig().display(),
            folders.join(":")
        );
        await_interrupt();
    }
}
