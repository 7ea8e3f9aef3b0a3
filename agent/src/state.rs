//! What the agent remembers across its own restarts, in `--state-dir`.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use lattice_common::api::{Clearance, RecipeVersion};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    health::{Baseline, Inventory},
    hysteresis::Hysteresis,
    kernel_log::FaultLog,
};

const FORMAT: u32 = 1;
const STATE_FILE: &str = "state.json";
/// Apart from the state, which an earlier release would rewrite without it.
const BASELINE_FILE: &str = "hardware.json";
const CLEARANCE_FILE: &str = "clearance.json";
const ACCEPTANCE_FILE: &str = "acceptance.json";

/// Someone's word that the hardware was changed on purpose.
#[derive(Serialize, Deserialize)]
struct Acceptance {
    time: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct PersistedState {
    pub(crate) boot_id: String,
    #[serde(rename = "ledger")]
    pub(crate) fault_log: FaultLog,
    pub(crate) inventory: Inventory,
    #[serde(rename = "recovery")]
    pub(crate) hysteresis: Option<Hysteresis>,
    #[serde(rename = "maintenanceSince")]
    pub(crate) paused_since: Option<Timestamp>,
    /// The last valid version of each NodeRecipe, by its UID.
    pub(crate) recipes: BTreeMap<String, RecipeVersion>,
    #[serde(skip)]
    pub(crate) baseline: Baseline,
}

impl PersistedState {
    /// Forgets what a reboot clears. Returns whether there was one.
    pub(crate) fn enter_boot(&mut self, boot_id: &str) -> bool {
        let rebooted = self.boot_id != boot_id;
        if rebooted {
            boot_id.clone_into(&mut self.boot_id);
            (self.fault_log, self.hysteresis) = Default::default();
            self.inventory.reboot();
        }
        rebooted
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StateError {
    #[error("cannot use {}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("another agent is using {}", .0.display())]
    InUse(PathBuf),
    #[error("{} has format {found}, which a newer Lattice wrote; this one reads format {FORMAT}", path.display())]
    Newer { path: PathBuf, found: u32 },
    #[error("{} is damaged", path.display())]
    Damaged { path: PathBuf, source: serde_json::Error },
}

fn io_error(path: &Path) -> impl FnOnce(io::Error) -> StateError {
    let path = path.to_owned();
    move |source| StateError::Io { path, source }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// `None` if there is no such file.
pub(crate) fn read_file<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, StateError> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.map_err(io_error(path))?,
    };
    let damaged = |source| StateError::Damaged { path: path.to_owned(), source };
    match serde_json::from_slice::<Header>(&bytes).map_err(damaged)?.format {
        found if found > FORMAT => Err(StateError::Newer { path: path.to_owned(), found }),
        _ => serde_json::from_slice(&bytes).map(Some).map_err(damaged),
    }
}

pub(crate) fn read_or_set_aside<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, StateError> {
    match read_file(path) {
        Err(error @ StateError::Damaged { .. }) => {
            tracing::warn!(%error, "keeping it with the ending .damaged, and starting over");
            fs::rename(path, path.with_extension("damaged")).map_err(io_error(path))?;
            Ok(None)
        }
        other => other,
    }
}

/// Readers see the old content or the new, never a part.
pub(crate) fn write_file<T: Serialize>(path: &Path, content: &T) -> Result<(), StateError> {
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let draft = path.with_extension("draft");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(&Versioned { format: FORMAT, content })?)?;
        file.sync_data()?;
        fs::rename(draft, path)
    };
    write().map_err(io_error(path))
}

pub(crate) struct StateDir {
    folder: PathBuf,
    saved: PersistedState,
    _lock: File,
}

