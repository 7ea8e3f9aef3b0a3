//! One model to 16 nodes. In a network of its own, each node and the source get an address whose
//! traffic the kernel limits in both directions.

use std::{
    env, fs,
    os::unix::fs::FileExt,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use lattice_lab::{Hub, Lab, Process, SimulatedHost, binaries, eventually, weights};

const NODES: usize = 16;
const SIZE: usize = 128 << 20;
const LARGE_SIZE: usize = 2 << 30;
const SHARDS: u8 = 4;
const RATE: &str = "32mbit";
const SOURCE: &str = "127.0.0.2";
const INSIDE: &str = "LATTICE_LAB_OWN_NETWORK";

fn address(node: usize) -> String {
    format!("127.0.1.{}", node + 1)
}

fn shell(script: &str) {
    lattice_lab::run(Command::new("sh").args(["-ec", script])).success();
}

/// Loopback's way out limits each sender, and its way in each receiver.
fn limit_links() {
    shell(
        "ip link set lo mtu 9000; ip link add name in0 up type ifb; tc qdisc add dev lo ingress
         tc filter add dev lo parent ffff: u32 match u32 0 0 action mirred egress redirect dev in0",
    );
    for (device, side) in [("lo", "src"), ("in0", "dst")] {
        shell(&format!("tc qdisc add dev {device} root handle 1: htb"));
        for (class, ip) in (1..).zip((0..NODES).map(address).chain([SOURCE.to_owned()])) {
            shell(&format!(
                "tc class add dev {device} parent 1: classid 1:{class} htb rate {RATE} burst 64k cburst 64k quantum 9000
                 tc qdisc add dev {device} parent 1:{class} bfifo limit 256k
                 tc filter add dev {device} parent 1: protocol ip u32 match ip {side} {ip} flowid 1:{class}"
            ));
        }
    }
}

struct Bench {
    hub: Hub,
    hosts: Vec<SimulatedHost>,
    _programs: Vec<Process>,
    lab: Lab,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    NoPeers,
    Peers,
    /// Halfway, a quarter are killed, the seed among them. Another serves wrong bytes throughout.
    Faults,
}

impl Bench {
    fn list(&self, models: &str) {
        self.lab.apply(&format!(
            "{{apiVersion: lattice.dev/v1alpha1, kind: LatticeCluster, metadata: {{name: lab}}, spec: {{gpu: {{modelCache: {{models: [{models}]}}}}}}}}"
        ));
    }

    fn folder(&self, node: usize) -> PathBuf {
        self.hosts[node].beside("models")
    }

    fn start_caches(&self, nodes: usize, mode: Mode) -> Vec<Option<Process>> {
        self.list("");
        let empty = serde_json::json!({"status": {"models": null, "cache": null}});
        for (node, host) in self.hosts.iter().enumerate() {
            self.lab.patch(&format!("nodereports/{}/status", host.name()), &empty);
            drop(fs::remove_dir_all(self.folder(node)));
        }
        self.lab.await_field("latticeclusters/lab", "/status/models", serde_json::Value::Null);
        let start = |node| {
            let listen = format!("--peer-listen {}:0", address(node));
            let arguments = if mode == Mode::NoPeers { "" } else { &listen };
            Some(self.lab.start_cache_with(&self.hosts[node], &self.hub.endpoint, arguments))
        };
        let caches = (0..nodes).map(start).collect();
        eventually("every cache", || {
            let reports = self.lab.list("nodereports");
            reports.iter().filter(|report| report["status"]["models"].is_array()).count() == nodes
        });
        caches
    }

    /// Overwrites a byte of each piece that the node has.
    fn damage(&self, node: usize) {
        let folders =
            ["partial", "blobs"].map(|name| self.folder(node).join(".lattice").join(name));
        for entry in folders.iter().flat_map(fs::read_dir).flatten().flatten() {
            let Ok(file) = fs::File::options().write(true).open(entry.path()) else { continue };
            for offset in (0..file.metadata().unwrap().len()).step_by(1 << 20) {
                file.write_all_at(b"lie", offset).unwrap();
            }
        }
    }

    /// From listing the model until every node that is alive and honest is Ready.
    fn spread(&self, nodes: usize, size: usize, mode: Mode) -> Duration {
        let shard = |index| weights(index, size / usize::from(SHARDS));
        let shards: Vec<_> = (0..SHARDS).map(|n| (format!("{n}.safetensors"), shard(n))).collect();
        let files: Vec<_> =
            shards.iter().map(|(name, bytes)| (name.as_str(), &bytes[..])).collect();
        self.hub.publish("bench/model", "main", &files);
        let mut caches = self.start_caches(nodes, mode);
        self.hub.state().bytes_sent = 0;
        let started = Instant::now();
        self.list("{name: bench/model}");
        // The first node by name is the seed.
        let is_faulty = |node| mode == Mode::Faults && (node < nodes / 4 || node == nodes - 1);
        let sound: Vec<_> = (0..nodes).filter(|node| !is_faulty(*node)).collect();
        let is_ready = |node: &usize| self.folder(*node).join("bench/model").exists();
        while !sound.iter().all(is_ready) {
            assert!(started.elapsed() < Duration::from_mins(15));
            if mode == Mode::Faults {
                self.damage(nodes - 1);
                if self.hub.state().bytes_sent > size as u64 / 2 {
                    caches[..nodes / 4].fill_with(|| None);
                }
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        let took = started.elapsed();
        for (node, (name, bytes)) in
            sound.iter().flat_map(|node| files.iter().map(move |file| (node, file)))
        {
            assert!(fs::read(self.folder(*node).join("bench/model").join(name)).unwrap() == *bytes);
        }
        let alive = || caches.iter().flatten();
        let memory = alive().map(|cache| cache.memory("VmHWM")).fold(0.0, f64::max);
        let wrong: usize =
            alive().map(|cache| cache.log().matches("with a wrong hash").count()).sum();
        let percent = self.hub.state().bytes_sent * 100 / size as u64;
        println!(
            "{took:.1?}; the source sent {percent}% of the model; at most {memory:.0} MiB an agent; {wrong} wrong pieces refused"
        );
        took
    }
}

pub(super) fn run() {
    if env::var_os(INSIDE).is_none() {
        drop((lattice_lab::programs_folder(), binaries::path("kube-apiserver"), binaries::helm()));
        let mut again = Command::new("unshare");
        again.arg("--net").arg(env::current_exe().unwrap()).args(["bench", "peers"]);
        assert!(again.env(INSIDE, "1").env("LATTICE_LAB_BUILT", "1").status().unwrap().success());
        return;
    }
    shell("ip link set lo up");
    let (lab, hub) = (Lab::start(), Hub::start_on(["127.0.0.1", SOURCE]));
    let hosts: Vec<_> =
        (1..=NODES).map(|number| lab.add_node(&format!("gpu-{number:02}"))).collect();
    let mut programs: Vec<_> =
        hosts.iter().map(|host| lab.start_agent(host, "--interval 30s")).collect();
    programs.push(lab.start_controller_with(&hub));
    for host in &hosts {
        lab.await_label(host.name(), true);
    }
    let bench = Bench { hub, hosts, _programs: programs, lab };

    print!("2 GiB to 3 peers, links unlimited: ");
    bench.spread(3, LARGE_SIZE, Mode::Peers);
    limit_links();
    print!("128 MiB at {RATE}, one node alone: ");
    let alone = bench.spread(1, SIZE, Mode::NoPeers);
    for (name, mode) in
        [("with peers", Mode::Peers), ("with faults", Mode::Faults), ("no peers", Mode::NoPeers)]
    {
        print!("{NODES} nodes, {name}: ");
        let took = bench.spread(NODES, SIZE, mode);
        println!("  {:.2} times one node's", took.div_duration_f64(alone));
    }
}
