//! Rules as they are published: a file, a folder of files, or an archive.

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use std::{fs, fs::File, io::Read, path::Path};
use vpnguard_options::read;

/// Ten times the largest public sets.
pub const MAX_BYTES: u64 = 512 << 20;

pub struct Rule {
    pub file: String,
    pub line: usize,
    /// On one line. It keeps any space before it.
    pub text: String,
}

impl Rule {
    pub fn place(&self) -> String {
        format!("{} line {}", self.file, self.line)
    }
}

pub fn parse(file: &str, bytes: &[u8]) -> Vec<Rule> {
    let (mut rules, mut goes_on) = (Vec::<Rule>::new(), false);
    for (line, text) in
        (1..).zip(read::text(bytes).replace("\r\n", "\n").split(['\n', '\r']).map(str::trim_end))
    {
        let piece = text.strip_suffix('\\').unwrap_or(text);
        match rules.last_mut() {
            Some(rule) if goes_on => rule.text += piece,
            _ if text.is_empty() || text.trim_start().starts_with('#') => continue,
            _ => rules.push(Rule { file: file.into(), line, text: piece.into() }),
        }
        goes_on = text.ends_with('\\');
    }
    rules
}

/// Publishers keep their retired rules in a file of this name.
fn is_wanted(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.ends_with(".rules") && !name.ends_with("deleted.rules") && !name.starts_with('.')
}

fn read_all(reader: impl Read, left: &mut u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = reader.take(*left + 1).read_to_end(&mut bytes)? as u64;
    *left = left
        .checked_sub(length)
        .with_context(|| format!("it is over {} MiB; is it the right one?", MAX_BYTES >> 20))?;
    Ok(bytes)
}

fn gather(path: &Path, left: &mut u64) -> Result<Vec<Rule>> {
    let (name, mut rules) = (path.display().to_string(), Vec::new());
    if path.is_dir() {
        let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        files.sort();
        for file in files.iter().filter(|file| is_wanted(file) && file.is_file()) {
            rules.extend(gather(file, left)?);
        }
    } else if [".tar.gz", ".tgz"].iter().any(|end| name.to_lowercase().ends_with(end)) {
        let whole = read_all(MultiGzDecoder::new(File::open(path)?), left)
            .context("it is no whole .tar.gz; download it again")?;
        for entry in tar::Archive::new(&whole[..]).entries()? {
            let entry = entry?;
            let name = entry.path()?.into_owned();
            if is_wanted(&name) {
                rules.extend(parse(&name.display().to_string(), &read_all(entry, &mut { MAX_BYTES })?));
            }
        }
    } else {
        let bytes = read_all(File::open(path)?, left)?;
        ensure!(!read::text(&bytes).contains('\0'), "it is not text; unpack it, or give a .tar.gz");
        rules = parse(&name, &bytes);
    }
    Ok(rules)
}

pub fn read(paths: &[impl AsRef<Path>]) -> Result<Vec<Rule>> {
    let (mut left, mut rules) = (MAX_BYTES, Vec::new());
    for path in paths.iter().map(AsRef::as_ref) {
        let some = gather(path, &mut left).with_context(|| path.display().to_string())?;
        ensure!(
            !some.is_empty(),
            "{} holds no rule; name a rule file, or a folder or .tar.gz with *.rules in it",
            path.display()
        );
        rules.extend(some);
    }
    Ok(rules)
}
