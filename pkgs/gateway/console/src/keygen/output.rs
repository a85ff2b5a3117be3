//! New files, written all or not at all.

use anyhow::{Context, Result, ensure};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::{fs, io::Write, path::Path, path::PathBuf};
use vpnguard_service::tool;
use zeroize::Zeroizing;

const PRIVATE: u32 = 0o600;
const PUBLIC: u32 = 0o644;

#[derive(Default)]
pub struct Output {
    new: Vec<(PathBuf, Zeroizing<String>, u32)>,
    /// For the authority's own use, and so not listed.
    records: Vec<PathBuf>,
    /// One of the new files, and the file that it replaces once all are written.
    replacement: Option<(PathBuf, PathBuf)>,
}

impl Output {
    pub fn public(&mut self, path: PathBuf, text: String) {
        self.new.push((path, text.into(), PUBLIC));
    }

    pub fn record(&mut self, path: PathBuf, text: String) {
        self.records.push(path.clone());
        self.public(path, text);
    }

    pub fn replace(&mut self, path: PathBuf, text: String) {
        let draft = path.with_added_extension(format!("{}.new", std::process::id()));
        self.record(draft.clone(), text);
        self.replacement = Some((draft, path));
    }

    /// With recipients, the key reaches the disk only encrypted.
    pub fn secret(&mut self, mut path: PathBuf, key: Zeroizing<String>, recipients: &[String]) -> Result<()> {
        if recipients.is_empty() {
            self.new.push((path, key, PRIVATE));
            return Ok(());
        }
        ensure!(
            !recipients.iter().any(|text| text.contains("AGE-SECRET-KEY")),
            "a recipient is a private key; give the public one, age1..."
        );
        let arguments = Vec::from_iter(
            recipients.iter().flat_map(|recipient| ["--recipient", recipient.trim()]).chain(["--armor"]),
        );
        if path.extension().is_none_or(|extension| extension != "age") {
            path.as_mut_os_string().push(".age");
        }
        self.public(path, tool::run("age", &arguments, &key)?);
        Ok(())
    }

    /// Returns the list of what was written.
    pub fn write(self) -> Result<String> {
        let mut made = Vec::new();
        let written = self.new.iter().try_for_each(|(path, text, mode)| {
            let mut write = || {
                fs::DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(path.parent().unwrap_or(Path::new(".")))?;
                let mut file = fs::OpenOptions::new().write(true).create_new(true).mode(*mode).open(path)?;
                made.push(path);
                file.write_all(text.as_bytes())?;
                file.sync_all()
            };
            write().with_context(|| {
                format!(
                    "nothing was written: cannot create {}; move the old file away, or choose a new path",
                    path.display()
                )
            })
        });
        let replace = |(draft, path): &(PathBuf, PathBuf)| {
            fs::rename(draft, path)
                .with_context(|| format!("nothing was written: cannot replace {}", path.display()))
        };
        written
            .and_then(|()| self.replacement.iter().try_for_each(replace))
            .inspect_err(|_| made.iter().for_each(|path| drop(fs::remove_file(path))))?;
        made.retain(|path| !self.records.contains(path));
        made.extend(self.replacement.iter().map(|(_, path)| path));
        Ok(made.iter().map(|path| format!("{}\n", path.display())).collect())
    }
}
