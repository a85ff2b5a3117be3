//! Reads charon's list of one peer's IKE SAs: whether to call, and which SAs to end.

use crate::status::Ike;
use serde_json::Value;

/// Seconds without a cell after which an SA counts as unused.
const IDLE: u64 = 3;

#[derive(Default)]
pub struct Survey {
    /// A tunnel stands, or we are already calling.
    pub busy: bool,
    /// The ids of IKE SAs that carry nothing.
    pub useless: Vec<String>,
    pub agreed: Option<Ike>,
}

fn seconds(value: &Value) -> Option<u64> {
    value.as_str()?.parse().ok()
}

pub fn id(sa: &Value) -> Option<String> {
    sa["uniqueid"].as_str().map(String::from)
}

/// Seconds since it was established.
pub fn age(sa: &Value) -> u64 {
    seconds(&sa["established"]).unwrap_or(0)
}

fn children(sa: &Value) -> impl Iterator<Item = &Value> {
    sa["child-sas"].as_object().into_iter().flat_map(|children| children.values())
}

fn in_use(sa: &Value, direction: &str) -> bool {
    children(sa).any(|child| seconds(&child[direction]).is_some_and(|idle| idle < IDLE))
}

fn agreed(sa: &Value) -> Option<Ike> {
    let child = children(sa).last()?;
    let words = |parts: &[&Value], between| {
        parts.iter().filter_map(|part| part.as_str()).collect::<Vec<_>>().join(between)
    };
    let esn = if child["esn"] == "1" { " with ESN" } else { "" };
    Some(Ike {
        key_exchange: words(&[&sa["dh-group"], &sa["ake1"]], " + "),
        cipher: words(&[&child["encr-alg"], &child["encr-keysize"]], "-") + esn,
        remote_id: sa["remote-id"].as_str()?.into(),
    })
}

pub fn survey<'a>(sas: impl Iterator<Item = &'a Value> + Clone) -> Survey {
    let mut found = Survey::default();
    let one_is_heard = sas.clone().any(|sa| in_use(sa, "use-in"));
    for sa in sas {
        match sa["state"].as_str() {
            // Anyone can open a half-finished SA towards us, so only our own attempt counts.
            Some("CREATED" | "CONNECTING") => found.busy |= sa["initiator"] == "yes",
            Some("REKEYING" | "REKEYED") => found.busy = true,
            Some("ESTABLISHED") => {
                let age = age(sa);
                let childless = children(sa).next().is_none() && age >= 1;
                // Left over from a restart, or from both ends calling at once.
                let duplicate = one_is_heard && age > IDLE && !in_use(sa, "use-in") && !in_use(sa, "use-out");
                if childless || duplicate {
                    found.useless.extend(id(sa));
                } else {
                    found.busy = true;
                    found.agreed = agreed(sa).or(found.agreed);
                }
            }
            _ => {}
        }
    }
    found
}
