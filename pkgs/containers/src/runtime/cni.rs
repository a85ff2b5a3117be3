//! The CNI plugin. It enrols a pod's cgroup while that is still empty, and gives the pod its address.

use super::{hook, relay};
use crate::messages::{Pod, Request, Started};
use crate::{PART, kernel::cgroup, roster::Run};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::{env, path::Path, process::ExitCode, thread, time::Duration};
use vpnguard_service::socket;

const VERSION: &str = "1.0.0";
/// The first of the codes that are a plugin's own.
const FAILED: u32 = 100;
const TRIES: u32 = 30;

fn variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("{name} is not set; only a container runtime calls this"))
}

fn add(runtime: &Path, config: &Value) -> Result<Value> {
    let arguments = variable("CNI_ARGS")?;
    let argument = |name: &str| {
        let mut pairs = arguments.split(';').filter_map(|pair| pair.split_once('='));
        let found = pairs.find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        found.with_context(|| format!("CNI_ARGS has no {name}; only Kubernetes' pods can use this"))
    };
    let (namespace, name, uid) =
        (argument("K8S_POD_NAMESPACE")?, argument("K8S_POD_NAME")?, argument("K8S_POD_UID")?);
    let path = config["runtimeConfig"]["cgroupPath"].as_str();
    let path = path.context("the pod's cgroup is not known; add cgroupPath to the plugin's capabilities")?;
    // systemd's slices have underscores.
    let is_own =
        !uid.is_empty() && path.rsplit('/').next().is_some_and(|last| last.replace('_', "-").contains(&uid));
    ensure!(is_own, "the cgroup {path:?} is not the pod's own; set the kubelet's cgroupsPerQOS");
    let mut above = cgroup::lineage(path)?;
    let (id, cgroup) = (variable("CNI_CONTAINERID")?, above.pop().context("it is in the root cgroup")?);
    hook::check_id(&id)?;
    let run = Run { id, cgroup, cgroup_path: path.into(), ..Run::default() };
    let (pod, mut tries) = (Box::new(Pod { namespace, name, uid, run, above }), 0);
    // The kubelet may hear of a pod first. The waiting is done here, where it holds up no other start.
    let Started { addresses: [address, _], prefix, gateway, .. } = loop {
        match hook::ask(runtime, &Request::Pod(pod.clone(), tries == TRIES))? {
            Some(started) => break started,
            None => tries += 1,
        }
        thread::sleep(Duration::from_millis(100));
    };
    relay::start(&variable("CNI_NETNS")?, path, &pod.run.id)
        .context("cannot start the relay for port-forward")?;
    Ok(json!({
        "cniVersion": VERSION,
        "interfaces": [{ "name": variable("CNI_IFNAME")?, "sandbox": variable("CNI_NETNS")? }],
        "ips": [{ "interface": 0, "address": format!("{address}/{prefix}"), "gateway": gateway }],
    }))
}

fn answer(runtime: &Path) -> Result<Option<Value>> {
    let command = variable("CNI_COMMAND")?;
    let config = hook::read_input("the network's configuration")?;
    Ok(match &*command {
        "ADD" => Some(add(runtime, &config)?),
        "DEL" => {
            let id = variable("CNI_CONTAINERID")?;
            config["runtimeConfig"]["cgroupPath"].as_str().inspect(|path| relay::stop(path, &id));
            // An agent that is down finds out when the cgroup has gone.
            let _ = socket::ask::<()>(runtime, PART, &Request::Stop(id));
            None
        }
        "CHECK" => hook::ask::<()>(runtime, &Request::Check(variable("CNI_CONTAINERID")?)).map(|()| None)?,
        "VERSION" => Some(json!({ "cniVersion": VERSION, "supportedVersions": [VERSION] })),
        _ => bail!("CNI_COMMAND={command:?} is not one of CNI {VERSION}"),
    })
}

/// Returns what to print, which is also how an error is told.
pub fn run(runtime: &Path, status: &mut ExitCode) -> String {
    let answer = answer(runtime).unwrap_or_else(|error| {
        *status = ExitCode::FAILURE;
        Some(json!({ "cniVersion": VERSION, "code": FAILED, "msg": format!("{error:#}") }))
    });
    answer.map(|answer| format!("{answer}\n")).unwrap_or_default()
}
