//! Keys and certificates, as people save them. No error shows a file's content.

use crate::{names::FilePath, read};
use serde::{Deserialize, Serialize};
use std::path::Path;
use zeroize::Zeroizing;

pub type Secret = Zeroizing<Vec<u8>>;

/// Fits one vici value.
pub const MAX_FILE: usize = 60 << 10;

/// Trimming the ends of a binary key would change it in silence, so such a file is refused.
pub fn text(bytes: &[u8]) -> Result<Zeroizing<String>, String> {
    let text = Zeroizing::new(read::text(bytes).into_owned());
    match text.contains(|c: char| c == char::REPLACEMENT_CHARACTER || c.is_control() && !c.is_whitespace()) {
        true => Err("the file is not text; encode the key in base64".into()),
        false => Ok(text),
    }
}

/// Reads and parses a key file, or gives the remedy.
pub fn read<T>(path: &Path, limit: usize, parse: impl Fn(&[u8]) -> Result<T, String>) -> Result<T, String> {
    match read::regular_file(path, limit) {
        Err(error) => Err(format!("cannot read it ({error}); put the file there, readable by the daemon")),
        Ok(bytes) if bytes.len() > limit => {
            Err(format!("the file is over {} KiB; is it the right one?", limit >> 10))
        }
        Ok(bytes) => parse(&bytes),
    }
}

/// With `copies`, it reads the file there that is named after the option.
pub fn read_option<T>(
    (option, file): (&str, &FilePath),
    copies: Option<&Path>,
    limit: usize,
    parse: impl Fn(&[u8]) -> Result<T, String>,
) -> Result<T, String> {
    match copies.map(|folder| folder.join(option)) {
        Some(copy) if !copy.exists() => Err("the file is missing or empty; put the key there".into()),
        copy => read(&copy.unwrap_or(file.as_str().into()), limit, parse),
    }
}

/// Each PEM block with its label, and with plain line ends.
pub fn armoured(bytes: &[u8]) -> Result<Vec<(String, Secret)>, String> {
    let text = Zeroizing::new(read::text(bytes).into_owned());
    let (mut blocks, mut pieces) = (Vec::new(), text.split("-----BEGIN "));
    pieces.next();
    for piece in pieces {
        let whole = || {
            let (label, rest) = piece.split_once("-----")?;
            Some((label, rest.split_once(&format!("-----END {label}-----"))?.0))
        };
        let (label, body) = whole().ok_or("a block in the file is cut short; copy the whole file again")?;
        // Full size at once, so that growing leaves no copy behind.
        let mut block = Zeroizing::new(Vec::with_capacity(2 * piece.len() + 16));
        block.extend(format!("-----BEGIN {label}-----\n").bytes());
        // Only a header has a space in it. Any other is a line end that was lost in copying.
        let has_headers = body.contains(':');
        let is_end = |letter: char| letter == '\n' || letter == '\r' || letter == ' ' && !has_headers;
        for line in body.split(is_end).map(str::trim).filter(|line| !line.is_empty()) {
            // A blank line must follow this header, and is refused anywhere else.
            block.extend(line.bytes().chain(*b"\n").chain(line.starts_with("DEK-Info:").then_some(b'\n')));
        }
        block.extend(format!("-----END {label}-----\n").bytes());
        blocks.push((label.into(), block));
    }
    Ok(blocks)
}

/// Each PEM block whose label ends in `label`.
pub fn pem_blocks(bytes: &[u8], label: &str) -> Result<Vec<Secret>, String> {
    let blocks = Vec::from_iter(
        armoured(bytes)?.into_iter().filter(|(found, _)| found.ends_with(label)).map(|(_, block)| block),
    );
    if blocks.iter().any(|block| block.windows(9).any(|word| word == b"ENCRYPTED")) {
        return Err("the key has a passphrase; store it without one".into());
    }
    if blocks.is_empty() {
        Err(format!("the file holds no {label} block; save it as PEM"))
    } else {
        Ok(blocks)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Certificate {
    pub cert_file: FilePath,
    pub key_file: FilePath,
    pub ca_file: FilePath,
}
