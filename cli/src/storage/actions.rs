//! What can be done to project storage. The commands and the console both call these.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    runtime::wait::await_condition,
};
use lattice_common::{
    api::{
        AttachmentPhase, AttachmentTarget, LatticeJob, LatticeService, ProjectStorage,
        ProjectStorageSpec, StorageAttachment, StorageAttachmentSpec, TargetKind,
    },
    cluster::{call, list_all},
    text::listed,
};
use serde_json::json;

use crate::target::Found;

/// How long a command waits for the controller's first word.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Project<'a> {
    pub(crate) client: &'a Client,
    pub(crate) namespace: &'a str,
}

impl Found {
    pub(crate) fn as_target(&self) -> AttachmentTarget {
        match self {
            Self::Job(job) => {
                AttachmentTarget { kind: TargetKind::LatticeJob, name: job.name_any() }
            }
            Self::Service(service) => {
                AttachmentTarget { kind: TargetKind::LatticeService, name: service.name_any() }
            }
        }
    }
}

impl Project<'_> {
    fn storages(&self) -> Api<ProjectStorage> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    fn attachments(&self) -> Api<StorageAttachment> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    pub(crate) async fn storage(&self, name: &str) -> anyhow::Result<ProjectStorage> {
        call(self.storages().get_opt(name)).await?.with_context(|| {
            format!("storage {name} was not found in namespace {}", self.namespace)
        })
    }

    pub(crate) async fn attachments_where(
        &self,
        holds: impl Fn(&StorageAttachmentSpec) -> bool,
    ) -> anyhow::Result<Vec<StorageAttachment>> {
        let all = list_all(&self.attachments()).await.context("cannot list StorageAttachments")?;
        Ok(all.into_iter().filter(|attachment| holds(&attachment.spec)).collect())
    }

    pub(crate) async fn create(
        &self,
        name: &str,
        spec: ProjectStorageSpec,
    ) -> anyhow::Result<String> {
        match call(self.storages().create(&PostParams::default(), &ProjectStorage::new(name, spec)))
            .await
        {
            Err(error) if error.is_conflict() => bail!("storage {name} already exists"),
            created => created.with_context(|| format!("cannot create storage {name}"))?,
        };
        let answered = await_condition(self.storages(), name, |found: Option<&ProjectStorage>| {
            found.is_none_or(|found| found.status.is_some())
        });
        let status = tokio::time::timeout(ANSWER_LIMIT, answered)
            .await
            .ok()
            .and_then(|found| found.ok()??.status);
        let remark = status
            .map(|status| status.message)
            .filter(|message| !message.is_empty())
            .map(|message| format!("; {message}"));
        Ok(format!("projectstorage/{name} created{}", remark.unwrap_or_default()))
    }

    pub(crate) async fn grow(&self, name: &str, size: &str) -> anyhow::Result<String> {
        let patched = call(self.storages().patch(
            name,
            &PatchParams::default(),
            &Patch::Merge(json!({"spec": {"size": size}})),
        ))
        .await;
        patched
            .with_context(|| format!("cannot grow storage {name}"))
            .map(|_| format!("projectstorage/{name} is growing to {size}"))
    }

    pub(crate) async fn delete(&self, storage: &ProjectStorage) -> anyhow::Result<String> {
        let name = storage.name_any();
        call(self.storages().delete(&name, &DeleteParams::default()))
            .await
            .with_context(|| format!("cannot delete storage {name}"))?;
        Ok(
            match storage
                .status
                .as_ref()
                .map(|status| &status.used_by)
                .filter(|users| !users.is_empty())
            {
                Some(users) => format!(
                    "projectstorage/{name} will be deleted once it is detached from {}",
                    listed(users, 8)
                ),
                None => format!("projectstorage/{name} deleted"),
            },
        )
    }

    pub(crate) async fn attach(
        &self,
        storage: &str,
        to: &Found,
        read_only: bool,
    ) -> anyhow::Result<String> {
        self.storage(storage).await?;
        let (owner, reference) = match to {
            Found::Job(job) => (job.spec.owner.clone(), job.owner_ref(&())),
            Found::Service(service) => (service.spec.owner.clone(), service.owner_ref(&())),
        };
        let (api, target) = (self.attachments(), to.as_target());
        let mut wanted = StorageAttachmentSpec {
            storage: storage.to_owned(),
            target: target.clone(),
            read_only,
            owner,
        }
        .into_resource(self.namespace);
        wanted.metadata.owner_references = reference.map(|reference| vec![reference]);
        let name = match call(api.create(&PostParams::default(), &wanted)).await {
            Err(error) if error.is_conflict() => {
                bail!("{storage} is already attached to {target}, or still being detached")
            }
            created => created.with_context(|| format!("cannot attach {storage}"))?.name_any(),
        };
        let answered = await_condition(api.clone(), &name, |found: Option<&StorageAttachment>| {
            found.is_none_or(|found| found.status.is_some())
        });
        let Some(status) = tokio::time::timeout(ANSWER_LIMIT, answered)
            .await
            .ok()
            .and_then(|found| found.ok()??.status)
        else {
            return Ok(format!(
                "storageattachment/{name} created; the controller has not answered yet"
            ));
        };
        if status.phase == AttachmentPhase::Refused {
            // Left in place, it would be granted some later day, by surprise.
            call(api.delete(&name, &DeleteParams::default())).await?;
            bail!("cannot attach {storage}: {}", status.message);
        }
        Ok(format!(
            "{storage} is attaching to {target} at {}: {}",
            status.mount_path, status.message
        ))
    }

    pub(crate) async fn detach(&self, storage: &str, from: &Found) -> anyhow::Result<String> {
        let (target, failed) = (from.as_target(), || format!("cannot detach {storage}"));
        let (declared, metadata) = match from {
            Found::Job(job) => (&job.spec.attachments, &job.metadata),
            Found::Service(service) => (&service.spec.attachments, &service.metadata),
        };
        let attached =
            self.attachments_where(|spec| spec.storage == storage && spec.target == target).await?;
        let kept: Vec<_> = declared.iter().filter(|attach| attach.storage != storage).collect();
        ensure!(
            !attached.is_empty() || kept.len() < declared.len(),
            "{storage} is not attached to {target}"
        );
        // Otherwise the controller would attach it again.
        if kept.len() < declared.len() {
            let (params, patch) = (
                PatchParams::default(),
                Patch::Merge(
                    json!({"metadata": {"uid": metadata.uid}, "spec": {"attachments": kept}}),
                ),
            );
            match from {
                Found::Job(_) => {
                    call(Api::<LatticeJob>::namespaced(self.client.clone(), self.namespace).patch(
                        &target.name,
                        &params,
                        &patch,
                    ))
                    .await
                    .map(drop)
                }
                Found::Service(_) => {
                    call(
                        Api::<LatticeService>::namespaced(self.client.clone(), self.namespace)
                            .patch(&target.name, &params, &patch),
                    )
                    .await
                    .map(drop)
                }
            }
            .with_context(failed)?;
        }
        for attachment in attached {
            match call(self.attachments().delete(&attachment.name_any(), &DeleteParams::default()))
                .await
            {
                Err(error) if error.is_not_found() => {}
                deleted => drop(deleted.with_context(failed)?),
            }
        }
        Ok(format!("{storage} is detaching from {target}; its data stays"))
    }
}

/// What deleting it does, for the question that comes first.
pub(crate) fn consequence(storage: &ProjectStorage) -> String {
    match &storage.spec.claim_name {
        Some(claim) => format!("The claim {claim} and its data stay."),
        None => "Its volume and all its data are deleted for good.".to_owned(),
    }
}
