//! `vpnguard monitor rules`: one set of rules that is installed by hand, and the set before it.

use super::set::{self, Rule};
use crate::suricata::{CommandSocket, Suricata};
use anyhow::{Context, Result, bail, ensure};
use std::{collections::BTreeMap, collections::BTreeSet, fs, fs::File, io::Write, path::Path, path::PathBuf};
use std::{os::unix::fs::MetadataExt, os::unix::fs::PermissionsExt, process};
use vpnguard_service::{log, text::printable};

const INSTALLED: &str = "installed.rules";
const PREVIOUS: &str = "previous.rules";
const DRAFT: &str = "draft.rules";
const SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// Without one, it says what is installed
    #[command(subcommand)]
    command: Option<Command>,
    /// Where the sets are kept
    #[arg(long, value_name = "DIR", env = "VPNGUARD_RULES_DIR", default_value = "/var/lib/vpnguard-rules")]
    rules_dir: PathBuf,
    /// A program that runs Suricata with its configuration
    #[arg(long, value_name = "FILE", env = "VPNGUARD_SURICATA", default_value = "/etc/vpnguard/suricata")]
    suricata: PathBuf,
    #[command(flatten)]
    socket: CommandSocket,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check these rules, and put them in force in place of the installed set
    Install {
        /// Rule files, or folders or .tar.gz archives that hold *.rules
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Swap the installed set with the one before it
    Rollback,
    /// Install an empty set
    Remove,
}

type Settings = BTreeMap<String, String>;

fn write(path: &Path, title: &str, rules: &[Rule]) -> Result<()> {
    let text = String::from_iter(rules.iter().flat_map(|rule| [rule.text.trim_start(), "\n"]));
    let write = || {
        let mut file = File::create(path)?;
        file.set_permissions(fs::Permissions::from_mode(0o644))?;
        file.write_all(format!("# {title}\n{text}").as_bytes())?;
        file.sync_all()
    };
    write().with_context(|| format!("cannot write {}; use sudo", path.display()))
}

impl Arguments {
    fn suricata(&self, arguments: &[&str]) -> Result<(bool, String)> {
        let output = process::Command::new(&self.suricata).args(arguments).output();
        let output = output
            .with_context(|| format!("cannot run {}; run this on the monitor", self.suricata.display()))?;
        Ok((
            output.status.success(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
        ))
    }

    fn settings(&self) -> Result<Settings> {
        let (_, text) = self.suricata(&["--dump-config"])?;
        Ok(text
            .lines()
            .filter_map(|line| line.split_once(" = "))
            .map(|(name, value)| (name.into(), value.into()))
            .collect())
    }

    /// Has Suricata load the draft beside its other files. Returns the indexes of the rules that it would skip.
    fn check(&self, settings: &Settings, rules: &[Rule]) -> Result<BTreeSet<usize>> {
        let [installed, draft] =
            [INSTALLED, DRAFT].map(|name| self.rules_dir.join(name).display().to_string());
        let entry =
            settings.iter().find(|(name, file)| name.starts_with("rule-files.") && **file == installed);
        let (entry, _) =
            entry.with_context(|| format!("Suricata does not read {installed}; add it to its rule-files"))?;
        // Suricata gives up root before it reads a rule, and must not touch the running one's logs.
        let (logs, owner) = (
            tempfile::tempdir()?,
            settings.get("default-log-dir").and_then(|folder| fs::metadata(folder).ok()),
        );
        std::os::unix::fs::chown(logs.path(), owner.map(|owner| owner.uid()), None)?;
        let (folder, marker) = (logs.path().to_string_lossy(), format!(" from file {draft} at line "));
        let test = |flag, value: &str| self.suricata(&["-T", "-v", "-l", &folder, flag, value]);
        let (mut is_sound, mut said) = test("--set", &format!("{entry}={draft}"))?;
        // A fault in another file must not keep this set from changing.
        if !is_sound
            && !said.lines().any(|line| line.contains(&marker) && !line.contains("Skipping signature"))
        {
            (is_sound, said) = test("-S", &draft)?;
        }
        // The title is on the first line.
        let index = |line: &str| line.rsplit_once(&marker)?.1.trim().parse::<usize>().ok()?.checked_sub(2);
        if is_sound {
            return Ok(said
                .lines()
                .filter(|line| line.contains("Skipping signature"))
                .filter_map(index)
                .collect());
        }
        let errors = said.lines().filter(|line| line.starts_with("Error: ") || line.starts_with("E: "));
        let explain = |line: &str| match index(line).and_then(|index| rules.get(index)) {
            Some(rule) => format!("that is the rule in {}", rule.place()),
            None => line.split_once(": ").map_or(line, |(_, rest)| rest).chars().take(300).collect(),
        };
        let lines = String::from_iter(errors.take(2 * SHOWN).map(|line| printable(&explain(line)) + "\n"));
        bail!(
            "{lines}Suricata refuses these rules, so nothing was changed; mend or remove those that it names"
        )
    }

    fn swap(&self, one: &str, other: &str) -> Result<()> {
        let (at, flags) = (File::open(&self.rules_dir)?, rustix::fs::RenameFlags::EXCHANGE);
        rustix::fs::renameat_with(&at, one, &at, other, flags)?;
        Ok(at.sync_all()?)
    }

    /// Puts the draft in force, or leaves all as it was.
    fn commit(&self) -> Result<&'static str> {
        for name in [INSTALLED, PREVIOUS] {
            File::options().append(true).create(true).open(self.rules_dir.join(name))?;
        }
        // Both before the reload, which is long and may be interrupted.
        self.swap(DRAFT, INSTALLED).and_then(|()| self.swap(DRAFT, PREVIOUS))?;
        let reload = || {
            Suricata::connect(&self.socket.path)
                .ok()
                .map(|mut suricata| suricata.reload_rules(INSTALLED))
                .transpose()
        };
        match reload() {
            Err(error) => {
                self.swap(DRAFT, PREVIOUS).and_then(|()| self.swap(DRAFT, INSTALLED))?;
                let _ = reload();
                Err(error.context(
                    "the running Suricata did not take the rules, so the old ones are back; see its log",
                ))
            }
            Ok(reloaded) => {
                fs::remove_file(self.rules_dir.join(DRAFT))?;
                Ok(reloaded.map_or("Suricata does not answer, and will read them when it starts\n", |()| ""))
            }
        }
    }

