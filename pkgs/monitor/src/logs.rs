//! The files in the log folder. Each log has older files beside it, such as eve.json.1 and eve.json.2.

use anyhow::{Context, Result};
use std::{fs, fs::File, path::Path, path::PathBuf};

/// Each has room of its own, so that a flood of one kind pushes out no other.
pub const ALERTS: &str = "eve.json";
pub const FINDINGS: &str = "findings.json";
pub const RECORDS: &str = "records.json";
pub const PACKETS: &str = "packets.pcapng";
pub const MOST_FILES: u32 = 999;

#[derive(Clone)]
pub struct Log {
    folder: PathBuf,
    pub name: &'static str,
}

#[derive(Clone, Copy, Default)]
pub struct Room {
    pub bytes: u64,
    /// A file is set aside at this size.
    pub each: u64,
    pub files: u32,
}

impl Log {
    pub fn new(folder: &Path, name: &'static str) -> Self {
        Self { folder: folder.into(), name }
    }

    pub fn path(&self, age: u32) -> PathBuf {
        self.folder.join(if age == 0 { self.name.into() } else { format!("{}.{age}", self.name) })
    }

    fn unreadable(&self) -> String {
        format!("cannot read {}", self.folder.display())
    }

    /// Each file's age and size, newest first.
    fn list(&self) -> Result<Vec<(u32, u64)>> {
        let describe = |entry: fs::DirEntry| {
            let age = match entry.file_name().to_str()?.strip_prefix(self.name)? {
                "" => 0,
                suffix => {
                    suffix.strip_prefix('.')?.parse().ok().filter(|age| (1..=MOST_FILES).contains(age))?
                }
            };
            Some((age, entry.metadata().ok()?.len())).filter(|_| entry.path() == self.path(age))
        };
        let entries = fs::read_dir(&self.folder).with_context(|| self.unreadable())?;
        let mut files = Vec::from_iter(entries.flatten().filter_map(describe));
        files.sort_unstable();
        Ok(files)
    }

    pub fn bytes(&self) -> u64 {
        self.list().iter().flatten().map(|(_, size)| size).sum()
    }

    /// Opens the files from the newest on, up to the first that `is_last`. No rotation comes between them.
    pub fn open_until(&self, mut is_last: impl FnMut(&File) -> bool) -> Result<Vec<File>> {
        let (folder, mut files) = (File::open(&self.folder).with_context(|| self.unreadable())?, Vec::new());
        folder.lock_shared()?;
        for path in self.list()?.into_iter().map(|(age, _)| self.path(age)) {
            files.push(
                File::open(&path).with_context(|| format!("cannot read {}; use sudo", path.display()))?,
            );
            if files.last().is_some_and(&mut is_last) {
                break;
            }
        }
        Ok(files)
    }

    pub fn open(&self) -> Result<Vec<File>> {
        self.open_until(|_| false)
    }

    /// Sets the newest file aside if it is full or `is_done`, and removes the oldest that are over the limits.
    /// Returns whether it has set one aside.
    pub fn rotate(&self, room: Room, is_done: bool) -> Result<bool> {
        let folder = File::open(&self.folder).with_context(|| self.unreadable())?;
        folder.lock()?;
        let files = self.list()?;
        let is_full = files.first().is_some_and(|&(age, size)| age == 0 && (is_done || size >= room.each));
        for &(age, _) in files.iter().rev().filter(|_| is_full) {
            fs::rename(self.path(age), self.path(age + 1))
                .with_context(|| format!("cannot rotate in {}", self.folder.display()))?;
        }
        // The log itself needs room to fill.
        let mut total = room.each;
        for (age, size) in self.list()?.into_iter().filter(|(age, _)| *age > 0) {
            total += size;
            // However large a burst has made the newest, it stays until the next one takes its place.
            if age >= room.files || total > room.bytes && age > 1 {
                fs::remove_file(self.path(age))?;
            }
        }
        Ok(is_full)
    }
}

#[derive(clap::Args)]
pub struct LogDir {
    /// Where Suricata writes eve.json
    #[arg(
        long = "log-dir",
        value_name = "DIR",
        env = "VPNGUARD_LOG_DIR",
        default_value = "/var/log/suricata"
    )]
    pub logs: PathBuf,
}
