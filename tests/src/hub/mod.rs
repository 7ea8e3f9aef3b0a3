//! A Hugging Face hub on loopback, with a CDN on a second port, that misbehaves on request.

mod server;

use std::{
    collections::BTreeMap,
    fs::File,
    io::Write,
    net::TcpListener,
    sync::{Arc, Mutex, MutexGuard},
};

use lattice_common::text::hex;
use serde_json::{Value, json};
use server::Server;
use sha2::{Digest, Sha256};

use crate::scratch_folder;

const LARGE: usize = 1024;

/// Counts are of the requests that are still to go wrong.
#[derive(Debug, Default)]
pub struct Faults {
    pub cuts: u32,
    pub stalls: u32,
    pub corruptions: u32,
    pub rate_limits: u32,
    pub expired_addresses: u32,
    pub ignores_ranges: bool,
    /// Files need the token `licensed`. The token `unlicensed` is valid too.
    pub gated: bool,
    /// For each connection.
    pub bytes_per_second: Option<u32>,
    /// Sends this many more bytes, and then holds every connection until it is raised.
    pub allowance: Option<u64>,
}

#[derive(Debug, Default)]
pub struct State {
    pub faults: Faults,
    /// `hub` or `cdn`, the path, and whether it came with a token.
    pub requests: Vec<(&'static str, String, bool)>,
    pub bytes_sent: u64,
    /// Listing entries by `ORG/NAME@COMMIT`, and commits by `ORG/NAME@REVISION`.
    listings: BTreeMap<String, Vec<Value>>,
    commits: BTreeMap<String, String>,
}

#[derive(Clone)]
pub struct Hub {
    pub endpoint: String,
    cdn: String,
    state: Arc<Mutex<State>>,
    folder: Arc<tempfile::TempDir>,
}

/// Bytes that differ with the seed and along their length.
pub fn weights(seed: u8, length: usize) -> Vec<u8> {
    let (block, mut bytes) = (
        (0..=250).map(|byte| byte ^ seed).collect::<Vec<u8>>().repeat(257),
        Vec::with_capacity(length),
    );
    while bytes.len() < length {
        bytes.extend_from_slice(&bytes.len().to_le_bytes());
        bytes.extend_from_slice(&block);
    }
    bytes.truncate(length);
    bytes
}

impl Hub {
    pub fn start() -> Self {
        // `hf` tells a CDN from the hub by its host, not its port.
        Self::start_on(["127.0.0.1", "127.0.0.2"])
    }

    /// The addresses of the hub and its CDN.
    pub fn start_on([hub, cdn]: [&str; 2]) -> Self {
        let listeners = [("hub", hub), ("cdn", cdn)]
            .map(|(role, address)| (role, TcpListener::bind((address, 0)).unwrap()));
        let [endpoint, cdn] =
            [0, 1].map(|index| format!("http://{}", listeners[index].1.local_addr().unwrap()));
        let hub = Self { endpoint, cdn, state: Arc::default(), folder: Arc::new(scratch_folder()) };
        for (role, listener) in listeners {
            // The threads outlive the test, and must not keep its files.
            let (state, folder, cdn) =
                (hub.state.clone(), hub.folder.path().to_owned(), hub.cdn.clone());
            std::thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let server = Server {
                        role,
                        state: state.clone(),
                        folder: folder.clone(),
                        cdn: cdn.clone(),
                    };
                    std::thread::spawn(move || server.converse(&stream));
                }
            });
        }
        hub
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Returns the commit, which the revision now names.
    pub fn publish(&self, name: &str, revision: &str, files: &[(&str, &[u8])]) -> String {
        let entry = |(path, content): &(&str, &[u8])| {
            let size = content.len();
            let (oid, lfs) = if size > LARGE {
                let oid = hex(&Sha256::digest(content));
                (oid.clone(), json!({"oid": oid, "size": size, "pointerSize": 134}))
            } else {
                (
                    hex(&sha1::Sha1::digest(
                        [format!("blob {size}\0").as_bytes(), content].concat(),
                    )),
                    Value::Null,
                )
            };
            let mut file = File::create(self.folder.path().join(&oid)).unwrap();
            file.write_all(content).and_then(|()| file.sync_all()).unwrap();
            json!({"type": "file", "path": path, "size": size, "oid": oid[..40], "lfs": lfs})
        };
        let listing: Vec<_> = files.iter().map(entry).collect();
        let (commit, mut state) =
            (hex(&Sha256::digest(json!(listing).to_string())[..20]), self.state());
        state.listings.insert(format!("{name}@{commit}"), listing);
        state.commits.extend(
            [revision, &commit].map(|revision| (format!("{name}@{revision}"), commit.clone())),
        );
        commit
    }
}
