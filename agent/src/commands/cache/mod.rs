//! `cache`: by hand, and as the DaemonSet's loop.

mod pull;
mod request;
mod run;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::ensure;
use indicatif::HumanBytes;
use lattice_common::{
    api::names,
    duration,
    model::http::RetryConfig,
    output::{self, Format, Outcome, Table},
    text::{counted, listed},
};
use request::ModelRequest;
use run::Run;
use serde_json::json;

use crate::cache::{
    defects, scrub,
    space::MinFree,
    store::{Manifest, Store},
    view,
};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    command: Command,
    /// The cache's folder
    #[arg(long, global = true, default_value = names::DEFAULT_MODELS_DIR, value_name = "DIR")]
    dir: PathBuf,
    #[arg(long, short, global = true, default_value = "table", value_name = "FORMAT")]
    output: Format,
    /// What must stay free on the disk, as a size or a percentage [default: 5%, and at most 10Gi]
    #[arg(long, global = true, value_name = "SIZE")]
    min_free: Option<MinFree>,
    /// Connections to the source at once
    #[arg(long, global = true, default_value_t = 8, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    connections: u8,
    /// A connection that is silent for this long is dropped and resumed
    #[arg(long, global = true, default_value = "15s", value_name = "DURATION", value_parser = duration::parse)]
    stall_timeout: Duration,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Fetches a model to DIR/ORG/NAME. Honours HF_ENDPOINT, HF_TOKEN and the AWS_ variables
    #[command(alias = "import")]
    Pull(ModelRequest),
    /// Lists the versions in the cache
    List,
    /// Reads every file, and fetches again those that are damaged
    Verify {
        /// Only this model
        name: Option<String>,
        /// Only withdraw what is damaged, and exit with status 1 if anything is
        #[arg(long)]
        no_repair: bool,
    },
    /// Removes every version of a model
    Remove { name: String },
    /// Makes a folder for HF_HUB_CACHE, in which the cached models load by name. Run it again after a pull
    View {
        #[arg(long, value_name = "FOLDER")]
        to: PathBuf,
    },
    /// Keeps the models that the LatticeCluster lists
    Run(Run),
}

pub(crate) async fn run(options: Options) -> anyhow::Result<Outcome> {
    match &options.command {
        Command::Pull(request) => options.pull(request).await?,
        Command::List => options.list()?,
        Command::Verify { name, no_repair } => {
            return options.verify(name.as_deref(), *no_repair).await;
        }
        Command::Remove { name } => options.remove(name).await?,
        Command::View { to } => options.view(to)?,
        Command::Run(run) => options.follow(run).await?,
    }
    Ok(Outcome::Done)
}

impl Options {
    fn patience(&self) -> RetryConfig {
        RetryConfig { stall: self.stall_timeout, ..RetryConfig::default() }
    }

    fn list(&self) -> anyhow::Result<()> {
        let (store, mut table) = (
            Store::open(&self.dir)?,
            Table::new(["NAME", "COMMIT", "STATE", "SIZE", "FILES", "LAST USED", "SOURCE"]),
        );
        let mut items = Vec::new();
        for (used, manifest) in store.manifests().into_iter().rev() {
            let (pin, used) = (
                &manifest.pin,
                format!("{} ago", duration::brief(used.elapsed().unwrap_or_default())),
            );
            let (size, files) =
                (HumanBytes(manifest.bytes()).to_string(), manifest.files.len().to_string());
            table.row([
                &pin.name,
                pin.commit.get(..12).unwrap_or_default(),
                state(&store, &manifest),
                &size,
                &files,
                &used,
                &pin.address.to_string(),
            ]);
            items.push(describe(&store, &manifest));
        }
        Ok(self.output.print_with(&json!({"items": items}), || table.to_string())?)
    }

    fn view(&self, to: &Path) -> anyhow::Result<()> {
        let (store, to) = (Store::open(&self.dir)?, std::path::absolute(to)?);
        let models = view::make(&store, &to)?;
        let items: Vec<_> = models.iter().map(|manifest| describe(&store, manifest)).collect();
        let text = || {
            let (count, to) = (counted(models.len(), "model"), to.display());
            format!(
                "{to} shows {count}. To load by name: export HF_HUB_CACHE={to} HF_HUB_OFFLINE=1"
            )
        };
        Ok(self.output.print_with(&json!({"items": items}), text)?)
    }

