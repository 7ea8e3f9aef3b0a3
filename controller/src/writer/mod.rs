//! Carrying out what passes decide, so that no pass waits for the API server.
//!
//! A pass collects each `intent` in a `batch`. The `queue` says which goes next, and remembers how
//! each failed. The `api` takes its steps, with `apply` for children and `events` for Events.

mod api;
mod apply;
mod batch;
mod events;
mod intent;
mod last_lines;
mod logs;
mod queue;

use std::{
    cell::{Cell, Ref, RefCell},
    rc::Rc,
    time::{Duration, Instant},
};

pub(crate) use apply::is_immutable;
pub(crate) use batch::Batch;
pub(crate) use intent::{
    Change, Event, Intent, Object, Priority, Step, Target, Verb, Write, WriteError, encoded,
};
use kube::Client;
pub(crate) use last_lines::LastLines;
use lattice_common::metrics::{NO_LABELS, sample};
use queue::EVENT;
pub(crate) use queue::Queue;
use tokio::{sync::Notify, task::JoinSet};

use crate::{cache::Cache, metrics::Metrics};

/// Its writes are dropped with it, so a leader that steps down writes no more.
pub(crate) struct Writer {
    shared: Rc<Shared>,
    tasks: RefCell<JoinSet<()>>,
}

struct Shared {
    api: api::Api,
    queue: RefCell<Queue>,
    metrics: Rc<Metrics>,
    /// Told when a write has ended that a pass may want to follow up.
    changed: Rc<Notify>,
    /// Told when another write may start.
    has_work: Notify,
    events: Cell<u64>,
}

impl Writer {
    pub(crate) fn new(
        client: Client,
        cache: Rc<Cache>,
        metrics: Rc<Metrics>,
        changed: Rc<Notify>,
    ) -> Self {
        let api = api::Api { client, cache, events: events::Events::default() };
        let shared = Shared {
            api,
            queue: RefCell::default(),
            metrics,
            changed,
            has_work: Notify::new(),
            events: 0.into(),
        };
        Self { shared: Rc::new(shared), tasks: RefCell::default() }
    }

    pub(crate) fn queue(&self) -> Ref<'_, Queue> {
        self.shared.queue.borrow()
    }

    /// Returns when the next backoff ends.
    pub(crate) fn submit(&self, intents: Vec<Intent>) -> Option<Instant> {
        let mut queue = self.shared.queue.borrow_mut();
        for intent in intents {
            queue.push(intent);
        }
        self.shared.has_work.notify_one();
        let backlog = queue.backlog();
        for (state, count) in [
            ("queued", backlog.queued),
            ("in_flight", backlog.in_flight),
            ("failing", backlog.failing),
        ] {
            self.shared.metrics.write_backlog.with_label_values(&[state]).set(sample(count));
        }
        queue.tidy(Instant::now())
    }

    /// Returns when no write is under way but those that hang.
    pub(crate) async fn until_idle(&self) {
        while self.queue().is_busy(Instant::now()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Starts writes as the queue allows, for ever.
    pub(crate) async fn run(&self) {
        loop {
            self.shared.has_work.notified().await;
            let mut tasks = self.tasks.borrow_mut();
            while tasks.try_join_next().is_some() {}
            while let Some(intent) = self.shared.queue.borrow_mut().start(Instant::now()) {
                tasks.spawn_local(self.shared.clone().carry_out(intent));
            }
        }
    }
}

impl Shared {
    async fn carry_out(self: Rc<Self>, Intent { write, mut change }: Intent) {
        let mut result = Ok(change.leaves_no_trace());
        for step in std::mem::take(&mut change.steps) {
            if let Err(error) = self.api.take(step).await {
                result = Err(error);
                break;
            }
        }
        match &result {
            Ok(_) => self.tell_of_success(&write, change),
            Err(error) => self.tell_of_failure(&write, change, error),
        }
        self.queue.borrow_mut().finish(&write, result, Instant::now());
        self.has_work.notify_one();
        if write.target.kind != EVENT {
            self.changed.notify_one();
        }
    }

    fn tell_of_success(&self, write: &Write, change: Change) {
        if let Some(notice) = change.notice {
            write.target.span().in_scope(|| tracing::info!("{notice}"));
        }
        if let Some(reason) = change.job_event {
            self.metrics.job_events.with_label_values(&[reason]).inc();
        }
        if let Some(event) = change.event {
            self.publish(event);
        }
    }

    fn tell_of_failure(&self, write: &Write, change: Change, error: &WriteError) {
        let _span = write.target.span().entered();
        if error.is_race() || error.code().is_none() && !error.is_in_doubt() {
            tracing::debug!(purpose = write.purpose, %error, "not written");
            return;
        }
        let article = if write.target.kind == EVENT { "an" } else { "a" };
        self.metrics
            .write_errors
            .with_label_values(&[format!("{article} {}", write.target.kind)])
            .inc();
        let earlier = self
            .queue
            .borrow()
            .outcome(&write.target, write.purpose)
            .and_then(|outcome| outcome.error.as_ref().map(WriteError::code));
        if earlier == Some(error.code()) {
            tracing::debug!(purpose = write.purpose, %error, "still failing");
            return;
        }
        tracing::warn!(purpose = write.purpose, %error, "a write failed; retrying");
        if let Some(about) = change.tells_of_failure {
            self.publish(Event {
                about,
                is_warning: true,
                reason: "WriteFailed".to_owned(),
                message: error.to_string(),
            });
        }
    }

    /// An Event is tried once, and is dropped if too many wait.
    fn publish(&self, event: Event) {
        let number = self.events.replace(self.events.get() + 1);
        let namespace = event.about.namespace.as_deref().unwrap_or_default();
        let write =
            Target::new(EVENT, namespace, &number.to_string()).write("publish", Priority::Report);
        let mut queue = self.queue.borrow_mut();
        if queue.room_for(&write) == 0 {
            self.metrics.dropped_events.with_label_values(NO_LABELS).inc();
            return;
        }
        queue.push(Intent { write, change: Change::of([Step::Publish(event)]) });
    }
}

#[cfg(test)]
mod tests;
