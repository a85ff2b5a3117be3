//! Where the sites' configurations are found: in files, in a flake, or on the running gateways.

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::{collections::BTreeMap, fs, net::IpAddr, path::Path};
use vpnguard_gateway::{PART, options::sets::Gateway, status::Request};
use vpnguard_options::{File, Name, Text};
use vpnguard_service::{socket, tool};

/// Each gateway's options and package, by its site's name.
const OF_FLAKE: &str = "hosts: builtins.listToAttrs (builtins.concatMap (name: \
    let own = hosts.${name}.config.services.vpnguard or null; in \
    if own == null || !own.gateway.enable then [ ] else [ { \
      name = if own.network.site == null then name else own.network.site; \
      value = { options = own.json; package = own.package.outPath; }; } ]) (builtins.attrNames hosts))";
const RUNNING: &str = "readlink -f \"$(command -v vpnguard)\" && cat /etc/vpnguard/config.json";

pub struct Setup {
    pub gateway: Gateway,
    /// The program's folder, if that is known.
    pub package: Option<String>,
}

/// `None` for a machine that is no gateway.
fn setup(file: &File, package: Option<String>) -> Result<Option<Setup>> {
    Ok(file.part::<Gateway>()?.map(|checked| Setup { gateway: checked.options, package }))
}

fn parse(text: &str, package: String) -> Result<Option<Setup>> {
    setup(&File::parse(text.as_bytes()).map_err(|why| anyhow!(why))?, Some(package))
}

fn of_flake(flake: &str) -> Result<Vec<(String, Option<Setup>)>> {
    #[derive(Deserialize)]
    struct Host {
        options: Value,
        package: String,
    }
    let hosts = format!("{flake}#nixosConfigurations");
    let words = [
        "--extra-experimental-features",
        "nix-command flakes",
        "eval",
        "--json",
        "--apply",
        OF_FLAKE,
        "--",
        &hosts,
    ];
    let hosts: BTreeMap<String, Host> = serde_json::from_str(&tool::run("nix", &words, "")?)?;
    let each = |(name, host): (String, Host)| {
        Ok((name.clone(), parse(&host.options.to_string(), host.package).context(name)?))
    };
    hosts.into_iter().map(each).collect()
}

/// From a file, a folder with a file for each site, or else a flake.
pub fn read(source: &str) -> Result<BTreeMap<String, Setup>> {
    let path = Path::new(source);
    let of_file = |file: &Path| {
        let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        anyhow::Ok((name, setup(&File::read(file)?, None).with_context(|| file.display().to_string())?))
    };
    let all = if path.is_dir() && !path.join("flake.nix").exists() {
        let files = fs::read_dir(path)?.flatten().map(|entry| entry.path());
        let files = files.filter(|file| file.extension().is_some_and(|end| end.eq_ignore_ascii_case("json")));
        files.map(|file| of_file(&file)).collect::<Result<_>>()?
    } else if path.is_dir() || source.contains(':') && !path.exists() {
        // Nix would look a bare name up in its registry.
        of_flake(&path.canonicalize().map_or(source.into(), |whole| whole.display().to_string()))?
    } else {
        ensure!(
            path.exists(),
            "there is no {source}; name a flake, a JSON file, or a folder with one for each site"
        );
        vec![of_file(path)?]
    };
    let gateways = BTreeMap::from_iter(all.into_iter().filter_map(|(name, setup)| Some((name, setup?))));
    ensure!(
        !gateways.is_empty(),
        "{source} has no gateway; name a flake, a JSON file, or a folder with one for each site"
    );
    Ok(gateways)
}

/// What this machine's gateway runs, which its file may no longer say.
pub fn local(runtime: &Path) -> Result<Option<Setup>> {
    let text: String = socket::ask(runtime, PART, &Request::Config)?;
    setup(&File::parse(text.as_bytes()).map_err(|why| anyhow!(why))?, None)
}

/// Where administrators reach a site, by its own options.
pub fn address(name: &str, setup: &Setup) -> Option<IpAddr> {
    Some(setup.gateway.management.sites.get(&Name::parse(name)?)?.0)
}

pub fn running(address: IpAddr) -> Result<Option<Setup>> {
    let words = ["-o", "BatchMode=yes", "-o", "ConnectTimeout=15", &format!("root@{address}"), RUNNING];
    let answer = tool::run("ssh", &words, "")
        .map_err(|error| anyhow!("{}", error.to_string().rsplit("failed: ").next().unwrap_or_default()))?;
    let (program, text) = answer.split_once('\n').context("it gave no configuration")?;
    parse(text, program.trim_end_matches("/bin/vpnguard").into())
}
