//! The cluster that a workload is compiled for: its settings, and what `auto` found.

use lattice_common::{
    api::{
        Backends, LatticeClusterSpec, Mesh, ModelCache, PolicyEngine, Scheduler, SharingMode, names,
    },
    document::FieldError,
};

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
            ..there
        };
        Self {
            mesh_runs: backends.mesh == Mesh::Istio,
            spec,
            backends,
            pod_monitors: found.pod_monitors,
            label_key: label_key.to_owned(),
        }
    }

    /// What `render` assumes when it is given no cluster.
    pub fn assumed() -> Self {
        let mut spec = LatticeClusterSpec::default();
        spec.gpu.sharing.mode = SharingMode::Hami;
        spec.gpu.model_cache = Some(ModelCache::default());
        Self::new(spec, Found::everything(), names::COMPLIANT_LABEL)
    }

    /// A job keeps everything that it started with.
    #[must_use]
    pub fn for_job(&self, started_with: Option<&Backends>) -> Self {
        Self { backends: started_with.unwrap_or(&self.backends).clone(), ..self.clone() }
    }

    /// A service lives long, so it follows what is asked for by name, but not what `auto` finds later.
    #[must_use]
    pub fn for_service(&self, started_with: Option<&Backends>, mesh: Option<bool>) -> Self {
        let (mut kept, asked) = (self.for_job(started_with), self.spec.integrations);
        if asked.scheduler != Scheduler::Auto {
            kept.backends.scheduler = self.backends.scheduler;
        }
        if asked.network_policy != PolicyEngine::Auto {
            kept.backends.network_policy = self.backends.network_policy;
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
