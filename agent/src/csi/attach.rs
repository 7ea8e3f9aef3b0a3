//! Bringing each pod's storage folder in line with the controller's plan.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use lattice_common::{
    api::{BindReport, MountsReport},
    mounts::{BindSource, MountPlan, PlannedBind},
};

use super::{
    kernel,
    table::{StorageFolder, Table},
};
use crate::host::Host;

pub(super) struct Attacher<'a> {
    /// The kubelet's folder of pods.
    pub(super) pods: &'a Path,
    pub(super) host: &'a Host,
}

/// Whether the text names one entry of a folder, and no other place.
pub(super) fn is_plain_name(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('.') && !text.contains('/')
}

impl Attacher<'_> {
    pub(super) fn carry_out(&self, plan: &MountPlan) -> io::Result<MountsReport> {
        let (table, mut binds) = (Table::read()?, Vec::new());
        for folder in table.storage_folders(self.pods) {
            let StorageFolder { path, namespace, pod, mounted } = &folder;
            let report = |storage: &str, mounted, problem| BindReport {
                namespace: namespace.clone(),
                pod: pod.clone(),
                storage: storage.to_owned(),
                mounted,
                problem,
            };
            // The namespace is the kubelet's word, not the pod's.
            let is_its_own = |bind: &&PlannedBind| {
                bind.pod == *pod && bind.namespace == *namespace && is_plain_name(&bind.storage)
            };
            let wanted: Vec<_> = plan.binds.iter().filter(is_its_own).collect();
            // A kill can leave an empty folder with no mount, so the entries count too.
            for name in entries(path).filter(|name| wanted.iter().all(|bind| bind.storage != *name))
            {
                match kernel::unmount(&path.join(&name)) {
                    Ok(()) => tracing::info!(pod, storage = name, "detached"),
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                        binds.push(report(
                            &name,
                            true,
                            "it is busy: a process has a file or its working folder there"
                                .to_owned(),
                        ));
                    }
                    Err(error) => {
                        binds.push(report(&name, mounted.contains(&name), error.to_string()));
                    }
                }
            }
            for bind in wanted {
                let outcome = if mounted.contains(&bind.storage) {
                    Ok(())
                } else {
                    self.mount(bind, path, &table)
                };
                binds.push(report(
                    &bind.storage,
                    outcome.is_ok(),
                    outcome.err().map(|error| error.to_string()).unwrap_or_default(),
                ));
            }
        }
        Ok(MountsReport { revision: plan.revision.clone(), binds })
    }

    fn mount(&self, bind: &PlannedBind, folder: &Path, table: &Table) -> io::Result<()> {
        let source = match &bind.source {
            Some(BindSource::HostPath(path)) => Some(self.host.path(path)),
            Some(BindSource::Holder { pod, volume }) => self.held(pod, volume, table),
            None => None,
        };
        let source = source
            .ok_or_else(|| io::Error::other("its holder pod has not mounted the claim yet"))?;
        if bind.make_writable && !bind.read_only {
            let open = |found: fs::Metadata| {
                fs::set_permissions(
                    &source,
                    Permissions::from_mode(found.permissions().mode() | 0o777),
                )
            };
            // A server that squashes root refuses, and its exports' own modes then hold.
            if let Err(error) = source.metadata().and_then(open) {
                tracing::warn!(storage = bind.storage, %error, "cannot open the top folder to every user");
            }
        }
        kernel::bind(&source, &folder.join(&bind.storage), bind.read_only)?;
        tracing::info!(pod = bind.pod, storage = bind.storage, "attached");
        Ok(())
    }

    /// Only a real mount will do: a bare folder there is on the node's own disk, and is deleted with the holder.
    fn held(&self, pod: &str, volume: &str, table: &Table) -> Option<PathBuf> {
        let volumes = self.pods.join(pod).join("volumes");
        let places = entries(&volumes)
            .flat_map(|plugin| [format!("{plugin}/{volume}"), format!("{plugin}/{volume}/mount")]);
        places
            .map(|place| volumes.join(place))
            .find(|path| is_plain_name(pod) && is_plain_name(volume) && table.has(path))
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}
