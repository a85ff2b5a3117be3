//! What runs at each container's start. It is a program of its own, since a small one starts sooner.
#![forbid(unsafe_code)]

use std::{env, path::Path, path::PathBuf, process::ExitCode};
use vpnguard_containers::runtime::{hook, netavark, podman, relay};
use vpnguard_service::arguments::{BPF_DIR, RUNTIME_DIR};

fn main() -> ExitCode {
    let folder = |name, usual: &str| env::var_os(name).map_or(usual.into(), PathBuf::from);
    let (runtime, pins) = (folder("VPNGUARD_RUNTIME_DIR", RUNTIME_DIR), folder("VPNGUARD_BPF_DIR", BPF_DIR));
    let words = Vec::from_iter(env::args_os());
    let (name, first) = (words.first().and_then(|own| Path::new(own).file_name()), words.get(1));
    vpnguard_service::lifecycle::main(|status| {
        match (name.and_then(|name| name.to_str()), first.and_then(|word| word.to_str())) {
            (Some("crun"), _) => podman::run(&runtime, &words[1..]),
            (_, None) => {
                hook::run(&runtime, &vpnguard_containers::PART.folder(&pins), false).map(|()| String::new())
            }
            (_, Some("relay")) => relay::serve(),
            (_, Some(command)) => Ok(netavark::run(&runtime, command, status)),
        }
    })
}
