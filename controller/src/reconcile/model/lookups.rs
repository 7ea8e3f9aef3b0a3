//! Questions to the models' sources, asked in the background and once for the whole fleet.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    duration::after,
    model::{Access, ErrorKind, ModelError, Origin, Pin, http::RetryConfig},
};
use tokio::task::JoinSet;

use crate::reconcile::Context;

/// With the version of the Secret that it is asked with.
type Question = (Pin, Option<String>);

pub(super) enum Answer<T> {
    /// With why it failed before, if it has.
    Pending(Option<String>),
    Found(T),
    Failed(String),
}

struct Lookup<T> {
    question: Question,
    /// Once it has ended: its result, and when to ask again after a failure.
    outcome: Option<(Result<T, ModelError>, Timestamp)>,
    last_failure: Option<String>,
}

pub(super) struct Lookups<T> {
    running: JoinSet<(String, Question, Result<T, ModelError>)>,
    latest: HashMap<String, Lookup<T>>,
}

impl<T> Default for Lookups<T> {
    fn default() -> Self {
        Self { running: JoinSet::new(), latest: HashMap::new() }
    }
}

impl<T: Clone + 'static> Lookups<T> {
    /// Takes in the answers that have arrived, and forgets the keys that are no longer wanted.
    pub(super) fn collect(&mut self, now: Timestamp, is_wanted: impl Fn(&str) -> bool) {
        while let Some(Ok((key, question, result))) = self.running.try_join_next() {
            let may_pass = result.as_ref().is_err_and(|error| error.kind == ErrorKind::Unreachable);
            let wait = Duration::from_secs(if may_pass { 30 } else { 600 });
            if let Some(lookup) = self.latest.get_mut(&key).filter(|it| it.question == question) {
                lookup.last_failure =
                    result.as_ref().err().map(|error| format!("{}: {error}", error.kind));
                lookup.outcome = Some((result, after(now, wait)));
            }
        }
        self.latest.retain(|key, _| is_wanted(key));
    }

    pub(super) fn ask(
        &mut self,
        context: &Context<'_>,
        key: &str,
        pin: &Pin,
        secret: Option<&str>,
        look_up: impl AsyncFnOnce(&Origin, &Pin) -> Result<T, ModelError> + 'static,
    ) -> Answer<T> {
        let namespace = &context.options.namespace;
        let secret = match secret.map(|name| context.cache.secrets.get(namespace, name).ok_or(name))
        {
            Some(Err(name)) => {
                return Answer::Failed(format!("its Secret {namespace}/{name} was not found"));
            }
            found => found.and_then(Result::ok),
        };
        let question = (pin.clone(), secret.as_ref().and_then(|secret| secret.resource_version()));
        let known = self.latest.get(key).filter(|lookup| lookup.question == question);
        let last_failure = known.and_then(|lookup| lookup.last_failure.clone());
        match known.map(|lookup| &lookup.outcome) {
            Some(Some((Ok(found), _))) => return Answer::Found(found.clone()),
            Some(Some((_, next_try))) if *next_try > context.now => {
                return Answer::Failed(last_failure.unwrap_or_default());
            }
            Some(None) => return Answer::Pending(last_failure),
            _ => {}
        }
        let lookup = Lookup {
            question: question.clone(),
            outcome: None,
            last_failure: last_failure.clone(),
        };
        self.latest.insert(key.to_owned(), lookup);
        let access =
            secret.iter().fold(Access::from_environment(), |all, one| all.with_secret(one));
        let key = key.to_owned();
        self.running.spawn_local(async move {
            let result = match Origin::open(&question.0.address, &access, RetryConfig::default()) {
                Ok(origin) => look_up(&origin, &question.0).await,
                Err(error) => Err(error),
            };
            (key, question, result)
        });
        Answer::Pending(last_failure)
    }
}
