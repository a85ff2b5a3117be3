//! One charon process: started with no privileges and no network sockets, and spoken to over vici.

use super::event::{Event, Tell};
use super::vouchers::Vouchers;
use crate::{
    confine::routes, options::failover::Standby, options::sets::Gateway, plugin_socket::PluginSocket,
};
use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::Value;
use std::{fs, io::Read, io::Write, os::unix::net::UnixStream, os::unix::process::CommandExt, thread};
use std::{
    path::Path, process::Child, process::Command, sync::Arc, sync::Mutex, time::Duration, time::Instant,
};
use vpnguard_options::{Interface, secret::Secret};
use vpnguard_service::lifecycle::{lock, private_folder, spawn};
use vpnguard_sys::process;
use vpnguard_tunnel::ike::plugin::{self, MAX_MESSAGE, Notice, Query, Request};
use vpnguard_tunnel::ike::vici::{self, Message};

/// A charon that takes longer to answer is replaced.
const PATIENCE: Duration = Duration::from_secs(10);

/// Several times what the largest hub needs. Past it charon ends, and is replaced.
const MOST_MEMORY: u64 = 1 << 30;

/// What charon reads only when it starts.
#[derive(PartialEq)]
pub struct Footing {
    wans: Vec<Interface>,
    /// 1 or 2 for one of a pair, and else 0.
    member: u8,
}

impl Footing {
    pub fn of(gateway: &Gateway) -> Self {
        Self { wans: gateway.wan.devices(), member: gateway.standby.as_ref().map_or(0, Standby::member) }
    }
}

/// Ends the process when dropped.
struct Process {
    child: Child,
    readers: Vec<thread::JoinHandle<()>>,
    tell: Tell,
}

pub struct Charon {
    process: Process,
    vici: UnixStream,
    /// The way to it for the peers' messages, until that is opened.
    shut: Option<Arc<PluginSocket>>,
}

fn read_messages(
    socket: Arc<PluginSocket>,
    mut each: impl FnMut(&[u8]) + Send + 'static,
) -> thread::JoinHandle<()> {
    spawn("plugin", move || {
        let mut buffer = Secret::new(vec![0; MAX_MESSAGE]);
        while let Some(length) = socket.receive(&mut buffer) {
            each(&buffer[..length]);
            zeroize::Zeroize::zeroize(&mut buffer[..length]);
        }
    })
}

/// On the reader's thread, since verifying a chain would hold up the thread that owns the SAs.
fn answer(query: Query, vouchers: &mut Vouchers) -> String {
    match query {
        Query::Vouch(sa, expected, shown) => {
            vouchers.vouch(sa, expected, &shown).map_or_else(Into::into, |peers| {
                format!("ok {}", Vec::from_iter(peers.into_iter().map(plugin::group)).join(" "))
            })
        }
        Query::Inherit(old, new) => {
            vouchers.inherit(old, new);
            "ok".into()
        }
    }
}

impl Charon {
    pub fn start(
        program: &Path,
        folder: &Path,
        Footing { wans, member }: &Footing,
        tell: &Tell,
        vouchers: Arc<Mutex<Vouchers>>,
    ) -> Result<Self> {
        lock(&vouchers).forget_all();
        private_folder(folder)?;
        fs::write(
            folder.join("strongswan.conf"),
            format!(
                include_str!("strongswan.conf"),
                wans = Vec::from_iter(wans.iter().map(Interface::as_str)).join(","),
                member = member,
                tables = routes::TABLES.map(|table| table.to_string()).join(" ")
            ),
        )?;
        for stale in ["charon.pid", "charon.vici"] {
            let _ = fs::remove_file(folder.join(stale));
        }
        let ((requests, their_requests), (events, their_events)) =
            (PluginSocket::pair()?, PluginSocket::pair()?);
        let child = process::disarm(process::promote(&mut Command::new(program)))
            .env_clear()
            .env("STRONGSWAN_CONF", "strongswan.conf")
            .current_dir(folder)
            // Ctrl-C is for the daemon, which then ends charon in good order.
            .process_group(0)
            .stdin(their_requests)
            .stdout(their_events)
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;

        let limit = Rlimit { current: Some(MOST_MEMORY), maximum: Some(MOST_MEMORY) };
        // If it has ended already, that is reported below.
        let _ = prlimit(Some(Pid::from_child(&child)), Resource::Data, limit);

        let (requests, events) = (Arc::new(requests), Arc::new(events));
        let (for_requests, for_notices) = (tell.clone(), tell.clone());
        let readers = vec![
            read_messages(requests.clone(), move |message| match Query::parse(message) {
                Some(query) => _ = requests.send(answer(query, &mut lock(&vouchers)).as_bytes()),
                None => for_requests(Event::Request(Request::parse(message), requests.clone())),
            }),
            read_messages(events.clone(), move |message| {
                if let Some(notice) = Notice::parse(message) {
                    for_notices(Event::Notice(notice));
                }
            }),
        ];
        let mut process = Process { child, readers, tell: tell.clone() };
        let started = Instant::now();
        let vici = loop {
            match UnixStream::connect(folder.join("charon.vici")) {
                Ok(stream) => break stream,
                Err(error) => ensure!(started.elapsed() < PATIENCE, "cannot reach charon: {error}"),
            }
            if let Some(status) = process.child.try_wait()? {
                bail!(
                    "{} ended at once ({status}); it must be built with the vpnguard plugin",
                    program.display()
                );
            }
            thread::sleep(Duration::from_millis(10));
        };
        vici.set_read_timeout(Some(PATIENCE))?;
        vici.set_write_timeout(Some(PATIENCE))?;
        let mut charon = Self { process, vici, shut: Some(events) };
        charon.exchange(&Message::new(vici::REGISTER, "list-sa"))?;
        Ok(charon)
    }

    /// Once it has its connections. Until then, it would tell a caller that they have no proposal in common.
    pub fn open(&mut self) {
        if let Some(events) = self.shut.take() {
            (self.process.tell)(Event::Charon(Some(events)));
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// Returns the answer, and the events that came before it. An error means that charon is lost.
    pub fn exchange(&mut self, message: &Message) -> Result<(Value, Vec<Value>)> {
        self.vici.write_all(&(message.bytes().len() as u32).to_be_bytes())?;
        self.vici.write_all(message.bytes())?;
        let mut events = Vec::new();
        loop {
            let mut length = [0; 4];
            self.vici.read_exact(&mut length)?;
            let mut packet = vec![0; (u32::from_be_bytes(length) as usize).min(vici::MAX_PACKET)];
            self.vici.read_exact(&mut packet)?;
            match vici::decode(&packet) {
                Some((vici::EVENT, event)) => events.push(event),
                Some((vici::RESPONSE | vici::CONFIRM, answer)) => return Ok((answer, events)),
                _ => bail!("charon gave an answer that makes no sense"),
            }
        }
    }

    /// Returns charon's reason if it refuses.
    pub fn command(&mut self, message: &Message) -> Result<Option<String>> {
        let (answer, _) = self.exchange(message)?;
        Ok((answer["success"] != "yes")
            .then(|| answer["errmsg"].as_str().unwrap_or("it gave no reason").into()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Given a moment, it tells its peers that it is leaving.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        let asked = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && asked.elapsed() < Duration::from_secs(1) {
            thread::sleep(Duration::from_millis(10));
        }
        let _ = (self.child.kill(), self.child.wait());
        self.readers.drain(..).for_each(|reader| drop(reader.join()));
        (self.tell)(Event::Charon(None));
    }
}
