//! Each unfinished job checked and reduced to its shape, once for each change that bears on it.

use std::{collections::HashMap, rc::Rc};

use k8s_openapi::api::core::v1::NodeSelectorTerm;
use lattice_controller::{
    admission::{Shape, Volume},
    compile::{Platform, Workload, gpu::requirement, job},
};

use super::Pass;
use crate::world::{World, facts::JobEntry};

struct Prepared {
    /// Its generation and attempts, and the versions of the platform and the volumes.
    as_of: (Option<i64>, u32, u64, u64),
    /// A CPU job has no shape.
    outcome: Result<Option<Rc<Shape>>, String>,
    /// An admitted job holds its room even if the cluster would now refuse it.
    last_shape: Option<Rc<Shape>>,
}

#[derive(Default)]
pub(super) struct Cache {
    by_uid: HashMap<String, Prepared>,
}

impl Cache {
    pub(super) fn refresh(&mut self, pass: &Pass<'_>) {
        let world = pass.context.world;
        let unfinished = || pass.jobs.iter().filter(|entry| !entry.job.phase().is_finished());
        let mut count = 0;
        for entry in unfinished() {
            count += 1;
            let job = &entry.job;
            let has_volumes = job.spec.storage.is_some() || !job.spec.attachments.is_empty();
            let volumes =
                if has_volumes { world.claims.version() + world.volumes.version() } else { 0 };
            let as_of = (
                job.metadata.generation,
                job.status.as_ref().map_or(0, |status| status.attempts),
                pass.scene.platform_version,
                volumes,
            );
            let known = self.by_uid.get(entry.uid());
            if known.is_none_or(|known| known.as_of != as_of) {
                let outcome = prepare(world, entry, &pass.scene.platform.for_job(job));
                let last_shape =
                    outcome.clone().ok().flatten().or_else(|| known?.last_shape.clone());
                self.by_uid.insert(entry.uid().to_owned(), Prepared { as_of, outcome, last_shape });
            }
        }
        if self.by_uid.len() > count {
            let mut earlier = std::mem::take(&mut self.by_uid);
            self.by_uid.extend(unfinished().filter_map(|entry| earlier.remove_entry(entry.uid())));
        }
    }

    pub(super) fn shape(&self, entry: &JobEntry) -> Result<Option<Rc<Shape>>, &str> {
        let prepared = self.by_uid.get(entry.uid()).ok_or("it has not been read yet")?;
        prepared.outcome.as_ref().map_err(String::as_str).cloned()
    }

    pub(super) fn last_shape(&self, entry: &JobEntry) -> Option<&Shape> {
        self.by_uid.get(entry.uid())?.last_shape.as_deref()
    }
}

fn prepare(
    world: &World,
    entry: &JobEntry,
    platform: &Platform,
) -> Result<Option<Rc<Shape>>, String> {
    let gpu = job::check(&entry.job, platform).map_err(|error| error.to_string())?;
    let mut volumes = Vec::new();
    let attached = platform.attached(&Workload::from(&entry.job)).unwrap_or_default();
    for node in attached.iter().filter_map(|attached| attached.only_node.clone()) {
        let term = NodeSelectorTerm {
            match_fields: Some(vec![requirement("metadata.name", "In", [node])]),
            match_expressions: None,
        };
        volumes.push(Volume { terms: vec![term], one_node: true });
    }
    for (name, is_ours) in job::claim_names(&entry.job)
        .chain(attached.into_iter().map(|attached| (attached.claim, false)))
    {
        match world.claims.get(entry.namespace(), &name) {
            Some(claim) => {
                let terms = claim.volume.as_ref().and_then(|volume| world.volumes.get("", volume));
                volumes.push(Volume {
                    terms: terms.map(|volume| volume.terms.clone()).unwrap_or_default(),
                    one_node: claim.one_node,
                });
            }
            None if is_ours => {}
            None => {
                return Err(format!(
                    "spec.storage: the PersistentVolumeClaim {name} does not exist; create it"
                ));
            }
        }
    }
    Ok(gpu.map(|gpu| Rc::new(Shape::of(&entry.job, gpu, volumes, platform))))
}
