//! The configuration file. Each section is read on its own, so that a fault in one stops no other.

use crate::{problem::Findings, problem::Problem, problem::refusal, read, tree::Tree};
use anyhow::{Context, Result, anyhow};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use serde_path_to_error::Segment;
use std::path::Path;

pub const MAX_CONFIG: usize = 4 << 20;
const SECTIONS: [&str; 7] = ["gateway", "filter", "tap", "monitor", "containers", "management", "metrics"];

/// The options of a part.
pub trait Section: DeserializeOwned + Serialize {
    const NAME: &'static str;
    /// Fills in what follows from other sections, and applies the rules that span several options.
    fn check(&mut self, file: &File, found: &mut Findings);
}

/// A part's options, known to be valid.
#[derive(Clone, Debug, Default)]
pub struct Checked<T> {
    pub options: T,
    pub warnings: Vec<Problem>,
}

impl<T: Section> Checked<T> {
    /// For a daemon, whose part must be enabled.
    pub fn read(path: &Path) -> Result<Self> {
        Self::of(&File::read(path)?)
    }

    pub fn of(file: &File) -> Result<Self> {
        let off = || Problem::new(&format!("{}.enable", T::NAME), &false, "set it to true to run this part");
        let mut checked = file.part::<T>()?.ok_or_else(off)?;
        checked.warnings.extend(file.unknown_sections());
        Ok(checked)
    }
}

/// With the bytes that it was read from.
pub struct File(Tree, pub Vec<u8>);

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = read::read_up_to(path, MAX_CONFIG)
            .with_context(|| format!("cannot read {} (name another file with --config)", path.display()))?;
        Self::parse(&bytes).map_err(|remedy| anyhow!("{}: {remedy}", path.display()))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_CONFIG {
            return Err(format!("the file is over {} MiB; is it the right one?", MAX_CONFIG >> 20));
        }
        let text = read::text(bytes);
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err("the file is not in UTF-8; save it so".into());
        }
        if text.trim().is_empty() {
            return Err("the file is empty; write the services.vpnguard tree in it, as JSON".into());
        }
        let tree: Tree =
            serde_json::from_str(&text).map_err(|error| format!("the file is not valid JSON: {error}"))?;
        match tree.value {
            Value::Object(_) => Ok(Self(tree, bytes.into())),
            _ => Err("the file holds no set of options; write the services.vpnguard tree in it".into()),
        }
    }

    pub(crate) fn unknown(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0.value.as_object().into_iter().flatten().filter(|(name, _)| !SECTIONS.contains(&name.as_str()))
    }

    pub fn unknown_sections(&self) -> Vec<Problem> {
        let remedy = format!("there is no such option; use one of `{}`", SECTIONS.join("`, `"));
        self.unknown().map(|(name, _)| Problem::at(name, &remedy)).collect()
    }

    fn repeated(&self, name: &str) -> Option<&String> {
        self.0.repeated.iter().find(|path| path.split(['.', '[']).nth(1) == Some(name))
    }

    /// Unless it is plainly absent or switched off. Such a part need not be complete.
    pub fn is_enabled(&self, name: &str) -> bool {
        let section = &self.0.value[name];
        self.repeated(name).is_some() || !section.is_null() && section["enable"] != false
    }

    /// One value, by its JSON pointer, whatever else is wrong around it.
    pub fn peek<T: DeserializeOwned>(&self, pointer: &str) -> Option<T> {
        T::deserialize(self.0.value.pointer(pointer)?).ok()
    }

    /// A section that is absent has its defaults.
    pub fn section<T: DeserializeOwned + Serialize>(&self, name: &str) -> Result<T, Problem> {
        if let Some(path) = self.repeated(name) {
            return Err(Problem::at(&path[1..], "it is given twice; remove one"));
        }
        let empty = json!({});
        let tree = self.0.value.get(name).unwrap_or(&empty);
        let options = serde_path_to_error::deserialize(tree).map_err(|error| explain(name, tree, &error))?;
        // serde would take a list for a set of options, by position.
        match misplaced_list(tree, &json!(options)) {
            Some((path, list)) => Err(Problem::new(&format!("{name}{path}"), list, "write a set of options")),
            None => Ok(options),
        }
    }

    /// `None` if the part is not enabled.
    pub fn part<T: Section>(&self) -> Result<Option<Checked<T>>> {
        if !self.is_enabled(T::NAME) {
            return Ok(None);
        }
        let (mut options, mut found) = (self.section::<T>(T::NAME)?, Findings::of(T::NAME));
        if self.0.value[T::NAME]["enable"] != true {
            found.require("enable", "this option is required; set it");
        }
        options.check(self, &mut found);
        let warnings = found.verdict().map_err(|errors| refusal(&errors))?;
        Ok(Some(Checked { options, warnings }))
    }
}

fn misplaced_list<'a>(written: &'a Value, understood: &Value) -> Option<(String, &'a Value)> {
    let below =
        |step: String, found: Option<(String, &'a Value)>| found.map(|(path, list)| (step + &path, list));
    match written {
        Value::Array(_) if understood.is_object() => Some((String::new(), written)),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(at, item)| below(format!("[{at}]"), misplaced_list(item, &understood[at]))),
        Value::Object(map) => map
            .iter()
            .find_map(|(key, item)| below(format!(".{key}"), misplaced_list(item, &understood[key]))),
        _ => None,
    }
}

fn explain(name: &str, tree: &Value, error: &serde_path_to_error::Error<serde_json::Error>) -> Problem {
    let value = error.path().iter().fold(tree, |value, segment| match segment {
        Segment::Seq { index } => &value[index],
        Segment::Map { key } => &value[key],
        _ => value,
    });
    let path = format!("{name}.{}", error.path());
    let path = path.trim_end_matches('.');
    let message = error.inner().to_string();
    if let Some(field) = message.strip_prefix("missing field ") {
        let path = format!("{path}.{}", field.trim_matches('`'));
        return Problem::at(&path, "this option is required; set it");
    }
    let expected = message.rsplit_once(", expected ").map_or(message.as_str(), |(_, expected)| expected);
    if message.starts_with("unknown field") {
        // The value stays out of the message: it may be a key that was written inline.
        return Problem::at(path, format!("there is no such option; use {expected}"));
    }
    let expected = match expected {
        "u16" | "u32" => "a small whole number, without quotes",
        "f64" => "a number, without quotes",
        "a boolean" => "true or false, without quotes",
        "a sequence" => "a list",
        "a map" => "a set of named entries",
        other => other,
    };
    let secret = path.ends_with("File") && value.is_string();
    if secret || value.is_null() || value.is_object() {
        return Problem::at(path, format!("write {expected}"));
    }
    Problem::new(path, value, format!("write {expected}"))
}