    fn install(&self, mut rules: Vec<Rule>, origin: &str) -> Result<String> {
        let (settings, draft) = (self.settings()?, self.rules_dir.join(DRAFT));
        let is_off = |rule: &mut Rule| {
            let protocol = rule.text.split_whitespace().nth(1).unwrap_or_default();
            let is_off = |name: &str| {
                settings.get(&format!("app-layer.protocols.{name}.enabled")).is_some_and(|on| on == "no")
            };
            // Some rules name the protocol only in a keyword.
            is_off(protocol)
                || ["modbus", "dnp3", "enip"].iter().any(|name| {
                    is_off(name)
                        && [format!("; {name}"), format!(":{name}.")]
                            .iter()
                            .any(|word| rule.text.contains(word))
                })
        };
        let unused = rules.extract_if(.., is_off).count();
        write(&draft, origin, &rules)?;
        let skipped = self.check(&settings, &rules).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        if unused > 0 {
            log!("warning: {unused} rule(s) are left out, since Suricata has their protocol switched off");
        }
        if !skipped.is_empty() {
            let places = Vec::from_iter(
                skipped.iter().take(SHOWN).filter_map(|&index| rules.get(index)).map(Rule::place),
            );
            log!(
                "warning: {} rule(s) are left out, since this Suricata lacks what they require: {}",
                skipped.len(),
                printable(&places.join(", "))
            );
            rules = rules
                .into_iter()
                .enumerate()
                .filter(|(index, _)| !skipped.contains(index))
                .map(|(_, rule)| rule)
                .collect();
            write(&draft, origin, &rules)?;
        }
        Ok(self.commit()?.to_owned() + &self.describe()?)
    }

    /// A set's rules, and its first line, which says where it came from.
    fn stored(&self, name: &str) -> Result<Option<(Vec<Rule>, String)>> {
        let path = self.rules_dir.join(name);
        let Some(text) = path.exists().then(|| fs::read_to_string(&path)).transpose()? else {
            return Ok(None);
        };
        let title = text.lines().next().and_then(|line| line.strip_prefix("# ")).unwrap_or("as at the start");
        Ok(Some((set::parse(&path.display().to_string(), text.as_bytes()), title.into())))
    }

    fn describe(&self) -> Result<String> {
        let line = |name| {
            Ok::<_, anyhow::Error>(self.stored(name)?.map_or("none".into(), |(rules, title)| {
                format!("{} rules, {}", rules.len(), printable(&title))
            }))
        };
        Ok(format!("installed  {}\nprevious   {}\n", line(INSTALLED)?, line(PREVIOUS)?))
    }
}

/// Returns what to print.
pub fn run(arguments: Arguments) -> Result<String> {
    let folder = File::open(&arguments.rules_dir)
        .with_context(|| format!("cannot open {}; run this on the monitor", arguments.rules_dir.display()))?;
    let Some(command) = &arguments.command else { return arguments.describe() };
    ensure!(folder.try_lock().is_ok(), "another command is changing the rules; wait for it");
    let today = jiff::ZonedDateTime::now().strftime("%F %T").to_string();
    let (rules, origin) = match command {
        Command::Install { files } => {
            let names = Vec::from_iter(files.iter().take(SHOWN).map(|file| file.display().to_string()));
            (set::read(files)?, printable(&format!("installed on {today} from {}", names.join(", "))))
        }
        Command::Rollback => arguments.stored(PREVIOUS)?.context("there is no earlier set; install one")?,
        Command::Remove => (Vec::new(), format!("emptied on {today}")),
    };
    arguments.install(rules, &origin)
}