impl StateDir {
    pub(crate) fn open(folder: &Path) -> Result<(Self, PersistedState), StateError> {
        fs::create_dir_all(folder).map_err(io_error(folder))?;
        let lock = File::open(folder).map_err(io_error(folder))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StateError::InUse(folder.to_owned()),
            TryLockError::Error(source) => io_error(folder)(source),
        })?;
        // The kernel log still holds this boot's faults, so starting over is safe.
        let mut saved: PersistedState =
            read_or_set_aside(&folder.join(STATE_FILE))?.unwrap_or_default();
        saved.baseline = read_or_set_aside(&folder.join(BASELINE_FILE))?
            .unwrap_or_else(|| Baseline::from_inventory(&saved.inventory));
        Ok((Self { folder: folder.to_owned(), saved: saved.clone(), _lock: lock }, saved))
    }

    pub(crate) fn save(&mut self, memory: &PersistedState) -> Result<(), StateError> {
        if memory.baseline.is_worth_saving_over(&self.saved.baseline) {
            write_file(&self.folder.join(BASELINE_FILE), &memory.baseline)?;
            self.saved.baseline = memory.baseline.clone();
        }
        let wanted = PersistedState { baseline: self.saved.baseline.clone(), ..memory.clone() };
        if self.saved != wanted {
            write_file(&self.folder.join(STATE_FILE), memory)?;
            self.saved = wanted;
        }
        Ok(())
    }

    pub(crate) fn acceptance(&self) -> Option<String> {
        let Acceptance { time } = read_file(&self.folder.join(ACCEPTANCE_FILE)).ok()??;
        Some(time.to_string())
    }

    pub(crate) fn clearance(&self) -> Option<Clearance> {
        read_file(&self.folder.join(CLEARANCE_FILE)).ok().flatten()
    }

    /// In a folder of its own, which is all that gated pods mount.
    pub(crate) fn gate_file(&self) -> PathBuf {
        self.folder.join("gate/verdict.json")
    }
}

/// For a command that runs beside the agent, and so takes no lock.
pub(crate) fn peek(folder: &Path) -> Result<PersistedState, StateError> {
    folder.metadata().map_err(io_error(folder))?;
    Ok(read_file(&folder.join(STATE_FILE))?.unwrap_or_default())
}

pub(crate) fn leave_clearance(folder: &Path, clearance: &Clearance) -> Result<(), StateError> {
    write_file(&folder.join(CLEARANCE_FILE), clearance)
}

pub(crate) fn leave_acceptance(folder: &Path, time: Timestamp) -> Result<(), StateError> {
    folder.metadata().map_err(io_error(folder))?;
    write_file(&folder.join(ACCEPTANCE_FILE), &Acceptance { time })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(content: &str) -> (tempfile::TempDir, Result<PersistedState, StateError>) {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(STATE_FILE), content).unwrap();
        let memory = StateDir::open(folder.path()).map(|(_, memory)| memory);
        (folder, memory)
    }

    /// Released agents wrote this. It must open whole for good.
    #[test]
    fn format_1_opens_whole() {
        let stored = serde_json::json!({
            "bootId": "b",
            "ledger": {"countedThrough": 7, "uuids": {"0000:18:00.0": "GPU-1"}, "faults": [{"count": 2, "lastSequence": 7, "error": {
                "kind": "Xid", "address": "0000:18:00.0", "code": 79, "markedFatal": false, "recoveryAction": null, "text": "lost"}}]},
            "inventory": {"0000:18:00.0": {"uuid": "GPU-1", "serial": "1", "seenThisBoot": true}},
            "recovery": {"verdict": "non-compliant", "cause": "Xid 79", "rules": null, "goodChecks": 1},
            "maintenanceSince": "2027-01-01T00:00:00Z",
            "recipes": {"uid": {"revision": "r", "mode": "audit", "content": {"constraints": [{"name": "OS.a.b", "value": "c"}]}}},
        });
        let file = serde_json::to_string(&Versioned { format: 1, content: &stored }).unwrap();
        assert_eq!(serde_json::to_value(open(&file).1.unwrap()).unwrap(), stored);
    }

    #[test]
    fn a_newer_format_is_refused_and_a_damaged_file_is_kept_aside() {
        assert!(matches!(open(r#"{"format": 2}"#).1, Err(StateError::Newer { found: 2, .. })));
        let (folder, memory) = open(r#"{"format": 1, "bootI"#);
        assert_eq!(memory.unwrap(), PersistedState::default());
        assert!(folder.path().join("state.damaged").exists());
    }

    #[test]
    fn two_agents_cannot_share_a_folder() {
        let folder = tempfile::tempdir().unwrap();
        let _first = StateDir::open(folder.path()).unwrap();
        assert!(matches!(StateDir::open(folder.path()), Err(StateError::InUse(_))));
    }
}
