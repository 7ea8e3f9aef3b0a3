//! A blocking client for the lab's API server. Objects are plain JSON, as a user sees them.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Handle};

use crate::{
    Finished, binaries, build::isolated, programs_folder, run, run_with_input, until, workspace,
};

pub static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

#[derive(Clone)]
pub struct Cluster {
    kubeconfig: PathBuf,
    pub client: Client,
}

/// `plural/name` for cluster-wide objects and `namespace/plural/name` for others; the name is optional.
fn url(object: &str) -> String {
    const GROUPS: [(&str, &str); 12] = [
        ("apis/logs.lattice.dev/v1alpha1", "attemptlogs"),
        ("apis/policy/v1", "poddisruptionbudgets"),
        (
            "apis/lattice.dev/v1alpha1",
            "latticegangs noderecipes noderepairs nodereports driftwatches latticejobs latticeservices latticeclusters projectstorages storageattachments",
        ),
        ("apis/batch/v1", "jobs"),
        ("apis/batch.volcano.sh/v1alpha1", "volcano.jobs"),
        ("apis/apps/v1", "deployments daemonsets"),
        ("apis/autoscaling/v2", "horizontalpodautoscalers"),
        ("apis/coordination.k8s.io/v1", "leases"),
        ("apis/networking.k8s.io/v1", "networkpolicies"),
        ("apis/cilium.io/v2", "ciliumnetworkpolicies"),
        ("apis/kueue.x-k8s.io/v1beta2", "workloads"),
        ("api/v1", "nodes pods events configmaps services serviceaccounts persistentvolumeclaims"),
    ];
    let group = |part: &str| {
        let plural = part.split('?').next()?;
        GROUPS
            .iter()
            .find(|(_, plurals)| plurals.split(' ').any(|known| known == plural))
            .map(|(group, _)| group)
    };
    let parts: Vec<_> = object.split('/').collect();
    let path = match (group(parts[0]), parts.get(1).and_then(|part| group(part))) {
        _ if object.starts_with('/') => object.to_owned(),
        (Some(group), _) => format!("/{group}/{object}"),
        (None, Some(group)) => format!("/{group}/namespaces/{object}"),
        (None, None) => panic!("the lab does not know the resource in {object}"),
    };
    path.replace("/volcano.jobs", "/jobs")
}

