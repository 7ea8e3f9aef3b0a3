//! Keeping a started job's supporting objects as they were compiled.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use lattice_controller::compile::job;
use serde_json::Value;

use super::Pass;
use crate::{
    context::{MOST_WRITES, concurrently},
    roster::Roster,
    world::{
        Kind,
        facts::{Child, JobEntry},
    },
};

#[derive(Default)]
pub(super) struct Upkeep {
    /// By the UID of each admitted job.
    maintained: HashMap<String, Maintained>,
    turn: usize,
}

/// A job's supporting objects, as they were when they were last known to be right.
struct Maintained {
    generation: Option<i64>,
    scene_version: u64,
    children: Vec<(&'static Kind, Rc<Child>)>,
}

impl Maintained {
    fn of(pass: &Pass<'_>, entry: &JobEntry, objects: &[Value]) -> Self {
        let stored = |object: &Value| {
            let kind = Kind::of(object).filter(|kind| kind.name != "Job")?;
            Some((
                kind,
                pass.context
                    .world
                    .children(kind)
                    .get(entry.namespace(), object["metadata"]["name"].as_str()?)?,
            ))
        };
        Self {
            generation: entry.job.metadata.generation,
            scene_version: pass.scene.version,
            children: objects.iter().filter_map(stored).collect(),
        }
    }

    fn holds(&self, pass: &Pass<'_>, entry: &JobEntry) -> bool {
        let is_untouched = |(kind, child): &(&Kind, Rc<Child>)| {
            pass.context
                .world
                .children(kind)
                .get(&child.namespace, &child.name)
                .is_some_and(|now| now.digest == child.digest)
        };
        (self.generation, self.scene_version) == (entry.job.metadata.generation, pass.scene.version)
            && self.children.iter().all(is_untouched)
    }
}

impl Upkeep {
    /// Notes that these `objects` have just been written.
    pub(super) fn begin(&mut self, pass: &Pass<'_>, entry: &JobEntry, objects: &[Value]) {
        self.maintained.insert(entry.uid().to_owned(), Maintained::of(pass, entry, objects));
    }

    /// Restores what was edited or removed by hand, and follows changes of dependencies.
    pub(super) async fn pass(
        &mut self,
        pass: &Pass<'_>,
        roster: &Roster,
        entries: &[Rc<JobEntry>],
    ) {
        let started: HashSet<_> = roster.started().map(|listed| listed.entry.uid()).collect();
        for (_, ended) in self.maintained.extract_if(|uid, _| !started.contains(uid.as_str())) {
            ended.children.iter().for_each(|(_, child)| pass.children.forget(child));
        }
        let is_due = |entry: &&JobEntry| {
            self.maintained.get(entry.uid()).is_none_or(|known| !known.holds(pass, entry))
        };
        let mut due: Vec<_> = entries.iter().map(|entry| &**entry).filter(is_due).collect();
        // After a restart every job is due. Each pass takes others, so that one that fails blocks none.
        self.turn += MOST_WRITES;
        let first = self.turn.checked_rem(due.len()).unwrap_or(0);
        due.rotate_left(first);
        let restore = async |entry| {
            let entry: &JobEntry = entry;
            let objects = job::supporting(
                &entry.job,
                &pass.scene.platform.for_job(&entry.job),
                &pass.scene.peers,
            );
            let outcome = pass.children.ensure(pass.context, entry.uid(), &objects).await;
            outcome
                .inspect_err(|error| tracing::warn!(job = entry.name(), %error, "cannot restore"))
                .ok()?;
            Some((entry.uid().to_owned(), Maintained::of(pass, entry, &objects)))
        };
        self.maintained.extend(
            concurrently(due.into_iter().take(MOST_WRITES).map(restore))
                .await
                .into_iter()
                .flatten(),
        );
    }
}
