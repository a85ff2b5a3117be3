//! A daemon's two sockets. Each answers with JSON.
//!
//! `control` takes a line of JSON, and is for the daemon's own user. `status` takes nothing, so the metrics,
//! which may use it by its group, can change nothing. Nobody else may: status shows LAN load.

use crate::{lifecycle::spawn, log, part::Part};
use anyhow::{Context, Result, anyhow};
use rustix::net::{RecvFlags, recv};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::{collections::VecDeque, net::Shutdown, sync::Weak, thread::JoinHandle, time::Instant};
use std::{fmt, fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc, time::Duration};

const STATUS: &str = "status";
const CONTROL: &str = "control";
const RELOAD: &str = "reload";
const LONGEST_REQUEST: usize = 16 << 10;
/// A longer one gets a thread.
const USUAL_REQUEST: usize = 1 << 10;
/// On each socket, of those that have yet to ask. Each has a thread, so that one that stalls holds up no other.
const MOST_CLIENTS: usize = 64;

/// The error when nothing listens.
#[derive(Debug)]
pub struct NotRunning(String);

impl fmt::Display for NotRunning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn exchange<T: DeserializeOwned>(runtime: &Path, part: Part, socket: &str, line: &str) -> Result<T> {
    let (path, Part { name, noun }) = (part.folder(runtime).join(socket), part);
    let mut stream = UnixStream::connect(&path).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => anyhow!("{} is for root only; use sudo", path.display()),
        _ => anyhow!(NotRunning(format!(
            "the {noun} is not running ({}: {error}); start vpnguard-{name}.service",
            path.display()
        ))),
    })?;
    stream.set_read_timeout(Some(Duration::from_secs(if socket == STATUS { 10 } else { 60 })))?;
    stream.write_all(line.as_bytes())?;
    let answer: Result<T, String> = serde_json::from_reader(BufReader::new(stream))
        .with_context(|| format!("the {noun} did not answer in time; see its log, or restart it"))?;
    answer.map_err(|refusal| anyhow!(refusal))
}

pub fn status<T: DeserializeOwned>(runtime: &Path, part: Part) -> Result<T> {
    exchange(runtime, part, STATUS, "")
}

pub fn ask<T: DeserializeOwned>(runtime: &Path, part: Part, request: &impl Serialize) -> Result<T> {
    exchange(runtime, part, CONTROL, &format!("{}\n", json!(request)))
}

/// Returns what to print.
pub fn reload(runtime: &Path, part: Part) -> Result<String> {
    let warnings: Vec<String> = ask(runtime, part, &RELOAD)?;
    warnings.iter().for_each(|warning| log!("warning: {warning}"));
    Ok(String::new())
}

/// What is behind the sockets.
pub trait Answers: Send + Sync + 'static {
    type Status: Serialize;

    fn status(&self) -> Result<Self::Status>;
    /// Returns the warnings.
    fn reload(&self) -> Result<Vec<String>>;
    /// Any other request.
    fn answer(&self, request: Value) -> Result<Value> {
        Err(anyhow!("there is no request {request}"))
    }
}

struct Client {
    stream: Weak<UnixStream>,
    thread: JoinHandle<()>,
    came: Instant,
}

impl Client {
    /// Only one that is slow to ask is cut off. One that has asked gets its answer, however many wait.
    fn finish(self) {
        while !self.thread.is_finished() && self.came.elapsed() < Duration::from_secs(1) {
            std::thread::sleep(Duration::from_millis(1));
        }
        let _ = self.stream.upgrade().map(|stream| stream.shutdown(Shutdown::Read));
        let _ = self.thread.join();
    }
}

/// Whether a whole request is waiting, so that reading it cannot stall.
fn has_asked(stream: &UnixStream) -> bool {
    let mut line = [0; USUAL_REQUEST];
    recv(stream, &mut line, RecvFlags::PEEK | RecvFlags::DONTWAIT)
        .is_ok_and(|(length, _)| line[..length].contains(&b'\n'))
}

fn listen<T: Serialize>(
    path: &Path,
    mode: u32,
    answer: impl Fn(&UnixStream) -> Result<T> + Send + Sync + 'static,
) -> Result<()> {
    let _ = fs::remove_file(path);
    let listener =
        UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
    fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
    let reply = Arc::new(move |mut stream: &UnixStream| -> Result<()> {
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        stream.set_write_timeout(Some(Duration::from_secs(1)))?;
        let reply = answer(stream).map_err(|error| format!("{error:#}"));
        Ok(stream.write_all(&serde_json::to_vec(&reply)?)?)
    });
    spawn("admin", move || {
        let mut clients = VecDeque::<Client>::new();
        for stream in listener.incoming().flatten().map(Arc::new) {
            // A thread each would slow a crowd of containers down by half.
            if has_asked(&stream) {
                drop(reply(&stream));
                continue;
            }
            clients.retain(|client| !client.thread.is_finished());
            if clients.len() == MOST_CLIENTS {
                clients.pop_front().into_iter().for_each(Client::finish);
            }
            let (weak, reply) = (Arc::downgrade(&stream), reply.clone());
            // A client that fails has only itself to tell.
            let thread = spawn("client", move || drop(reply(&stream)));
            clients.push_back(Client { stream: weak, thread, came: Instant::now() });
        }
    });
    Ok(())
}

pub fn serve(runtime: &Path, part: Part, daemon: &Arc<impl Answers>) -> Result<()> {
    let (folder, controlled, watched) = (part.folder(runtime), daemon.clone(), daemon.clone());
    listen(&folder.join(CONTROL), 0o600, move |stream| {
        let mut line = String::new();
        BufReader::with_capacity(USUAL_REQUEST, stream.take(LONGEST_REQUEST as u64)).read_line(&mut line)?;
        match serde_json::from_str::<Value>(&line)? {
            request if request == RELOAD => Ok(json!(controlled.reload()?)),
            request => controlled.answer(request),
        }
    })?;
    listen(&folder.join(STATUS), 0o660, move |_| watched.status())
}
