//! A running `lattice ui`, and plain requests to it.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use tempfile::TempDir;

use crate::{Cluster, Process, scratch_folder, until};

pub struct Console {
    pub link: String,
    _process: Process,
    _folder: TempDir,
}

impl Console {
    pub fn start(cluster: &Cluster) -> Self {
        let (mut command, folder) = (cluster.program("lattice"), scratch_folder());
        command.arg("ui");
        let process = Process::start(command, &folder.path().join("console.log"));
        let link = until("the link", || process.log(), |log| log.contains('\n'))
            .lines()
            .next()
            .unwrap()
            .to_owned();
        Self { link, _process: process, _folder: folder }
    }

    pub fn host(&self) -> &str {
        self.link.split('/').nth(2).unwrap()
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host())
    }

    pub fn cookie(&self) -> String {
        format!(
            "cookie: lattice-{}={}",
            self.host().rsplit(':').next().unwrap(),
            self.link.rsplit('=').next().unwrap()
        )
    }

    /// The whole response to a request line with exactly these headers.
    pub fn send(&self, request: &str, headers: &[&str]) -> String {
        let (mut stream, mut response) = (TcpStream::connect(self.host()).unwrap(), String::new());
        write!(stream, "{request} HTTP/1.0\r\n{}\r\n\r\n", headers.join("\r\n")).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub fn get(&self, path: &str) -> String {
        self.send(&format!("GET {path}"), &[&format!("host: {}", self.host()), &self.cookie()])
    }
}
