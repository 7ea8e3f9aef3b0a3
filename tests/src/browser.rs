//! Headless Chromium, driven through WebDriver.

use std::{path::Path, process::Command};

use base64::Engine;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, cluster::RUNTIME, eventually, free_port, scratch_folder, until};

pub struct Browser {
    url: String,
    _driver: Process,
    _profile: TempDir,
}

fn ask(method: Method, url: &str, body: &Value) -> Result<Value, String> {
    let request = async {
        let client = reqwest::Client::builder().no_proxy().build()?;
        client
            .request(method, url)
            .body(if body.is_null() { String::new() } else { body.to_string() })
            .send()
            .await?
            .text()
            .await
    };
    let answer: Value =
        serde_json::from_str(&RUNTIME.block_on(request).map_err(|error| error.to_string())?)
            .unwrap();
    answer["value"]
        .get("error")
        .map_or(Ok(answer["value"].clone()), |_| Err(answer["value"]["message"].to_string()))
}

impl Browser {
    pub fn start() -> Self {
        let (profile, port, mut driver) =
            (scratch_folder(), free_port(), Command::new("chromedriver"));
        driver.arg(format!("--port={port}")).env("HOME", profile.path());
        let (driver, url) = (
            Process::start(driver, &profile.path().join("driver.log")),
            format!("http://127.0.0.1:{port}"),
        );
        eventually("chromedriver", || {
            ask(Method::GET, &format!("{url}/status"), &Value::Null).is_ok()
        });
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --no-proxy-server --window-size=1280,1100";
        let mut arguments: Vec<_> = quiet.split(' ').map(str::to_owned).collect();
        arguments.extend([
            format!("--user-data-dir={}", profile.path().display()),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".to_owned(),
        ]);
        arguments.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wanted =
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": arguments}}}});
        let opened = ask(Method::POST, &format!("{url}/session"), &wanted).unwrap();
        Self {
            url: format!("{url}/session/{}", opened["sessionId"].as_str().unwrap()),
            _driver: driver,
            _profile: profile,
        }
    }

    fn post(&self, path: &str, body: &Value) -> Result<Value, String> {
        ask(Method::POST, &format!("{}/{path}", self.url), body)
    }

    pub fn open(&self, url: &str) {
        self.post("url", &json!({"url": url})).unwrap();
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
            .unwrap_or_default()
    }

    /// A live part of the page may be replaced at any moment, so it is found anew for each try.
    #[track_caller]
    fn on_element(&self, selector: &str, action: &str, body: &Value) {
        let act = || {
            let found =
                self.post("element", &json!({"using": "css selector", "value": selector}))?;
            self.post(
                &format!(
                    "element/{}/{action}",
                    found.as_object().unwrap().values().next().unwrap().as_str().unwrap()
                ),
                body,
            )
        };
        until(selector, act, Result::is_ok).unwrap();
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.on_element(selector, "click", &json!({}));
    }

    /// Into an emptied field. A line break is the Enter key.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.on_element(selector, "clear", &json!({}));
        self.press(selector, text);
    }

    #[track_caller]
    pub fn press(&self, selector: &str, keys: &str) {
        self.on_element(selector, "value", &json!({"text": keys.replace('\n', "\u{E007}")}));
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        let read =
            || self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector)));
        until(&format!("{selector} to say {text:?}"), read, |found| {
            found.as_str().is_some_and(|found| found.contains(text))
        });
    }

    pub fn screenshot(&self, path: &Path, scheme: &str) {
        self.post("goog/cdp/execute", &json!({"cmd": "Emulation.setEmulatedMedia", "params": {"features": [{"name": "prefers-color-scheme", "value": scheme}]}})).unwrap();
        let encoded = ask(Method::GET, &format!("{}/screenshot", self.url), &Value::Null).unwrap();
        std::fs::write(
            path,
            base64::engine::general_purpose::STANDARD.decode(encoded.as_str().unwrap()).unwrap(),
        )
        .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(ask(Method::DELETE, &self.url, &Value::Null));
    }
}
