//! Nodes that pass a model to each other.

use std::{fs, os::unix::fs::FileExt, process::Command};

use lattice_lab::{Hub, Lab, Process, SimulatedHost, eventually, run_with_input, until, weights};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::{await_model, set_cache};
use crate::support::{assert_mentions, text};

const SIZE: usize = 12 << 20;
const NOWHERE: &str = "http://127.0.0.1:1";

struct Fleet {
    hub: Hub,
    hosts: Vec<SimulatedHost>,
    _programs: Vec<Process>,
    lab: Lab,
}

impl Fleet {
    fn of(size: usize) -> Self {
        let (lab, hub) = (Lab::start(), Hub::start());
        let files: [(&str, &[u8]); 3] =
            [("config.json", b"{}"), ("empty", b""), ("m.safetensors", &weights(1, SIZE))];
        hub.publish("org/llm", "main", &files);
        let (hosts, mut programs) = lab.add_fleet(size);
        programs.push(lab.start_controller_with(&hub));
        set_cache(&lab, "");
        Self { hub, hosts, _programs: programs, lab }
    }

    /// It never scrubs, so what is damaged on its disk is served.
    fn start_peer(&self, node: usize, hub: &str) -> Process {
        self.lab.start_cache_with(&self.hosts[node], hub, "--peer-listen 127.0.0.1:0")
    }

    fn roster(&self) -> Value {
        let map = self.lab.get("lattice-system/configmaps/lattice-peers");
        serde_json::from_str(map["data"]["peers.json"].as_str().unwrap_or("null")).unwrap()
    }

    /// How often the hashes have been taken anew.
    fn epoch(&self) -> Value {
        let record = self.lab.list("lattice-system/configmaps").into_iter().find_map(|map| {
            serde_json::from_str::<Value>(map["data"]["version.json"].as_str()?).ok()
        });
        record.unwrap()["pieces"]["epoch"].take()
    }

    fn list_for_peers(&self, count: usize) {
        until("the peers", || self.roster(), |roster| roster["peers"][count - 1].is_object());
        set_cache(&self.lab, "models: [{name: org/llm}]");
    }

    fn file(&self, node: usize) -> std::path::PathBuf {
        self.hosts[node].beside("models/org/llm/m.safetensors")
    }

    #[track_caller]
    fn await_whole(&self, node: usize) {
        eventually(&format!("the model on node {node}"), || self.file(node).exists());
        assert!(fs::read(self.file(node)).unwrap() == weights(1, SIZE));
    }

    /// Every second piece, from the `first`.
    fn damage_pieces(&self, node: usize, first: usize) {
        let mut bytes = weights(1, SIZE);
        bytes.iter_mut().skip(first << 20).step_by(2 << 20).for_each(|byte| *byte ^= 1);
        crate::cache::damage(&self.file(node));
        fs::write(self.file(node), bytes).unwrap();
    }
}

#[test]
fn the_source_sends_once_and_a_new_node_is_filled_by_damaged_peers_without_it() {
    let fleet = Fleet::of(4);
    let mut peers: Vec<_> =
        (0..3).map(|node| fleet.start_peer(node, &fleet.hub.endpoint)).collect();
    fleet.list_for_peers(3);
    (0..3).for_each(|node| fleet.await_whole(node));
    let sent = fleet.hub.state().bytes_sent;
    assert!(sent <= SIZE as u64 * 11 / 10, "{sent}");

    // A stranger that asks for a piece is turned away in the handshake.
    let mut stranger = Command::new("openssl");
    stranger.args(["s_client", "-quiet", "-alpn", "lattice-peer/1", "-connect"]);
    stranger.arg(text(&fleet.roster()["peers"][0]["address"]));
    let refused = run_with_input(&mut stranger, "\0\0\0\x02[]");
    assert_mentions(refused.stderr, &["certificate required"]);
    assert_eq!(refused.stdout, "");

    // One peer hangs, and each of the others has half of the pieces right.
    await_model(&fleet.lab, "three nodes", |model| model["readyNodes"] == 3);
    fleet.damage_pieces(0, 0);
    fleet.damage_pieces(1, 1);
    peers[2].signal(Signal::SIGSTOP);
    peers.push(fleet.start_peer(3, NOWHERE));
    fleet.await_whole(3);
    assert_mentions(peers[3].log(), &["a wrong hash"]);
}

#[test]
fn a_piece_that_rots_before_its_file_is_whole_costs_only_that_piece() {
    let fleet = Fleet::of(2);
    let _peers = [0, 1].map(|node| fleet.start_peer(node, &fleet.hub.endpoint));
    fleet.hub.state().faults.allowance = Some(SIZE as u64 - 100);
    fleet.list_for_peers(2);
    let original = weights(1, SIZE);
    let partials = || fs::read_dir(fleet.hosts[1].beside("models/.lattice/partial"));
    eventually("a whole piece to damage", || {
        partials().into_iter().flatten().flatten().any(|entry| {
            let bytes = fs::read(entry.path()).unwrap_or_default();
            let mut pieces = bytes.chunks(1 << 20).zip(original.chunks(1 << 20));
            let whole = pieces.position(|(found, wanted)| found == wanted);
            let file = fs::File::options().write(true).open(entry.path());
            whole.is_some_and(|piece| {
                file.unwrap().write_all_at(b"rot", (piece as u64) << 20).is_ok()
            })
        })
    });
    fleet.hub.state().faults.allowance = None;
    fleet.await_whole(0);
    fleet.await_whole(1);
    assert_eq!(fleet.epoch(), 0);
}

#[test]
fn a_seed_that_dies_or_hashes_wrong_bytes_is_replaced_beside_an_agent_with_no_peers() {
    let fleet = Fleet::of(4);
    let mut peers: Vec<_> =
        (0..3).map(|node| Some(fleet.start_peer(node, &fleet.hub.endpoint))).collect();
    fleet.hub.state().faults.allowance = Some(10 << 20);
    fleet.hub.state().faults.corruptions = 1;
    fleet.list_for_peers(3);
    eventually("the source to hang", || fleet.hub.state().faults.allowance == Some(0));
    let roster = fleet.roster();
    let seed = &roster["seeds"].as_object().unwrap().values().next().unwrap()["node"];
    let seed = fleet.hosts.iter().position(|host| seed == host.name()).unwrap();
    peers[seed] = None;
    // The next seed is sent a wrong byte too, in case the first had not reported its own.
    fleet.hub.state().faults.corruptions = 1;
    fleet.hub.state().faults.allowance = None;
    (0..3).filter(|node| *node != seed).for_each(|node| fleet.await_whole(node));
    assert_ne!(fleet.epoch(), 0);

    let _alone = fleet.lab.start_cache(&fleet.hosts[3], &fleet.hub.endpoint);
    fleet.await_whole(3);

    // With every peer gone, the source serves a peer too.
    peers.clear();
    let _last = fleet.start_peer(seed, &fleet.hub.endpoint);
    fleet.await_whole(seed);
}
