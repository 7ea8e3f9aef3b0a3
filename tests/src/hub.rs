//! A Hugging Face hub on loopback, with a CDN on a second port, that misbehaves on request.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use lattice_common::text::hex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::scratch_folder;

const PAGE: usize = 3;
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

struct Request {
    head_only: bool,
    target: String,
    token: Option<String>,
    range: Option<(u64, Option<u64>)>,
}

fn spend(count: &mut u32) -> bool {
    std::mem::replace(count, count.saturating_sub(1)) > 0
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

struct Server {
    role: &'static str,
    state: Arc<Mutex<State>>,
    folder: PathBuf,
    cdn: String,
}

fn reply(
    mut stream: &TcpStream,
    request: &Request,
    status: u16,
    headers: &str,
    body: &str,
) -> io::Result<()> {
    let sent = if request.head_only { "" } else { body };
    stream.write_all(
        format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{sent}", body.len())
            .as_bytes(),
    )
}

impl Server {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn converse(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
        while let Some(first) = lines.next() {
            let headers: Vec<_> = lines
                .by_ref()
                .take_while(|line| !line.is_empty())
                .map(|line| line.to_lowercase())
                .collect();
            let header = |start: &str| headers.iter().find_map(|line| line.strip_prefix(start));
            let request = Request {
                head_only: first.starts_with("HEAD"),
                target: first.split(' ').nth(1).unwrap_or_default().to_owned(),
                token: header("authorization: bearer ").map(str::to_owned),
                range: header("range: bytes=")
                    .and_then(|range| range.split_once('-'))
                    .map(|(from, to)| (from.parse().unwrap(), to.parse().ok())),
            };
            self.state().requests.push((
                self.role,
                request.target.clone(),
                request.token.is_some(),
            ));
            if spend(&mut self.state().faults.rate_limits) {
                reply(stream, &request, 429, "ratelimit: \"api\";r=0;t=1\r\n", "")?;
            } else if self.role == "hub" {
                self.answer(stream, &request)?;
            } else if spend(&mut self.state().faults.expired_addresses) {
                reply(stream, &request, 403, "", "")?;
            } else {
                self.send_file(
                    stream,
                    &request,
                    request.target[1..].split('?').next().unwrap(),
                    "",
                )?;
            }
        }
        Ok(())
    }

    fn answer(&self, stream: &TcpStream, request: &Request) -> io::Result<()> {
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let parts: Vec<_> = path.trim_start_matches("/api/models").splitn(6, '/').skip(1).collect();
        let refuse = |status, code: &str| {
            reply(stream, request, status, &format!("x-error-code: {code}\r\n"), "")
        };
        let [organisation, name, verb, revision, file @ ..] = &parts[..] else {
            return refuse(404, "RepoNotFound");
        };
        let Some(commit) = self
            .state()
            .commits
            .get(&format!("{organisation}/{name}@{}", revision.replace("%2F", "/")))
            .cloned()
        else {
            return refuse(404, "RevisionNotFound");
        };
        let (listing, gated) = {
            let state = self.state();
            (state.listings[&format!("{organisation}/{name}@{commit}")].clone(), state.faults.gated)
        };
        match (*verb, request.token.as_deref()) {
            ("revision", _) => {
                let siblings: Vec<_> =
                    listing.iter().map(|entry| json!({"rfilename": entry["path"]})).collect();
                reply(stream, request, 200, "", &json!({"id": format!("{organisation}/{name}"), "sha": commit, "siblings": siblings}).to_string())
            }
            ("tree", _) => {
                let from =
                    query.split_once("cursor=").map_or(0, |(_, cursor)| cursor.parse().unwrap());
                let next = format!(
                    "link: <http://{}{path}?recursive=true&cursor={}>; rel=\"next\"\r\n",
                    stream.local_addr()?,
                    from + PAGE
                );
                let page = &listing[from..listing.len().min(from + PAGE)];
                reply(
                    stream,
                    request,
                    200,
                    if from + PAGE < listing.len() { &next } else { "" },
                    &json!(page).to_string(),
                )
            }
            (_, None) if gated => refuse(401, "GatedRepo"),
            (_, Some("unlicensed")) if gated => refuse(403, "GatedRepo"),
            (_, Some(token)) if gated && token != "licensed" => {
                reply(stream, request, 401, &format!("x-error-message: {token} is invalid\r\n"), "")
            }
            _ => {
                let Some(entry) =
                    listing.iter().find(|entry| entry["path"] == file.concat().replace("%20", " "))
                else {
                    return refuse(404, "EntryNotFound");
                };
                let about = format!("x-repo-commit: {commit}\r\n");
                let Some(oid) = entry["lfs"]["oid"].as_str() else {
                    return self.send_file(stream, request, entry["oid"].as_str().unwrap(), &about);
                };
                let signed = format!(
                    "{about}location: {}/{oid}?signature=secret\r\nx-linked-etag: \"{oid}\"\r\nx-linked-size: {}\r\n",
                    self.cdn, entry["size"]
                );
                reply(stream, request, 302, &signed, "")
            }
        }
    }

    fn send_file(
        &self,
        mut stream: &TcpStream,
        request: &Request,
        oid: &str,
        headers: &str,
    ) -> io::Result<()> {
        let size = fs::metadata(self.folder.join(oid))?.len();
        let (range, rate, [cut, stall, corrupt]) = {
            let faults = &mut self.state().faults;
            let is_large = self.role == "cdn";
            let wrongs = [&mut faults.cuts, &mut faults.stalls, &mut faults.corruptions]
                .map(|count| is_large && spend(count));
            (request.range.filter(|_| !faults.ignores_ranges), faults.bytes_per_second, wrongs)
        };
        let (start, end) =
            range.map_or((0, size), |(from, to)| (from, to.map_or(size, |to| size.min(to + 1))));
        let status = range.map_or_else(
            || "200 OK".to_owned(),
            |_| format!("206 Partial\r\ncontent-range: bytes {start}-{}/{size}", end - 1),
        );
        stream.write_all(
            format!(
                "HTTP/1.1 {status}\r\n{headers}etag: \"{oid}\"\r\ncontent-length: {}\r\n\r\n",
                end - start
            )
            .as_bytes(),
        )?;
        if request.head_only {
            return Ok(());
        }
        let (mut file, mut at, began) =
            (File::open(self.folder.join(oid))?, start + u64::from(corrupt), Instant::now());
        stream.write_all(if corrupt { b"?" } else { b"" })?;
        file.seek(SeekFrom::Start(at))?;
        let stop = if cut || stall { start.midpoint(end) } else { end };
        while at < stop {
            let step = self.allow((stop - at).min(1 << 20));
            at += send(&mut file, stream, step)?;
            let due = rate.map_or(Duration::ZERO, |rate| Duration::from_secs(at - start) / rate);
            std::thread::sleep(if step == 0 {
                Duration::from_millis(10)
            } else {
                due.saturating_sub(began.elapsed())
            });
        }
        if stall {
            stream.read_exact(&mut [0])?;
        }
        if stop < end { stream.shutdown(std::net::Shutdown::Both) } else { Ok(()) }
    }

    fn allow(&self, wanted: u64) -> u64 {
        let mut state = self.state();
        let step = state.faults.allowance.map_or(wanted, |left| left.min(wanted));
        state.faults.allowance = state.faults.allowance.map(|left| left - step);
        state.bytes_sent += step;
        step
    }
}

/// Without copying, so that the hub takes little of the processor that a benchmark's client needs.
fn send(file: &mut File, stream: &TcpStream, bytes: u64) -> io::Result<u64> {
    let mut left = usize::try_from(bytes).unwrap();
    while left > 0 {
        left -= nix::sys::sendfile::sendfile(stream, &*file, None, left)?;
    }
    Ok(bytes)
}
