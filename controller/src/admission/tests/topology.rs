//! Gangs in racks and blocks.

use serde_json::{Value, json};

use super::simulation::{Simulation, State, node};

/// Each node is named for its block, its rack and its place. The order mixes the racks.
fn fleet(names: &str) -> Simulation {
    let policy =
        "{reserveAfter: 1m, topologyLabels: [block, rack], queues: [{name: a, borrow: true}]}";
    let mut cluster = Simulation::new(policy, &[]);
    let labelled =
        |name: &str| node(name, 8, &json!({"block": name[..1], "rack": name[1..2], "name": name}));
    cluster.nodes = names.split(' ').map(labelled).collect();
    cluster
}

/// A job with the node's name takes it.
fn occupy(cluster: &mut Simulation, nodes: &str, more: &Value) {
    for name in nodes.split(' ') {
        let mut spec = more.clone();
        spec["nodeSelector"] = json!({"name": name});
        cluster.submit(name, 1, 8, &spec);
    }
    cluster.pass();
}

fn placed(cluster: &mut Simulation, name: &str) -> String {
    cluster.pass();
    cluster
        .job(name)
        .nodes()
        .into_iter()
        .flat_map(|nodes| nodes.keys().cloned())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_gang_gets_the_narrowest_domain_and_racks_of_one_name_in_two_blocks_are_two_racks() {
    for (workers, nodes) in [(2, "Bx1 Bx2"), (3, "Bx1 Bx2 By1"), (6, "Ax1 Ay1 Bx1 Bx2 By1 Cx1")] {
        let mut cluster = fleet("Ax1 Bx1 Cx1 Ay1 By1 Bx2");
        cluster.submit("gang", workers, 8, &json!({}));
        assert_eq!(placed(&mut cluster, "gang"), nodes);
    }
}

#[test]
fn a_gang_that_requires_a_rack_waits_for_one_and_says_when_there_is_none() {
    let mut cluster = fleet("Ax1 Ay1 Ax2 Ay2");
    occupy(&mut cluster, "Ax1 Ay1", &json!({}));
    for (name, workers, label) in [("gang", 2, "rack"), ("wide", 3, "rack"), ("typo", 1, "rak")] {
        cluster.submit(name, workers, 8, &json!({"topology": {"required": label}}));
    }
    assert_eq!(placed(&mut cluster, "gang"), "");
    for (name, why) in [
        ("gang", "1 qualifies within one rack"),
        ("wide", "room for 2 of its 3 workers within one rack"),
        ("typo", "the label rak does not match on 4 nodes"),
    ] {
        assert!(cluster.job(name).why.contains(why), "{}", cluster.job(name).why);
    }
    cluster.job("Ay1").state = State::Done;
    assert_eq!(placed(&mut cluster, "gang"), "Ay1 Ay2");
}

#[test]
fn small_jobs_leave_whole_racks_free() {
    let mut cluster = fleet("Ax1 Ay1 Ax2 Ay2");
    occupy(&mut cluster, "Ay1", &json!({}));
    cluster.submit("small", 1, 1, &json!({}));
    assert_eq!(placed(&mut cluster, "small"), "Ay2");
}

#[test]
fn a_gang_preempts_in_one_rack_and_waits_for_all_its_victims() {
    let mut cluster = fleet("Ax1 Ay1 Ax2 Ay2");
    occupy(&mut cluster, "Ax1 Ax2", &json!({"preemptible": true}));
    occupy(&mut cluster, "Ay1", &json!({}));
    cluster.submit("gang", 2, 8, &json!({"priority": 1}));
    cluster.pass();
    assert_eq!(cluster.names("Stopping"), "Ax1 Ax2");
    cluster.job("Ax1").state = State::Done;
    assert_eq!(placed(&mut cluster, "gang"), "");
    cluster.drain();
    assert_eq!(placed(&mut cluster, "gang"), "Ax1 Ax2");
}

#[test]
fn a_gang_reserves_one_rack_and_leaves_the_other_to_smaller_jobs() {
    for more in [json!({}), json!({"timeout": "1h"})] {
        let mut cluster = fleet("Ax1 Ay1 Ax2 Ay2");
        occupy(&mut cluster, "Ax1 Ay1 Ax2 Ay2", &more);
        cluster.submit("gang", 2, 8, &json!({}));
        cluster.now = 60;
        cluster.submit("small", 1, 8, &json!({}));
        cluster.submit("another", 1, 8, &json!({}));
        for name in ["Ax1", "Ay1", "Ax2"] {
            cluster.pass();
            cluster.job(name).state = State::Done;
        }
        assert_eq!(placed(&mut cluster, "gang"), "Ax1 Ax2");
        assert_eq!(placed(&mut cluster, "small"), "Ay1");
    }
}
