//! Whether every rule in Suricata's files is in force. Suricata itself says nothing of a file that is missing.

use super::set::{self, Rule};
use crate::{status::Sensor, suricata::Suricata};
use anyhow::Result;
use std::{collections::BTreeMap, io, path::Path, path::PathBuf, time::SystemTime};
use vpnguard_options::read;
use vpnguard_service::text::printable;

const NAMED: usize = 5;

#[derive(Clone)]
struct Survey {
    version: (SystemTime, u64),
    rules: u64,
    /// The places of some that Suricata takes for comments, and of some that it may skip.
    indented: Vec<String>,
    demanding: Vec<String>,
}

#[derive(Default)]
pub struct Health(BTreeMap<PathBuf, Survey>);

fn survey(path: &Path, old: Option<Survey>) -> io::Result<Survey> {
    let about = path.metadata()?;
    let version = (about.modified()?, about.len());
    if let Some(old) = old.filter(|old| old.version == version) {
        return Ok(old);
    }
    let rules = set::parse(&path.display().to_string(), &read::regular_file(path, set::MAX_BYTES as usize)?);
    let places = |is_one: fn(&str) -> bool| {
        Vec::from_iter(rules.iter().filter(|rule| is_one(&rule.text)).take(NAMED).map(Rule::place))
    };
    let (indented, demanding) =
        (places(|text| text.starts_with([' ', '\t'])), places(|text| text.contains("requires:")));
    Ok(Survey { version, rules: rules.len() as u64, indented, demanding })
}

impl Health {
    pub fn problems(&mut self, suricata: &mut Suricata, sensor: &Sensor) -> Result<Vec<String>> {
        let (mut old, mut problems) = (std::mem::take(&mut self.0), Vec::new());
        // A pattern may stand for no file.
        for path in suricata
            .rule_files()?
            .into_iter()
            .filter(|path| !path.to_string_lossy().contains(['*', '?', '[']))
        {
            match survey(&path, old.remove(&path)) {
                Ok(survey) => drop(self.0.insert(path, survey)),
                Err(error) => problems.push(format!(
                    "the rule file {} cannot be read ({error}); put it there, readable by Suricata's group, and reload suricata.service",
                    path.display()
                )),
            }
        }
        let some = |places: fn(&Survey) -> &Vec<String>| {
            Vec::from_iter(self.0.values().flat_map(places).take(NAMED).cloned()).join(", ")
        };
        let (indented, written) =
            (some(|survey| &survey.indented), self.0.values().map(|survey| survey.rules).sum::<u64>());
        let known = sensor.rules + sensor.rules_failed + sensor.rules_skipped;
        if sensor.rules_failed > 0 {
            let places = Vec::from_iter(suricata.failed_rules()?.into_iter().take(NAMED)).join(", ");
            problems.push(format!(
                "{} rule(s) did not load, such as {places}; Suricata's log says why",
                sensor.rules_failed
            ));
        }
        if sensor.rules_skipped > 0 {
            problems.push(format!(
                "{} rule(s) were skipped, since this Suricata lacks what they require; look at {}",
                sensor.rules_skipped,
                some(|survey| &survey.demanding)
            ));
        }
        if !indented.is_empty() {
            problems.push(format!("Suricata ignores a rule with space before it; remove that at {indented}"));
        } else if known < written {
            let newest = self
                .0
                .iter()
                .max_by_key(|(_, survey)| survey.version)
                .map(|(path, _)| path.display().to_string());
            problems.push(format!(
                "Suricata has read {known} of the {written} rules in its files, of which {} changed last; reload suricata.service",
                newest.unwrap_or_default()
            ));
        } else if sensor.rules == 0 {
            problems.push("Suricata has no rule; add monitor.ruleFiles".into());
        }
        Ok(problems.iter().map(|problem| printable(problem)).collect())
    }
}
