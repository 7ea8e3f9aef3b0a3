//! The console in a real browser. With `SCREENSHOTS=FOLDER`, it saves a picture of each page.

use lattice_lab::{Browser, Console, Hub, OLD_DRIVER, weights};
use serde_json::Value;

use crate::{
    storage::{attachment, lab_with_storage},
    support::{DRIVER_580, resource, submit},
};

fn picture(browser: &Browser, name: &str) {
    if let Ok(folder) = std::env::var("SCREENSHOTS") {
        for scheme in ["dark", "light"] {
            browser.screenshot(format!("{folder}/{name}-{scheme}.png").as_ref(), scheme);
        }
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_job_is_created_storage_comes_and_goes_and_a_node_turns_bad_without_a_reload() {
    let (lab, hub) = (lab_with_storage(), Hub::start());
    hub.publish("org/llm", "main", &[("m.safetensors", &weights(1, 4 << 20))]);
    hub.state().faults.allowance = Some(5 << 20);
    lab.patch("latticeclusters/lab", &serde_json::json!({"spec": {"gpu": {"modelCache": {"maxConcurrentNodes": 1, "models": [{"name": "org/llm"}]}}}}));
    lab.set_policy("{defaultQueue: research, queues: [{name: research, guaranteeGPU: 16000, maxGPU: 40000, borrow: true}, {name: serving, guaranteeGPU: 8000}]}");
    lab.apply(&resource("NodeRecipe", "r", DRIVER_580));
    let _controller = lab.start_controller_with(&hub);
    let (hosts, _agents) = lab.add_fleet(5);
    let _caches: Vec<_> =
        hosts[..3].iter().map(|host| lab.start_cache(host, &hub.endpoint)).collect();
    let (console, browser) = (Console::start(&lab), Browser::start());
    browser.open(&console.link);
    browser.await_text(".figures", "5 of 5");
    assert_eq!(browser.evaluate("location.search"), "");
    browser.press("nav a[href='/storage']", "\n");
    for (name, backend) in [("corpus", "shared"), ("results", "single")] {
        browser.fill("[name=name]", name);
        browser.fill("[name=backend]", backend);
        browser.fill("[name=size]", "1Gi\n");
        browser.await_text("[role=status]", &format!("projectstorage/{name} created"));
    }

    browser.open(&console.url("/new-job"));
    browser.await_text("fieldset", "own disk is scratch");
    for (field, text) in [
        ("name", "tune"),
        ("image", "example/tune"),
        ("command", "python 'a b.py'"),
        ("gpu", "6"),
        ("timeout", "soon"),
    ] {
        browser.fill(&format!("[name={field}]"), text);
    }
    browser.click("option[value='corpus:ro']");
    browser.click("#create");
    browser.await_text("main [role=alert]", "soon is not a duration");
    picture(&browser, "new-job");
    browser.fill("[name=timeout]", "2h\n");
    browser.await_text("#why", "tune is Running");
    browser.await_text("#state", "/mnt/gpuaas/corpus");
    let spec = &lab.get("default/latticejobs/tune")["spec"];
    assert_eq!(
        (
            &spec["containers"]["trainer"]["command"][1],
            &spec["owner"],
            &spec["attachments"][0]["readOnly"]
        ),
        (&"a b.py".into(), &"admin".into(), &true.into())
    );

    browser.press("select[name=storage]", "results");
    browser.click("#attach");
    browser.await_text("#state", "takes effect at the next start");
    picture(&browser, "job");
    browser.press("#detach-results", "\n");
    lab.await_field(&attachment("results", "tune"), "", Value::Null);

    browser.open(&console.url("/fleet"));
    browser.evaluate("window.neverReloaded = true");
    browser.fill("[name=find]", "gpu");
    hosts[3].install_driver(OLD_DRIVER);
    hosts[4].log_xid(2, 79);
    for node in ["gpu-4", "gpu-5"] {
        browser.await_text(&format!(".tile[href='/nodes/{node}']"), "non-compliant");
    }
    browser.await_text("#totals", "Upgrade the driver.");
    assert_eq!(browser.evaluate("window.neverReloaded && document.activeElement.value"), "gpu");
    picture(&browser, "fleet");
    browser.click("option[value=unhealthy]");
    browser.press("[name=find]", "\n");
    lattice_lab::until(
        "the filter",
        || browser.evaluate("document.querySelectorAll('.tile').length"),
        |tiles| tiles == 1,
    );
    browser.press(".tile", "\n");
    browser.await_text("#node", "Xid 79");
    picture(&browser, "node");

    submit(&lab, "large", "workers: 4, gpu: {count: 8}");
    for (path, text, name) in [
        ("/jobs/default/large", "no job is ahead", "waiting"),
        ("/jobs", "for 32 GPUs", "work"),
        ("/models", "fetching, 25%", "models"),
        ("/storage", "tune", "storage"),
    ] {
        browser.open(&console.url(path));
        browser.await_text("main", text);
        picture(&browser, name);
    }
    browser.click("a[href='/storage/default/results']");
    browser.await_text("main", "deleted for good");
    picture(&browser, "delete");
    browser.fill("[name=confirm]", "results\n");
    browser.await_text("[role=status]", "projectstorage/results deleted");
    lab.await_field("default/projectstorages/results", "", Value::Null);
    drop(console);
    browser.await_text("#stopped:not([hidden])", "Run lattice ui again");
}
