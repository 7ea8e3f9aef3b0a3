//! Rolling through a pool.

use lattice_lab::{Lab, SimulatedHost, until};

use super::{WAIT_FOR_GO, repairing_lab};
use crate::support::{assert_mentions, await_controller_passes, nodes_of, submit, text};

fn total_calls(hosts: &[SimulatedHost]) -> usize {
    hosts.iter().map(|host| host.calls().len()).sum()
}

/// The one whose reboot is the last of `total` so far.
fn await_reboot<'a>(lab: &Lab, hosts: &'a [SimulatedHost], total: usize) -> &'a SimulatedHost {
    until("a reboot", || total_calls(hosts), |calls| *calls == total);
    let fenced: Vec<_> = hosts.iter().filter(|host| lab.is_fenced(host.name())).collect();
    assert_eq!(fenced.len(), 1, "maxUnavailable is one node");
    fenced[0]
}

#[test]
fn a_rollout_keeps_its_budget_over_a_restart_takes_idle_nodes_first_and_stops_no_work() {
    let (lab, controller, (hosts, _agents)) = repairing_lab(3, "");
    let job = submit(&lab, "j", "gpu: {count: 8}, preemptible: true");
    let pods = lab.await_running("j", 1);
    assert_eq!(nodes_of(&pods), ["gpu-1"]);
    let roll = "node repair -l pool=h100 --action reboot --when-idle";
    lab.lattice(roll).success();
    assert_eq!(lab.lattice(roll).success().matches("already").count(), 3);

    let first = await_reboot(&lab, &hosts, 1);
    assert!(controller.terminate().success());
    let controller = lab.start_controller("");
    await_controller_passes(&controller, 3);
    assert_eq!(total_calls(&hosts), 1);
    lab.reboot(first);
    lab.reboot(await_reboot(&lab, &hosts, 2));

    lab.await_fence("gpu-1", true);
    await_controller_passes(&controller, 3);
    assert!(hosts[0].calls().is_empty());
    lab.end_pod(&pods[0], 0);
    lab.reboot(await_reboot(&lab, &hosts, 3));
    until(
        "its end",
        || lab.lattice("get repairs").success(),
        |shown| shown.matches("Succeeded").count() == 3,
    );
    assert_eq!(lab.get(&job)["status"]["attempts"], 1);
}

#[test]
fn a_rollout_stops_at_a_failure_and_can_be_called_off() {
    let (lab, controller, (hosts, _agents)) = repairing_lab(3, "maxUnavailable: 3");
    submit(&lab, "j", "workers: 2, gpu: {count: 8}");
    let pods = lab.await_running("j", 2);
    assert_eq!(nodes_of(&pods), ["gpu-1", "gpu-2"]);
    hosts[2].script("reboot", &format!("{WAIT_FOR_GO}; echo not permitted; exit 1"));
    lab.lattice("node repair -l pool=h100 --action reboot --when-idle").success();
    for host in &hosts {
        lab.await_fence(host.name(), true);
    }
    std::fs::write(hosts[2].beside("go"), "").unwrap();
    let stopped = || {
        let repairs = lab.list("noderepairs");
        repairs
            .iter()
            .filter(|repair| text(&repair["status"]["message"]).contains("rollout has stopped"))
            .count()
    };
    until("the rollout to stop", stopped, |count| *count == 2);
    for pod in &pods {
        lab.end_pod(pod, 0);
        lab.await_fence(text(&pod["spec"]["nodeName"]), false);
    }
    await_controller_passes(&controller, 3);
    assert_eq!(total_calls(&hosts), 1);

    let said = lab.lattice("node repair -l pool=h100 --cancel").success();
    assert_eq!(said.matches("is called off").count(), 2);
    assert_mentions(said, &["stays, since it is NeedsPerson"]);
    assert_mentions(&lab.list("noderepairs")[0]["status"], &["not permitted"]);
    for (wrong, cause) in
        [("gpu-9 --action reset", "no GPU node matches gpu-9"), ("gpu-1", "--action")]
    {
        let refused = lab.lattice(&format!("node repair {wrong}"));
        assert!(refused.code == 2 && refused.stderr.contains(cause), "{refused:?}");
    }
}
