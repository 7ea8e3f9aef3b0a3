//! Turning each model's revision into a commit, in the background and once for the whole fleet.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{ModelCache, ModelSource, ModelSpec},
    duration::after,
    model::{
        Access, Address, ErrorKind, ListedModel, ModelError, Origin, Pin, Selection,
        http::RetryConfig, is_hex,
    },
};
use tokio::task::JoinSet;

use crate::reconcile::Context;

/// An unpinned model, with the version of the Secret that it is asked for with.
type Request = (Pin, Option<String>);

#[derive(Default)]
pub(super) struct Pins {
    resolving: JoinSet<(Request, Result<String, ModelError>)>,
    /// By name: the latest request, and once it has ended, its result and when to ask again.
    requests: HashMap<String, (Request, Option<Resolved>)>,
}

type Resolved = (Result<String, ModelError>, Timestamp);

fn unpinned(spec: &ModelSpec) -> Pin {
    let address = match spec.source {
        ModelSource::HuggingFace => Address::Hub(spec.name.clone()),
        ModelSource::Imported => Address::Folder(spec.name.clone().into()),
        ModelSource::S3 => Address::S3(spec.uri.clone().unwrap_or_default()),
    };
    let selection = Selection { include: spec.include.clone(), exclude: spec.exclude.clone() };
    Pin {
        name: spec.name.clone(),
        address,
        revision: spec.revision.clone().unwrap_or_else(|| "main".to_owned()),
        commit: String::new(),
        selection,
    }
}

impl Pins {
    /// Takes in the answers that have arrived, and forgets models that are no longer listed.
    pub(super) fn collect(&mut self, cache: &ModelCache, now: Timestamp) {
        while let Some(Ok((request, result))) = self.resolving.try_join_next() {
            let wait = if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Unreachable) {
                30
            } else {
                600
            };
            if let Some((_, outcome)) =
                self.requests.get_mut(&request.0.name).filter(|(latest, _)| *latest == request)
            {
                *outcome = Some((result, after(now, Duration::from_secs(wait))));
            }
        }
        self.requests.retain(|name, _| cache.models.iter().any(|spec| spec.name == *name));
    }

    /// The list that we published is the record of what was pinned, so a restart pins nothing again.
    pub(super) fn pin(
        &mut self,
        context: &Context<'_>,
        spec: &ModelSpec,
        before: Option<&ListedModel>,
    ) -> Result<Pin, String> {
        let wanted = unpinned(spec);
        if let Some(before) = before.filter(|before| before.pin.answers(&wanted)) {
            return Ok(before.pin.clone());
        }
        if spec.source != ModelSource::S3 && is_hex(&wanted.revision, 40) {
            return Ok(Pin { commit: wanted.revision.clone(), ..wanted });
        }
        let (mut access, mut request) = (Access::from_environment(), (wanted, None));
        if let Some(name) = &spec.secret_ref {
            let namespace = &context.options.namespace;
            let secret = context
                .cache
                .secrets
                .get(namespace, name)
                .ok_or_else(|| format!("its Secret {namespace}/{name} was not found"))?;
            (access, request.1) = (access.with_secret(&secret), secret.resource_version());
        }
        match self
            .requests
            .get(&spec.name)
            .filter(|(latest, _)| *latest == request)
            .map(|(_, outcome)| outcome)
        {
            Some(Some((Ok(commit), _))) => return Ok(Pin { commit: commit.clone(), ..request.0 }),
            Some(Some((Err(error), next_try))) if *next_try > context.now => {
                return Err(format!("{}: {error}", error.kind));
            }
            Some(None) => {}
            _ => {
                self.requests.insert(spec.name.clone(), (request.clone(), None));
                self.resolving.spawn_local(async move {
                    let resolve = async {
                        Origin::open(&request.0.address, &access, RetryConfig::default())?
                            .resolve(&request.0.revision)
                            .await
                    };
                    let result = resolve.await;
                    (request, result)
                });
            }
        }
        Err("its revision is being pinned".to_owned())
    }
}
