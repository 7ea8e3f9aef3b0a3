//! A job checked and reduced to its shape and queue, once for each change that bears on them.

use std::{
    cell::RefCell,
    collections::HashMap,
    rc::{Rc, Weak},
};

use k8s_openapi::api::core::v1::NodeSelectorTerm;
use lattice_common::api::LatticeJob;
use lattice_controller::{
    admission::{Policy, Shape, Volume},
    compile::{Platform, Workload, gpu::requirement, job},
};

use super::Pass;
use crate::{
    roster::Listed,
    world::{World, facts::JobEntry},
};

#[derive(Default)]
pub(crate) struct Prepared {
    /// The version of the platform, and that of the volumes if it has any.
    as_of: Option<(u64, Option<u64>)>,
    refusal: Option<Rc<str>>,
    /// A CPU job has none. It outlasts a refusal, since an admitted job still holds its room.
    shape: Option<Rc<Shape>>,
    /// Its place in a policy. The weak pointer keeps a later policy from having the same address.
    queue: Option<(Weak<Policy>, usize)>,
}

impl Prepared {
    pub(crate) fn carried_over(self, from: &LatticeJob, to: &LatticeJob) -> Self {
        let basis = |job: &LatticeJob| {
            (
                job.metadata.generation,
                job.status
                    .as_ref()
                    .map(|status| (status.attempts, status.avoided_nodes.clone()))
                    .unwrap_or_default(),
            )
        };
        Self { as_of: self.as_of.filter(|_| basis(from) == basis(to)), queue: None, ..self }
    }
}

/// One copy of each shape, however many jobs have it.
#[derive(Default)]
pub(super) struct Shapes(RefCell<HashMap<u64, Rc<Shape>>>);

impl Shapes {
    fn share(&self, shape: Shape) -> Rc<Shape> {
        let mut all = self.0.borrow_mut();
        if let Some(known) = all.get(&shape.key).filter(|known| ***known == shape) {
            return known.clone();
        }
        if all.len() == all.capacity() {
            all.retain(|_, known| Rc::strong_count(known) > 1);
        }
        all.entry(shape.key).insert_entry(Rc::new(shape)).get().clone()
    }
}

impl Listed {
    /// Its shape, and why the cluster refuses it, if it does.
    pub(super) fn prepare(&self, pass: &Pass<'_>) -> (Option<Rc<Shape>>, Option<Rc<str>>) {
        let (world, mut known) = (pass.context.world, self.prepared.borrow_mut());
        let versions = |has_volumes: bool| {
            let of_volumes = has_volumes.then(|| world.claims.version() + world.volumes.version());
            (pass.scene.platform_version, of_volumes)
        };
        if known.as_of.is_none_or(|as_of| as_of != versions(as_of.1.is_some())) {
            let job = &self.entry.job;
            known.as_of =
                Some(versions(job.spec.storage.is_some() || !job.spec.attachments.is_empty()));
            match shape_of(world, &self.entry, &pass.scene.platform.for_job(job)) {
                Ok(shape) => {
                    known.shape = shape.map(|shape| pass.shapes.share(shape));
                    known.refusal = None;
                }
                Err(why) => known.refusal = Some(why.into()),
            }
        }
        (known.shape.clone(), known.refusal.clone())
    }

    pub(super) fn queue(&self, policy: &Rc<Policy>) -> Result<usize, String> {
        let known = &mut self.prepared.borrow_mut().queue;
        match known {
            Some((of, queue)) if of.as_ptr() == Rc::as_ptr(policy) => Ok(*queue),
            _ => Ok(known.insert((Rc::downgrade(policy), policy.queue_of(&self.entry.job)?)).1),
        }
    }
}

fn shape_of(world: &World, entry: &JobEntry, platform: &Platform) -> Result<Option<Shape>, String> {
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
    Ok(gpu.map(|gpu| Shape::of(&entry.job, gpu, volumes, platform)))
}
