//! Taking an intent's steps against the API server. Each answer goes into the cache.

use std::rc::Rc;

use http::header::{CONTENT_TYPE, HeaderValue};
use kube::{
    Client,
    api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use lattice_common::cluster::{ClusterError, call};
use serde_json::{Value, json};

use super::{Object, Step, Verb, WriteError, apply, encoded, events::Events, logs};
use crate::cache::{COMPILED_ANNOTATION, Cache, Child, Event, Raw, digest};

pub(super) const MANAGER: &str = "lattice-controller";

pub(super) struct Api {
    pub(super) client: Client,
    pub(super) cache: Rc<Cache>,
    pub(super) events: Events,
}

fn failed(object: &Object, cause: ClusterError) -> WriteError {
    let is_in_doubt = cause.code().is_none_or(|code| code >= 500);
    WriteError::Api { what: object.to_string(), cause, is_in_doubt }
}

fn unreadable(error: serde_json::Error) -> ClusterError {
    kube::Error::SerdeError(error).into()
}

impl Api {
    pub(super) async fn take(&self, step: Step) -> Result<(), WriteError> {
        match step {
            Step::Send(object, verb @ Verb::ReplaceStatus { is_dry_run: false, .. }) => {
                self.replace_status(&object, verb).await
            }
            Step::Send(object, verb @ Verb::Create { is_dry_run: true, .. }) => {
                match self.send(&object, verb).await {
                    Err(error) if error.is_conflict() => Err(WriteError::Clash(object.to_string())),
                    other => other.map(drop).map_err(|cause| self.not_created(&object, cause)),
                }
            }
            Step::Send(object, verb @ Verb::Delete { .. }) => {
                match self.send(&object, verb).await {
                    Err(error) if error.is_not_found() => Ok(()),
                    other => other.map(drop).map_err(|cause| failed(&object, cause)),
                }
            }
            Step::Send(object, verb) => {
                self.send(&object, verb).await.map(drop).map_err(|cause| failed(&object, cause))
            }
            Step::Ensure { object, compiled, is_cached } => {
                self.ensure(&object, compiled, is_cached).await
            }
            Step::Require(object, test) => match self.get(&object).await {
                Ok(text) => test(serde_json::from_str(&text).ok().as_ref()),
                Err(error) if error.is_not_found() => test(None),
                Err(cause) => Err(failed(&object, cause)),
            },
            Step::Keep(lines) => {
                lines.keep(&self.client).await;
                Ok(())
            }
            Step::ReadLog { pod, uid } => {
                let log = logs::read(&self.client, &pod).await?;
                self.cache.logs.borrow_mut().insert(uid, log);
                Ok(())
            }
            Step::Evict { pod, uid, is_dry_run } => self.evict(&pod, &uid, is_dry_run).await,
            Step::Refuse(error) => Err(error),
            Step::Publish(event) => {
                let published = self.events.publish(&self.client, event).await;
                published.map_err(|cause| WriteError::Api {
                    what: "an Event".to_owned(),
                    cause,
                    is_in_doubt: false,
                })
            }
        }
    }

    async fn get(&self, object: &Object) -> Result<String, ClusterError> {
        let request = Request::new(object.kind.path(&object.namespace))
            .get(&object.name, &GetParams::default());
        call(self.client.request_text(request.map_err(kube::Error::BuildRequest)?)).await
    }

    async fn send(&self, object: &Object, verb: Verb) -> Result<String, ClusterError> {
        let (path, name) = (Request::new(object.kind.path(&object.namespace)), &object.name);
        let post = |dry_run| PostParams { dry_run, field_manager: Some(MANAGER.to_owned()) };
        let patch =
            PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        let is_stored = !matches!(
            verb,
            Verb::Create { is_dry_run: true, .. } | Verb::ReplaceStatus { is_dry_run: true, .. }
        );
        let request = match verb {
            Verb::Create { body, is_dry_run } => path.create(&post(is_dry_run), body),
            Verb::Replace(body) => path.replace(name, &post(false), body),
            Verb::ReplaceStatus { body, is_dry_run } => {
                path.replace_subresource("status", name, &post(is_dry_run), body)
            }
            Verb::Patch(body) => path.patch(name, &patch, &Patch::Merge(body)),
            Verb::JsonPatch(operations) => {
                path.patch(name, &patch, &Patch::Merge(operations)).map(|mut request| {
                    let kind = HeaderValue::from_static("application/json-patch+json");
                    request.headers_mut().insert(CONTENT_TYPE, kind);
                    request
                })
            }
            Verb::PatchStatus(body) => {
                path.patch_subresource("status", name, &patch, &Patch::Merge(body))
            }
            Verb::PatchConditions(body) => {
                path.patch_subresource("status", name, &patch, &Patch::Strategic(body))
            }
            Verb::Apply(body) => {
                path.patch(name, &PatchParams::apply(MANAGER).force(), &apply::patch(&body))
            }
            Verb::Delete { uid, grace_seconds } => {
                let params = DeleteParams {
                    grace_period_seconds: grace_seconds,
                    ..DeleteParams::background()
                };
                path.delete(
                    name,
                    &params.preconditions(Preconditions { uid: Some(uid), resource_version: None }),
                )
            }
        };
        let answer =
            call(self.client.request_text(request.map_err(kube::Error::BuildRequest)?)).await?;
        if is_stored {
            self.record(object, &answer);
        }
        Ok(answer)
    }

    async fn evict(&self, pod: &Object, uid: &str, is_dry_run: bool) -> Result<(), WriteError> {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let params = PostParams { dry_run: is_dry_run, field_manager: None };
        let request = Request::new(pod.kind.path(&pod.namespace)).create_subresource(
            "eviction",
            &pod.name,
            &params,
            encoded(&eviction),
        );
        let sent =
            async { self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await };
        match call(sent).await {
            Ok(_) => Ok(()),
            Err(error) if error.is_not_found() => Ok(()),
            // Only the causes name the budget.
            Err(ClusterError::Refused(status)) if status.code == 429 => {
                let cause = status.details.iter().flat_map(|details| &details.causes).next();
                Err(WriteError::Declined(
                    cause.map_or(&status.message, |cause| &cause.message).clone(),
                ))
            }
            Err(cause) => Err(failed(pod, cause)),
        }
    }

    /// So that the next pass does not act on the past. A deletion's answer may be a mere Status.
    fn record(&self, object: &Object, answer: &str) {
        if let (Some(store), Ok(raw)) = (self.cache.store(object.kind), Raw::parse(answer))
            && raw.name == object.name
        {
            store.apply(Event::Answer(&raw));
        }
    }

    /// A server error does not say whether the write was stored, so the object is read again.
    async fn replace_status(&self, object: &Object, verb: Verb) -> Result<(), WriteError> {
        let Err(cause) = self.send(object, verb).await else { return Ok(()) };
        let has_ended = cause.code().is_some_and(|code| code >= 500 && code != 504);
        if has_ended && let Ok(stored) = self.get(object).await {
            self.record(object, &stored);
            return Err(WriteError::Api { what: object.to_string(), cause, is_in_doubt: false });
        }
        Err(failed(object, cause))
    }

    fn not_created(&self, object: &Object, cause: ClusterError) -> WriteError {
        let is_served =
            self.cache.store(object.kind).is_some_and(crate::cache::Watched::was_listed);
        if cause.is_not_found() && !is_served {
            WriteError::NotInstalled(object.to_string())
        } else {
            failed(object, cause)
        }
    }

    async fn ensure(
        &self,
        object: &Object,
        compiled: Value,
        is_cached: bool,
    ) -> Result<(), WriteError> {
        let compiled_digest = digest(&compiled);
        if !is_cached {
            let mut new = compiled.clone();
            new["metadata"]["annotations"][COMPILED_ANNOTATION] =
                compiled_digest.to_string().into();
            match self.send(object, Verb::Create { body: encoded(&new), is_dry_run: false }).await {
                // Ours with its label removed, or someone else's.
                Err(error) if error.is_conflict() => {}
                other => return other.map(drop).map_err(|cause| self.not_created(object, cause)),
            }
        }
        let failed = |cause| failed(object, cause);
        let text = self.get(object).await.map_err(failed)?;
        let stored: Value = serde_json::from_str(&text).map_err(unreadable).map_err(failed)?;
        apply::require_ownership(object, &stored, &compiled)?;
        let answer = self.bring_in_line(object, stored, compiled).await.map_err(failed)?;

        let written = Raw::parse(&answer)
            .and_then(|raw| Child::of(&raw))
            .map_err(unreadable)
            .map_err(failed)?;
        let mut stores = self.cache.children.iter().filter(|store| store.kind == object.kind);
        if let Some(cached) = stores.find_map(|store| store.get(&object.namespace, &object.name))
            && written.is_some_and(|written| written.digest == cached.digest)
        {
            cached.applied.set(Some(compiled_digest));
        }
        Ok(())
    }

    async fn bring_in_line(
        &self,
        object: &Object,
        mut stored: Value,
        compiled: Value,
    ) -> Result<String, ClusterError> {
        if apply::is_immutable(object.kind) {
            let metadata =
                json!({"uid": stored["metadata"]["uid"], "labels": compiled["metadata"]["labels"]});
            return self.send(object, Verb::Patch(json!({"metadata": metadata}))).await;
        }
        if let Some(patch) = apply::dropping_defaults(&stored, &compiled) {
            stored = serde_json::from_str(&self.send(object, Verb::Patch(patch)).await?)
                .map_err(unreadable)?;
        }
        if let Some(patch) = apply::taking_over(&stored) {
            stored = serde_json::from_str(&self.send(object, Verb::Patch(patch)).await?)
                .map_err(unreadable)?;
        }
        self.send(object, Verb::Apply(apply::configuration(compiled, &stored))).await
    }
}
