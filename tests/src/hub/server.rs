//! The hub's and its CDN's side of a connection, with the faults that a test has asked for.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    net::TcpStream,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use serde_json::json;

use super::State;

const PAGE: usize = 3;

struct Request {
    head_only: bool,
    target: String,
    token: Option<String>,
    range: Option<(u64, Option<u64>)>,
}

fn spend(count: &mut u32) -> bool {
    std::mem::replace(count, count.saturating_sub(1)) > 0
}

pub(super) struct Server {
    pub(super) role: &'static str,
    pub(super) state: Arc<Mutex<State>>,
    pub(super) folder: PathBuf,
    pub(super) cdn: String,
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

    pub(super) fn converse(&self, stream: &TcpStream) -> io::Result<()> {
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
