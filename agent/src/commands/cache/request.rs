//! The model that `cache pull` is asked for.

use anyhow::{Context, bail, ensure};
use lattice_common::{
    model::{Address, Pin, Selection, is_model_name},
    quantity,
};

#[derive(Debug, clap::Args)]
pub(super) struct ModelRequest {
    /// hf://ORG/NAME[@REVISION], s3://BUCKET/PREFIX/ or a folder
    pub(super) source: String,
    /// Its name in the cache [default: the last two parts of the source]
    #[arg(long, value_name = "ORG/NAME")]
    name: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// The most that the cache may hold. With it, the least recently used models are evicted to make room
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    pub(super) storage: Option<u64>,
}

pub(super) fn bytes(text: &str) -> Result<u64, quantity::QuantityError> {
    quantity::whole(text).map(i64::unsigned_abs)
}

impl ModelRequest {
    /// With no commit yet.
    pub(super) fn pin(&self) -> anyhow::Result<Pin> {
        let (address, revision) = match self.source.split_once("://") {
            Some(("hf", rest)) => {
                let (repository, revision) = rest.split_once('@').unwrap_or((rest, "main"));
                ensure!(
                    is_model_name(repository) && !matches!(revision, "" | "." | ".."),
                    "`{}` is not hf://ORG/NAME[@REVISION]",
                    self.source
                );
                (Address::Hub(repository.to_owned()), revision)
            }
            Some(("s3", _)) => (Address::S3(self.source.clone()), ""),
            Some(("file", _)) | None => {
                let folder = std::fs::canonicalize(self.source.trim_start_matches("file://"));
                (
                    Address::Folder(folder.with_context(|| {
                        format!(
                            "`{}` is not hf://ORG/NAME, s3://BUCKET/PREFIX/ or a folder",
                            self.source
                        )
                    })?),
                    "",
                )
            }
            Some((scheme, _)) => {
                bail!("models cannot come from {scheme}://; expected hf://, s3:// or a folder")
            }
        };
        let shown = address.to_string();
        let parts: Vec<_> = shown
            .split("://")
            .last()
            .unwrap_or_default()
            .split('/')
            .filter(|part| !part.is_empty())
            .collect();
        let name =
            self.name.clone().unwrap_or_else(|| parts[parts.len().saturating_sub(2)..].join("/"));
        ensure!(is_model_name(&name), "`{name}` is not a model's name; give --name ORG/NAME");
        Ok(Pin {
            name,
            address,
            revision: revision.to_owned(),
            commit: String::new(),
            selection: self.selection.clone(),
        })
    }
}