    async fn verify(&self, name: Option<&str>, no_repair: bool) -> anyhow::Result<Outcome> {
        let (store, mut table) =
            (Store::open(&self.dir)?, Table::new(["NAME", "COMMIT", "RESULT"]));
        let mut manifests: Vec<_> =
            store.manifests().into_iter().rev().map(|(_, manifest)| manifest).collect();
        manifests.retain(|manifest| name.is_none_or(|name| name == manifest.pin.name));
        ensure!(
            name.is_none() || !manifests.is_empty(),
            "{} is not in the cache",
            name.unwrap_or_default()
        );
        // The published version first, so that it is the one that is published again.
        manifests.sort_by_key(|manifest| !store.is_published(&manifest.pin));
        let (mut items, mut any_left) = (Vec::new(), false);
        for manifest in &manifests {
            let (pin, damaged) =
                (&manifest.pin, scrub::damaged_files(&store, manifest, None).await?);
            let mut result = "sound".to_owned();
            if damaged.is_empty() {
                if let Err(defect) = defects::require_loadable(&store, manifest) {
                    (result, any_left) = (format!("unusable: {defect}"), true);
                }
            } else {
                scrub::withdraw(&store, manifest, &damaged)?;
                let is_newest =
                    manifests.iter().find(|other| other.pin.name == pin.name) == Some(manifest);
                let publish = is_newest && !store.published_path(&pin.name).exists();
                let repaired = if no_repair {
                    Err("not repaired".to_owned())
                } else {
                    self.fetch(&store, pin, None, publish)
                        .await
                        .map_err(|e| format!("cannot repair: {e}"))
                };
                any_left |= repaired.is_err();
                result = format!(
                    "damaged: {}; {}",
                    listed(&damaged, 5),
                    repaired
                        .map_or_else(|why| format!("withdrawn, {why}"), |_| "repaired".to_owned())
                );
            }
            table.row([&pin.name, pin.commit.get(..12).unwrap_or_default(), &result]);
            items.push(json!({"name": pin.name, "commit": pin.commit, "damaged": damaged, "state": state(&store, manifest), "result": result}));
        }
        self.output.print_with(&json!({"items": items}), || table.to_string())?;
        Ok(Outcome::refused_if(any_left))
    }

    async fn remove(&self, name: &str) -> anyhow::Result<()> {
        let store = Store::open(&self.dir)?;
        let versions: Vec<_> = store
            .manifests()
            .into_iter()
            .filter(|(_, manifest)| manifest.pin.name == name)
            .collect();
        ensure!(!versions.is_empty(), "{name} is not in the cache");
        let require_unused = || {
            let is_held = versions.iter().any(|(_, manifest)| store.is_held(&manifest.pin));
            ensure!(!is_held, "{name} is listed in the LatticeCluster, or a pod has it mounted");
            Ok(())
        };
        require_unused()?;
        // The wait can be as long as a download.
        let lock = store.lock().await?;
        require_unused()?;
        versions
            .iter()
            .try_for_each(|(_, manifest)| store.remove(manifest, &BTreeSet::new(), &lock))?;
        Ok(output::print(&format!("Removed {} of {name}.", counted(versions.len(), "version")))?)
    }
}

fn state(store: &Store, manifest: &Manifest) -> &'static str {
    match (store.is_whole(manifest), store.is_published(&manifest.pin)) {
        (false, _) => "Damaged",
        (true, _) if defects::require_loadable(store, manifest).is_err() => "Unusable",
        (true, true) => "Ready",
        (true, false) => "Superseded",
    }
}

fn describe(store: &Store, manifest: &Manifest) -> serde_json::Value {
    let pin = &manifest.pin;
    json!({
        "name": pin.name, "source": pin.address.to_string(), "revision": pin.revision, "commit": pin.commit, "version": pin.version(),
        "state": state(store, manifest), "bytes": manifest.bytes(), "files": manifest.files.len(), "skipped": manifest.left_out,
    })
}
