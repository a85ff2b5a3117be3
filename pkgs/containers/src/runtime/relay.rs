//! Serves `kubectl port-forward`.
//!
//! containerd dials localhost in the network namespace that it has made for the pod, which is otherwise unused.
//! A small process listens there. It is in the pod's cgroup, so the sockets that it makes later are the pod's.

use crate::{kernel::cgroup, subnets::stable_id};
use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::{fd::AsFd, fd::OwnedFd, unix::process::CommandExt};
use std::{env, fs, fs::File, io, path::PathBuf, process::Command, process::Stdio, thread, time::Duration};
use vpnguard_service::tool;

const NOBODY: u32 = 65_534;

/// A pod's old sandbox may be removed while its new one runs.
fn folder(pod_cgroup: &str, sandbox: &str) -> PathBuf {
    cgroup::folder(pod_cgroup).join(format!("vpnguard-relay-{:x}", stable_id(sandbox)))
}

/// This leaves the process in the pod's unused namespace.
pub fn start(namespace: &str, pod_cgroup: &str, sandbox: &str) -> Result<()> {
    move_into_link_name_space(File::open(namespace)?.as_fd(), Some(LinkNameSpaceType::Network))?;
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let rule = format!("meta l4proto tcp dnat to 127.0.0.1:{}", listener.local_addr()?.port());
    tool::run(
        "nft",
        &[&format!("table ip relay {{ chain output {{ type nat hook output priority -100; {rule}; }}; }}")],
        "",
    )?;
    let (program, folder) =
        (env::current_exe()?.with_file_name("../libexec/vpnguard-hook"), folder(pod_cgroup, sandbox));
    fs::create_dir_all(&folder)?;
    let mut command = Command::new(&program);
    command.arg("relay").env_clear().current_dir("/").uid(NOBODY).gid(NOBODY).process_group(0);
    command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null());
    let mut relay = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    Ok(fs::write(folder.join("cgroup.procs"), relay.id().to_string()).inspect_err(|_| drop(relay.kill()))?)
}

/// The pod has not ended while it runs.
pub fn stop(pod_cgroup: &str, sandbox: &str) {
    let folder = folder(pod_cgroup, sandbox);
    if fs::write(folder.join("cgroup.kill"), "1").is_ok() {
        (0..100)
            .take_while(|_| fs::remove_dir(&folder).is_err())
            .for_each(|_| thread::sleep(Duration::from_millis(20)));
    }
}

fn pour(mut from: &TcpStream, mut to: &TcpStream) {
    let how = if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
    let _ = to.shutdown(how);
}

fn relay(caller: &TcpStream) -> io::Result<()> {
    let port = rustix::net::sockopt::ip_original_dst(caller)?.port();
    let own = TcpStream::connect(
        &[SocketAddr::from((Ipv4Addr::LOCALHOST, port)), (Ipv6Addr::LOCALHOST, port).into()][..],
    )?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || pour(caller, &own))?;
        pour(&own, caller);
        Ok(())
    })
}

pub fn serve() -> Result<String> {
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.local_addr().context("only the CNI plugin starts this")?;
    for caller in listener.incoming() {
        // A caller that cannot be served is hung up on.
        if caller.and_then(|caller| thread::Builder::new().spawn(move || relay(&caller))).is_err() {
            thread::sleep(Duration::from_millis(100));
        }
    }
    Ok(String::new())
}
