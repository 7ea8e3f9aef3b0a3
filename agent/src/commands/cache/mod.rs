//! `cache`: by hand, and as the DaemonSet's loop.

mod wanted;

use std::{collections::BTreeSet, net::IpAddr, path::PathBuf, time::Duration};
use wanted::Wanted;

use anyhow::{Context, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use lattice_common::{
    api::names,
    cluster::Connection,
    daemon::{Awaiting, serve_probes, stop_signal},
    duration,
    model::{Access, ErrorKind, ModelError, Origin, Pin, http::Patience, is_hex},
    output::{self, Format, Outcome, Table},
    text::{counted, listed},
};
use serde_json::json;

use crate::cache::{
    follow::Follower,
    pull::{Progress, Pull},
    scrub,
    space::{Floor, Limits},
    store::{Manifest, Store},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    command: Command,
    /// The cache's folder
    #[arg(long, global = true, default_value = "/var/lattice/models", value_name = "DIR")]
    dir: PathBuf,
    #[arg(long, short, global = true, default_value = "table", value_name = "FORMAT")]
    output: Format,
    /// What must stay free on the disk, as a size or a percentage [default: 5%, and at most 10Gi]
    #[arg(long, global = true, value_name = "SIZE")]
    min_free: Option<Floor>,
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
    Pull(Wanted),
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
    /// Keeps the models that the LatticeCluster lists
    Run(Run),
}

#[derive(Debug, clap::Args)]
struct Run {
    #[arg(long, value_name = "NAME")]
    node_name: String,
    /// The controller's namespace
    #[arg(long, short, default_value = names::DEFAULT_NAMESPACE, value_name = "NS")]
    namespace: String,
    /// What --dir is on the host, so that a LatticeCluster with another path is reported
    #[arg(long, value_name = "DIR")]
    host_path: Option<PathBuf>,
    /// The rest between two slow readings of every file
    #[arg(long, default_value = "6h", value_name = "DURATION", value_parser = duration::parse)]
    scrub_interval: Duration,
    /// Serve /healthz and /readyz; 0 picks a free port
    #[arg(long, value_name = "PORT")]
    metrics_port: Option<u16>,
    /// The address to serve them on [default: all]
    #[arg(long, value_name = "IP", requires = "metrics_port")]
    metrics_address: Option<IpAddr>,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(options: Options) -> anyhow::Result<Outcome> {
    match &options.command {
        Command::Pull(wanted) => options.pull(wanted).await?,
        Command::List => options.list()?,
        Command::Verify { name, no_repair } => {
            return options.verify(name.as_deref(), *no_repair).await;
        }
        Command::Remove { name } => options.remove(name).await?,
        Command::Run(run) => options.follow(run).await?,
    }
    Ok(Outcome::Done)
}

impl Options {
    fn patience(&self) -> Patience {
        Patience { stall: self.stall_timeout, ..Patience::default() }
    }

    /// A commit needs no network. A branch falls back to the commit that it last named.
    async fn commit(&self, store: &Store, pin: &Pin) -> Result<String, ModelError> {
        if is_hex(&pin.revision, 40) {
            return Ok(pin.revision.clone());
        }
        let is_same = |manifest: &Manifest| {
            manifest.pin == Pin { commit: manifest.pin.commit.clone(), ..pin.clone() }
                && store.is_whole(manifest)
        };
        let cached = store.manifests().into_iter().map(|(_, manifest)| manifest).rfind(is_same);
        let patience = if cached.is_some() {
            Patience { tries: 1, ..self.patience() }
        } else {
            self.patience()
        };
        match (
            Origin::open(&pin.address, &Access::from_environment(), patience)?
                .resolve(&pin.revision)
                .await,
            cached,
        ) {
            (Err(error), Some(cached)) if error.kind == ErrorKind::Unreachable => {
                tracing::warn!(%error, "using the cached commit");
                Ok(cached.pin.commit)
            }
            (resolved, _) => resolved,
        }
    }

    async fn fetch(
        &self,
        store: &Store,
        pin: &Pin,
        budget: Option<u64>,
        publish: bool,
    ) -> Result<Manifest, ModelError> {
        let (origin, progress) = (
            Origin::open(&pin.address, &Access::from_environment(), self.patience())?,
            Progress::default(),
        );
        let limits =
            Limits { budget, floor: self.min_free, protected: budget.map(|_| BTreeSet::new()) };
        let pull = Pull {
            store,
            origin: &origin,
            limits: &limits,
            connections: self.connections.into(),
            progress: &progress,
        };
        let style = ProgressStyle::with_template(
            "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}",
        );
        let bar = ProgressBar::new(0)
            .with_message(pin.name.clone())
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let draw = async {
            loop {
                bar.set_length(progress.total.get());
                bar.set_position(progress.done.get());
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        let lock = store.lock().await?;
        let manifest = tokio::select! {
            fetched = pull.fetch(pin, &lock) => fetched?,
            never = draw => never,
        };
        if publish { store.publish(pin, &lock).map(|()| manifest) } else { Ok(manifest) }
    }

    async fn pull(&self, wanted: &Wanted) -> anyhow::Result<()> {
        let (mut pin, failed) = (wanted.pin()?, || format!("cannot pull {}", wanted.source));
        let store = Store::create(&self.dir)?;
        pin.commit = self.commit(&store, &pin).await.with_context(failed)?;
        let manifest = match store
            .manifest(&pin)
            .filter(|known| store.is_whole(known) && store.is_published(&pin))
        {
            Some(known) => known,
            None => self.fetch(&store, &pin, wanted.storage, true).await.with_context(failed)?,
        };
        store.mark_used(&pin);
        let (path, size) = (store.published_path(&pin.name), HumanBytes(manifest.bytes()));
        let mut lines = vec![format!(
            "{} is at {}: commit {}, {}, {size}",
            pin.name,
            path.display(),
            pin.commit,
            counted(manifest.files.len(), "file")
        )];
        lines.extend((!manifest.left_out.is_empty()).then(|| {
            format!("Skipped (--include chooses others): {}", listed(&manifest.left_out, 12))
        }));
        Ok(self.output.print_with(&describe(&store, &manifest), || lines.join("\n"))?)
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
            if !damaged.is_empty() {
                scrub::withdraw(&store, manifest, &damaged, &store.lock().await?)?;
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
        ensure!(
            versions.iter().all(|(_, manifest)| !store.is_held(&manifest.pin)),
            "{name} is listed in the LatticeCluster, or a pod has it mounted"
        );
        let lock = store.lock().await?;
        versions
            .iter()
            .try_for_each(|(_, manifest)| store.remove(manifest, &BTreeSet::new(), &lock))?;
        Ok(output::print(&format!("Removed {} of {name}.", counted(versions.len(), "version")))?)
    }

    async fn follow(&self, run: &Run) -> anyhow::Result<()> {
        let (stop, awaiting) =
            (stop_signal()?, Awaiting::new(Some("the controller's list of models".to_owned())));
        let follower = Follower {
            client: run.connection.client().await?,
            node: run.node_name.clone(),
            namespace: run.namespace.clone(),
            store: Store::create(&self.dir)?,
            host_path: run.host_path.clone(),
            floor: self.min_free,
            connections: self.connections.into(),
            patience: self.patience(),
            scrub_interval: run.scrub_interval,
        };
        if let Some(port) = run.metrics_port {
            serve_probes(run.metrics_address, port, prometheus::Registry::new(), &awaiting)
                .await
                .with_context(|| format!("cannot serve on port {port}"))?;
        }
        tokio::select! {
            () = stop => Ok(()),
            () = follower.run(&awaiting) => Ok(()),
        }
    }
}

fn state(store: &Store, manifest: &Manifest) -> &'static str {
    match (store.is_whole(manifest), store.is_published(&manifest.pin)) {
        (false, _) => "Damaged",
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
