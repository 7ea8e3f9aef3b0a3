//! The cluster that a workload is compiled for: its settings, and what `auto` found.

use lattice_common::{
    api::{
        Backends, LatticeClusterSpec, LatticeJob, LatticeService, Mesh, ModelCache, Mounts,
        PolicyEngine, Scheduler, SharingMode, names,
    },
    document::FieldError,
};

use super::Workload;

/// What is installed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Found {
    /// With `auto` for each add-on that is not there.
    pub backends: Backends,
    pub pod_monitors: bool,
}

impl Found {
    pub fn everything() -> Self {
        let backends = Backends {
            scheduler: Scheduler::Volcano,
            network_policy: PolicyEngine::Cilium,
            mesh: Mesh::Istio,
            mounts: Mounts::Csi,
            ..Backends::default()
        };
        Self { backends, pod_monitors: true }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Platform {
    pub spec: LatticeClusterSpec,
    pub backends: Backends,
    pub pod_monitors: bool,
    pub label_key: String,
    /// Listed models that have no version yet, and why. Absent offline, where none has one.
    pub unpinned_models: Option<std::collections::BTreeMap<String, String>>,
    /// Absent offline. It is shared, since each workload gets its own copy of the rest.
    pub attachments: Option<std::sync::Arc<super::Attachments>>,
    /// Whether a ztunnel runs now, whatever a workload started with.
    mesh_runs: bool,
}

impl Platform {
    pub fn new(spec: LatticeClusterSpec, found: Found, label_key: &str) -> Self {
        let (wanted, there) = (spec.integrations, found.backends);
        let backends = Backends {
            scheduler: match (wanted.scheduler, there.scheduler) {
                (Scheduler::Volcano, _) | (Scheduler::Auto, Scheduler::Volcano) => {
                    Scheduler::Volcano
                }
                _ => Scheduler::Kubernetes,
            },
            network_policy: match (wanted.network_policy, there.network_policy) {
                (PolicyEngine::Cilium, _) | (PolicyEngine::Auto, PolicyEngine::Cilium) => {
                    PolicyEngine::Cilium
                }
                _ => PolicyEngine::Kubernetes,
            },
            // Naming Istio does not make it run.
            mesh: if wanted.mesh != Mesh::None && there.mesh == Mesh::Istio {
                Mesh::Istio
            } else {
                Mesh::None
            },
            mounts: match (wanted.mounts, there.mounts) {
                (Mounts::Csi, _) | (Mounts::Auto, Mounts::Csi) => Mounts::Csi,
                _ => Mounts::HostPath,
            },
            ..there
        };
        Self {
            mesh_runs: backends.mesh == Mesh::Istio,
            spec,
            backends,
            pod_monitors: found.pod_monitors,
            label_key: label_key.to_owned(),
            unpinned_models: None,
            attachments: None,
        }
    }

    /// What `render` assumes when it is given no cluster.
    pub fn assumed() -> Self {
        let mut spec = LatticeClusterSpec::default();
        spec.gpu.sharing.mode = SharingMode::Hami;
        spec.gpu.model_cache = Some(ModelCache::default());
        Self::new(spec, Found::everything(), names::COMPLIANT_LABEL)
    }

    /// A job keeps everything that it started with. A correction may add models, or ask for the mesh.
    #[must_use]
    pub fn for_job(&self, job: &LatticeJob) -> Self {
        let mut platform = self.clone();
        match job.status.as_ref().and_then(|status| status.backends.clone()) {
            Some(started_with) if job.was_corrected() => {
                platform.backends.models.extend(started_with.models.clone());
                platform.backends.model_commits.extend(started_with.model_commits.clone());
                platform.keep_models_of(&Workload::from(job));
                let Backends { models, model_commits, mesh, .. } = platform.backends;
                let mesh = if job.spec.mesh == Some(true) { mesh } else { started_with.mesh };
                platform.backends = Backends { mesh, models, model_commits, ..started_with };
            }
            Some(started_with) => {
                (platform.backends, platform.unpinned_models) = (started_with, None);
            }
            None => platform.keep_models_of(&Workload::from(job)),
        }
        platform
    }

    fn keep_models_of(&mut self, workload: &Workload<'_>) {
        let needed: Vec<_> = workload.needed_models(self.spec.gpu.model_cache.as_ref()).collect();
        let Backends { models, model_commits, .. } = &mut self.backends;
        models.retain(|name, _| needed.contains(&name.as_str()));
        model_commits.retain(|version, _| models.values().any(|kept| kept == version));
    }

    /// A service lives long, so it follows what is asked for by name, but not what `auto` finds later.
    /// It takes its models' newest versions when its containers or models are edited.
    #[must_use]
    pub fn for_service(&self, service: &LatticeService) -> Self {
        let (mut kept, asked, mesh) = (self.clone(), self.spec.integrations, service.spec.mesh);
        kept.keep_models_of(&Workload::from(service));
        let Some((status, started_with)) =
            service.status.as_ref().and_then(|status| Some((status, status.backends.clone()?)))
        else {
            return kept;
        };
        let newest = std::mem::replace(&mut kept.backends, started_with);
        if status.models_taken_for == Some(super::version::pod_digest(service)) {
            kept.unpinned_models = None;
        } else {
            kept.backends.models = newest.models;
            kept.backends.model_commits = newest.model_commits;
        }
        if asked.scheduler != Scheduler::Auto {
            kept.backends.scheduler = self.backends.scheduler;
        }
        if asked.network_policy != PolicyEngine::Auto {
            kept.backends.network_policy = self.backends.network_policy;
        }
        if asked.mounts != Mounts::Auto {
            kept.backends.mounts = self.backends.mounts;
        }
        let must_encrypt = mesh == Some(true)
            || asked.mesh == Mesh::Istio
            || !self.spec.compliance.allow_unencrypted_traffic;
        if asked.mesh == Mesh::None || (must_encrypt && self.mesh_runs) {
            kept.backends.mesh = self.backends.mesh;
        }
        kept
    }

    pub fn uses_volcano(&self) -> bool {
        self.backends.scheduler == Scheduler::Volcano
    }

    pub fn uses_cilium(&self) -> bool {
        self.backends.network_policy == PolicyEngine::Cilium
    }

    pub fn meshes(&self, mesh: Option<bool>) -> bool {
        mesh != Some(false) && self.backends.mesh == Mesh::Istio
    }

    /// Encryption fails closed.
    pub fn permits(&self, mesh: Option<bool>) -> Result<(), FieldError> {
        const ALLOW: &str = "compliance.allowUnencryptedTraffic: true in the LatticeCluster";
        let problem = match mesh {
            _ if self.meshes(mesh) && self.mesh_runs => return Ok(()),
            Some(true) => "mesh: true needs a mesh, and no Istio ztunnel is running".to_owned(),
            _ if self.spec.compliance.allow_unencrypted_traffic => return Ok(()),
            Some(false) => format!("mesh: false leaves traffic unencrypted, which needs {ALLOW}"),
            None => format!(
                "the cluster has no mesh to encrypt traffic; install Istio ambient, or set {ALLOW}"
            ),
        };
        Err(FieldError::new("spec.mesh", problem))
    }
}
