//! The machine's interfaces, as `ip` lists them.

use crate::tool;
use anyhow::Result;
use serde_json::Value;

pub fn query(arguments: &[&str]) -> Result<Vec<Value>> {
    let output = tool::run("ip", &[&["-json"], arguments].concat(), "")?;
    Ok(if output.trim().is_empty() { Vec::new() } else { serde_json::from_str(&output)? })
}

pub fn all() -> Result<Vec<Value>> {
    query(&["address", "show"])
}

/// `Null` if there is none of that name.
pub fn named<'a>(links: &'a [Value], name: &str) -> &'a Value {
    links.iter().find(|link| link["ifname"] == name).unwrap_or(&Value::Null)
}