impl Cluster {
    pub fn connect(kubeconfig: &Path) -> Self {
        let client = RUNTIME.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).unwrap();
            let mut config =
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
            (config.proxy_url, config.default_retry) = (None, false);
            Client::try_from(config).unwrap()
        });
        Self { kubeconfig: kubeconfig.to_owned(), client }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    pub fn request(
        &self,
        method: &str,
        object: &str,
        body: Option<&Value>,
    ) -> Result<Value, kube::Error> {
        RUNTIME.block_on(self.send(method, object, body))
    }

    pub async fn send(
        &self,
        method: &str,
        object: &str,
        body: Option<&Value>,
    ) -> Result<Value, kube::Error> {
        let content =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = axum::http::Request::builder()
            .method(method)
            .uri(url(object))
            .header("content-type", content);
        let request =
            request.body(body.map(Value::to_string).unwrap_or_default().into_bytes()).unwrap();
        let text = self.client.request_text(request).await?;
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    /// Null if it does not exist.
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        match self.request("GET", object, None) {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            other => other.unwrap(),
        }
    }

    #[track_caller]
    pub fn list(&self, objects: &str) -> Vec<Value> {
        self.get(objects)["items"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn patch(&self, object: &str, patch: &Value) {
        self.request("PATCH", object, Some(patch)).unwrap();
    }

    #[track_caller]
    pub fn delete(&self, object: &str) {
        self.request("DELETE", object, Some(&json!({"propagationPolicy": "Background"}))).unwrap();
    }

    /// Waits until the field at a JSON `pointer` equals `expected`, and returns the object.
    #[track_caller]
    pub fn await_field(&self, object: &str, pointer: &str, expected: impl Into<Value>) -> Value {
        let expected = expected.into();
        let what = format!("{object} to have {pointer} = {expected}");
        self.await_object(object, &what, |found| {
            found.pointer(pointer).unwrap_or(&Value::Null) == &expected
        })
    }

    /// Waits until the object's `status.message` holds `text`.
    #[track_caller]
    pub fn await_message(&self, object: &str, text: &str) -> Value {
        let what = format!("{object} to say {text:?}");
        self.await_object(object, &what, |found| {
            found["status"]["message"].as_str().is_some_and(|m| m.contains(text))
        })
    }

    #[track_caller]
    pub fn await_object(&self, object: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        struct Shown(Value);
        impl std::fmt::Debug for Shown {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let shown = self.0.get("status").unwrap_or(&self.0).to_string();
                f.write_str(&lattice_common::text::shortened(&shown, 2500))
            }
        }
        until(what, || Shown(self.get(object)), |found| holds(&found.0)).0
    }

    #[track_caller]
    pub fn await_label(&self, node: &str, compliant: bool) {
        self.await_field(
            &format!("nodes/{node}"),
            "/metadata/labels/aicr.nvidia.com~1recipe-compliant",
            compliant.to_string(),
        );
    }

    pub fn set_policy(&self, policy: &str) {
        let metadata = json!({"name": "lattice-queues", "namespace": "lattice-system"});
        self.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"policy.yaml": policy}}).to_string());
    }

    /// The job's pods, in namespace `default`, once exactly `count` of them run.
    #[track_caller]
    pub fn await_running(&self, job: &str, count: usize) -> Vec<Value> {
        let pods = format!(
            "default/pods?labelSelector=lattice.dev%2Fjob={job}&fieldSelector=status.phase=Running"
        );
        let running = || {
            self.list(&pods)
                .into_iter()
                .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
                .collect::<Vec<_>>()
        };
        let mut found = Vec::new();
        let progress = || {
            found = running();
            (found.len(), self.get(&format!("default/latticejobs/{job}"))["status"].to_string())
        };
        until(&format!("{count} running pods of {job}"), progress, |(found, _)| *found == count);
        found
    }

    /// Waits for an Event about the object of this name, and returns its message.
    #[track_caller]
    pub fn await_event(&self, about: &str, reason: &str) -> String {
        let events = format!("events?fieldSelector=involvedObject.name={about},reason={reason}");
        let found = until(
            &format!("a {reason} Event on {about}"),
            || self.list(&events),
            |found| !found.is_empty(),
        );
        found[0]["message"].as_str().unwrap().to_owned()
    }

    pub fn kubectl(&self, arguments: &str, input: &str) -> Finished {
        let mut kubectl = isolated(&binaries::path("kubectl"));
        kubectl
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", self.kubeconfig.with_extension("cache"));
        run_with_input(kubectl.args(arguments.split_whitespace()), input)
    }

    /// With strict validation, as kubectl does by default.
    pub fn try_apply(&self, yaml: &str) -> Finished {
        self.kubectl("apply --server-side --force-conflicts -f -", yaml)
    }

    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        self.try_apply(yaml).success();
    }

    /// Helm keeps caches there.
    fn home(&self) -> PathBuf {
        self.kubeconfig.with_file_name("home")
    }

    pub fn helm(&self, arguments: &str) -> Finished {
        let mut helm = isolated(binaries::helm());
        run(helm
            .current_dir(workspace())
            .env("HOME", self.home())
            .env("KUBECONFIG", &self.kubeconfig)
            .args(arguments.split_whitespace()))
    }

    /// A kubeconfig for another user. An agent's `node` is what its pod's token would say.
    pub fn kubeconfig_as(&self, user: &str, node: Option<&str>) -> PathBuf {
        let mut file: Value =
            serde_saphyr::from_str(&std::fs::read_to_string(&self.kubeconfig).unwrap()).unwrap();
        file["users"][0]["user"]["as"] = user.into();
        file["users"][0]["user"]["as-user-extra"] =
            json!({"authentication.kubernetes.io/node-name": node.as_slice()});
        let path = self
            .kubeconfig
            .with_file_name(format!("as-{user}-{}", node.unwrap_or_default()).replace(':', "-"));
        if !path.exists() {
            std::fs::write(&path, file.to_string()).unwrap();
        }
        path
    }

    pub fn agent_kubeconfig(&self, node: &str) -> PathBuf {
        self.kubeconfig_as("system:serviceaccount:lattice-system:lattice-agent", Some(node))
    }

    pub fn controller_kubeconfig(&self) -> PathBuf {
        self.kubeconfig_as("system:serviceaccount:lattice-system:lattice-controller", None)
    }

    /// One of our binaries, pointed at this cluster. The controller has only the chart's rights.
    pub fn program(&self, name: &str) -> Command {
        self.program_from(programs_folder(), name)
    }

    /// The same, of another build.
    pub fn program_from(&self, folder: &Path, name: &str) -> Command {
        let mut command = isolated(&folder.join(name));
        let kubeconfig = if name == "lattice-controller" {
            self.controller_kubeconfig()
        } else {
            self.kubeconfig.clone()
        };
        command
            .env("KUBECONFIG", kubeconfig)
            .env(
                "PATH",
                std::env::join_paths(
                    [binaries::helm().parent(), binaries::path("kubectl").parent()]
                        .map(Option::unwrap),
                )
                .unwrap(),
            )
            .env("HOME", self.home());
        command
    }

    pub fn lattice(&self, arguments: &str) -> Finished {
        run(self.program("lattice").current_dir(workspace()).args(arguments.split_whitespace()))
    }

    /// Applies CRDs, and waits until their resources can be used.
    pub fn install_crds(&self, yaml: &str) {
        self.apply(yaml);
        let established = |crd: &Value| {
            let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| {
                condition["type"] == "Established" && condition["status"] == "True"
            })
        };
        crate::eventually("the CRDs", || {
            self.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
                .iter()
                .all(established)
        });
    }

    /// The chart's roles and admission policies, with these flags for Helm.
    pub fn grant_rights(&self, flags: &str) {
        let parts = [
            "agent-rights",
            "controller-rights",
            "user-rights",
            "encryption-policy",
            "storage-policy",
        ];
        let parts = parts.map(|name| format!("-s templates/{name}.yaml")).join(" ");
        self.apply(
            &self
                .helm(&format!(
                    "template lattice manifests/chart -n lattice-system {parts} {flags}"
                ))
                .success(),
        );
    }

    /// The CRDs, the controller's namespace, and the chart's roles and admission policies.
    pub fn install_lattice(&self) {
        let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: lattice-system}}";
        self.install_crds(&format!("{}\n---\n{namespace}", self.lattice("crds").success()));
        self.grant_rights("");
        self.await_field("default/serviceaccounts/default", "/metadata/name", "default");
    }
}
