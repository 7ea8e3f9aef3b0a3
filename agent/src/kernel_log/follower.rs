//! Reading what is new in `dev/kmsg`, be it the device or a plain file.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::{
    FaultLog, XidPolicy,
    fault_log::Stamp,
    parse::{Parser, Record},
};

/// The device refuses a read that is too small for its next record.
const RECORD_BYTES: usize = 8192;
/// A flood that never ends must not keep the agent from judging.
const READ_LIMIT: Duration = Duration::from_secs(5);

/// So long before an agent's first start, a record is old. The log's clock drifts from the uptime.
const OLD: Duration = Duration::from_mins(10);
/// The same for a record with no time, as some hypervisors' are at first.
const OLD_WITH_NO_TIME: Duration = Duration::from_hours(48);
const OVERRUN_SHOWN: Duration = Duration::from_hours(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum LogError {
    Absent(PathBuf),
    Unreadable(String),
    /// More is waiting than could be read in time.
    Behind,
}

pub(crate) struct Follower {
    path: PathBuf,
    xid_policy: XidPolicy,
    open: Option<Open>,
    /// The uptime, until what was logged before the first start in this boot has been read.
    first_start: Option<Duration>,
    /// When the kernel last overwrote records that we had not read.
    overrun: Option<Instant>,
}

struct Open {
    reader: BufReader<File>,
    offset: u64,
    /// The start of a line whose end has not been written yet.
    line: Vec<u8>,
    parser: Parser,
    /// The sequence number of the last record.
    last: Option<u64>,
    has_caught_up: bool,
}

impl Follower {
    pub(crate) fn new(path: PathBuf, xid_policy: XidPolicy) -> Self {
        Self { path, xid_policy, open: None, first_start: None, overrun: None }
    }

    /// For the first agent of a boot, which starts at this `uptime`.
    pub(crate) fn first_of_boot(self, uptime: Option<Duration>) -> Self {
        Self { first_start: uptime, ..self }
    }

    pub(crate) fn has_lost_records(&self) -> bool {
        self.overrun.is_some_and(|at| at.elapsed() < OVERRUN_SHOWN)
    }

    /// Records what has been logged since the last call. Returns whether any of it is news.
    pub(crate) fn catch_up(&mut self, fault_log: &mut FaultLog) -> Result<bool, LogError> {
        self.read(fault_log).map_err(|error| match error.kind() {
            ErrorKind::TimedOut => LogError::Behind,
            ErrorKind::NotFound => LogError::Absent(self.path.clone()),
            _ => LogError::Unreadable(format!("cannot read {}: {error}", self.path.display())),
        })
    }

    fn read(&mut self, fault_log: &mut FaultLog) -> io::Result<bool> {
        let now = self.path.metadata()?;
        let is_current = |open: &Open| {
            let same_file =
                open.reader.get_ref().metadata().is_ok_and(|then| then.ino() == now.ino());
            same_file && (!now.is_file() || now.len() >= open.offset)
        };
        let (mut open, mut settled) = match self.open.take().filter(is_current) {
            Some(open) => {
                let settled = open.offset == now.len();
                (open, settled)
            }
            None => (Open::new(&self.path)?, true),
        };
        let (started, mut news) = (Instant::now(), false);
        let ending = loop {
            let room = RECORD_BYTES.saturating_sub(open.line.len()).max(1) as u64;
            match open.reader.by_ref().take(room).read_until(b'\n', &mut open.line) {
                // A last line with no newline counts once the file has stopped growing.
                Ok(0) if settled && !open.line.is_empty() => settled = false,
                Ok(0) => break Ok(()),
                Ok(length) => {
                    open.offset += length as u64;
                    if !open.line.ends_with(b"\n") && open.line.len() < RECORD_BYTES {
                        continue;
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break Ok(()),
                // The kernel overwrote records that we had not read. The next one shows the gap.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
                Err(error) => return Err(error),
            }
            news |= self.take_line(&mut open, fault_log);
            if started.elapsed() > READ_LIMIT {
                break Err(ErrorKind::TimedOut.into());
            }
        };
        if ending.is_ok() {
            open.has_caught_up = true;
            self.first_start = None;
        }
        self.open = Some(open);
        ending.map(|()| news)
    }

    fn take_line(&mut self, open: &mut Open, fault_log: &mut FaultLog) -> bool {
        let bytes = std::mem::take(&mut open.line);
        let text = String::from_utf8_lossy(&bytes);
        let Some(Record { sequence, time, from_kernel, text }) = Record::parse(text.trim_end())
        else {
            return false;
        };
        let follows_a_gap =
            open.last.replace(sequence).is_some_and(|last| sequence.saturating_sub(last) > 1);
        if follows_a_gap && open.has_caught_up {
            self.overrun = Some(Instant::now());
        }
        let least_age = if time.as_secs() == 0 { OLD_WITH_NO_TIME } else { OLD };
        let is_old = self.first_start.is_some_and(|uptime| uptime.saturating_sub(time) > least_age);
        let line = from_kernel.then(|| open.parser.parse(text)).flatten();
        line.is_some_and(|line| {
            fault_log.record(Stamp { sequence, time, is_old }, line, &self.xid_policy)
        })
    }
}

impl Open {
    fn new(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
        let reader = BufReader::with_capacity(RECORD_BYTES, file);
        Ok(Self {
            reader,
            offset: 0,
            line: Vec::new(),
            parser: Parser::default(),
            last: None,
            has_caught_up: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write};

    use super::*;

    #[test]
    fn follows_a_file_through_half_lines_and_truncation() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kmsg");
        let (mut follower, mut fault_log) =
            (Follower::new(path.clone(), XidPolicy::default()), FaultLog::default());
        assert_eq!(follower.catch_up(&mut fault_log), Err(LogError::Absent(path.clone())));
        let mut file = File::create(&path).unwrap();
        let mut after = |text: &str| {
            file.write_all(text.as_bytes()).unwrap();
            follower.catch_up(&mut fault_log).unwrap()
        };
        assert!(!after("6,1,1,-;hello\n SUBSYSTEM=pci\n"));
        assert!(!after("4,2,2,-;NVRM: Xid (PCI:0000:18:00): 10"));
        assert!(after("9, timeout\n"));
        fs::write(&path, "4,3,3,-;NVRM: Xid (PCI:0000:18:00): 79, lost").unwrap();
        assert_eq!(follower.catch_up(&mut fault_log), Ok(true));
        assert_eq!(
            fault_log.faults.iter().map(|fault| fault.error.code).collect::<Vec<_>>(),
            [109, 79]
        );
    }
}
