//! The console over plain HTTP: who gets in, and what each kind of user sees.

use lattice_lab::{Cluster, Console, Lab, until};
use serde_json::json;

use crate::support::{assert_mentions, submit};

#[track_caller]
fn await_page(console: &Console, path: &str, text: &str) -> String {
    until(&format!("{path} to say {text:?}"), || console.get(path), |page| page.contains(text))
}

#[test]
fn only_the_link_lets_in_and_each_state_says_what_to_do() {
    let mut lab = Lab::start();
    let console = Console::start(&lab);
    let (host, cookie) = (format!("host: {}", console.host()), console.cookie());
    let by_link = format!("GET /{}", console.link.rsplit('/').next().unwrap());
    for (request, headers, status) in [
        ("GET /", &[host.as_str()][..], 401),
        ("GET /?token=0", &[&host, "cookie: lattice=0"], 401),
        (&by_link, &["host: evil.example"], 403),
        ("POST /storage", &[&host, &cookie, "origin: http://127.0.0.1:1"], 403),
        ("POST /storage", &[&host, &cookie, "sec-fetch-site: same-site"], 403),
        ("GET /jobs/default/..%2F..%2Fsecrets", &[&host, &cookie], 404),
        ("GET /", &[&host, &cookie], 200),
    ] {
        assert_mentions(&console.send(request, headers)[..12], &[&status.to_string()]);
    }
    assert_mentions(
        console.send(&by_link, &[&host]),
        &[&format!("set-{cookie}"), "HttpOnly", "default-src 'self'"],
    );
    for (path, advice) in [
        ("/", "No GPU node has reported"),
        ("/jobs", "lattice train"),
        ("/storage", "No storage yet"),
        ("/models", "gpu.modelCache"),
        ("/nodes/x", "not a GPU node"),
    ] {
        await_page(&console, path, advice);
    }

    let job = submit(&lab, "mine", "gpu: {}");
    lab.patch(
        &format!("{job}/status"),
        &json!({"status": {"message": "<script>alert(1)</script>"}}),
    );
    for path in ["/jobs", "/jobs/default/mine"] {
        assert!(!await_page(&console, path, "&lt;script&gt;alert").contains("<script>alert"));
    }

    lab.kubectl("create rolebinding tenant --clusterrole view --user tenant", "").success();
    let tenant = Console::start(&Cluster::connect(&lab.kubeconfig_as("tenant", None)));
    assert_mentions(await_page(&tenant, "/", "default/mine"), &["200 OK"]);
    await_page(&tenant, "/fleet", "lattice-fleet-view");

    lab.stop_api_server();
    assert_mentions(
        await_page(&console, "/jobs", "Disconnected from the cluster"),
        &["default/mine"],
    );
    lab.start_api_server();
    until("the notice to go", || console.get("/jobs"), |page| !page.contains("Disconnected from"));
}
