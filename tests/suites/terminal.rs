//! What commands print, and to whom.

use lattice_lab::{Cluster, until};
use serde_json::{Value, json};

use crate::support::{assert_mentions, submit, text, working_lab};

const ESCAPES: &str = "\u{1b}]0;title\u{7}\u{9b}2J\r";

#[test]
fn a_failure_ends_with_its_error_as_plain_text_and_only_readers_of_logs_get_the_last_lines() {
    let (lab, _controller, _fleet) = working_lab(1, "");
    let job = submit(&lab, "j", "gpu: {}, backoffLimit: 1");
    let fail = || {
        let pod = lab.await_running("j", 1).remove(0);
        let log = format!("{}{ESCAPES}CUDA out of memory\n", "step\n".repeat(200));
        let container = json!({"name": "main", "image": "i", "imageID": "", "ready": false, "restartCount": 0,
            "state": {"terminated": {"exitCode": 1, "message": log}}});
        let status = json!({"status": {"phase": "Failed", "containerStatuses": [container]}});
        lab.patch(&format!("default/pods/{}/status", text(&pod["metadata"]["name"])), &status);
    };
    assert_mentions(lab.lattice("logs j --previous").stderr, &["no earlier attempt"]);
    fail();
    lab.await_field(&job, "/status/attempts", 2);
    fail();
    let failed = lab.await_field(&job, "/status/phase", "Failed");
    assert!(text(&failed["status"]["message"]).ends_with("CUDA out of memory"));
    for command in ["why j", "why j -o json", "why j -o yaml", "get jobs", "get jobs -o json"] {
        let printed = lab.lattice(command).success();
        assert!(
            !printed.contains(|letter| ESCAPES.contains(letter) && char::is_control(letter)),
            "{command}: {printed:?}"
        );
    }
    assert_eq!(lab.lattice("why j -o json").json()["message"], failed["status"]["message"]);

    lab.kubectl("create rolebinding viewer --clusterrole view --user viewer", "").success();
    lab.kubectl(
        "create clusterrolebinding fleet --clusterrole lattice-fleet-view --user fleet",
        "",
    )
    .success();
    let as_user = |user| {
        lab.lattice(&format!(
            "logs j --previous --kubeconfig {}",
            lab.kubeconfig_as(user, None).display()
        ))
    };
    until(
        "the last lines",
        || {
            let printed = as_user("viewer");
            printed.stderr + &printed.stdout
        },
        |lines| lines.contains("CUDA out of memory"),
    );
    assert_mentions(as_user("fleet").stderr, &["may not get pods/log"]);
    let direct = Cluster::connect(&lab.kubeconfig_as("fleet", None)).request(
        "GET",
        "default/attemptlogs/j",
        None,
    );
    assert_mentions(direct.unwrap_err(), &["forbidden"]);
}

#[test]
fn delete_takes_several_names_and_deletes_none_if_one_is_unknown() {
    let (lab, _controller, _fleet) = working_lab(0, "");
    for name in ["a", "b", "c", "d", "e"] {
        submit(&lab, name, "gpu: {}");
    }
    assert_mentions(lab.lattice("delete a typo").stderr, &["typo was not found"]);
    assert_eq!(lab.lattice("delete a b job/c").success().lines().count(), 3);
    lab.lattice("delete jobs d e").success();
    assert_eq!(lab.list("default/latticejobs"), Vec::<Value>::new());
}
