//! Following Kubernetes' API.

use super::{api::Api, api::KINDS, api::Kind, objects::Object};
use crate::https::{Answer, Client, PATIENCE};
use crate::{options::kubernetes::Kubernetes, values::Domain};
use anyhow::{Context, Result};
use serde_json::Value;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::{collections::BTreeMap, fs, thread, time::Duration, time::Instant};
use ureq::{http::HeaderValue, http::Request, http::header::AUTHORIZATION};
use vpnguard_options::{FilePath, Problem, Text};
use vpnguard_service::{lifecycle::lock, lifecycle::spawn, log};

/// Where Kubernetes puts a pod's credentials.
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const RETRY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The server sends a bookmark each minute.
const SILENCE: Duration = Duration::from_secs(90);
const PAGE: usize = 500;

pub struct State {
    pub api: Api,
    pub errors: BTreeMap<Kind, String>,
}

pub struct Watcher {
    options: Kubernetes,
    client: Mutex<Arc<Client>>,
    server: String,
    has_token: bool,
    pub node: Domain,
    state: Mutex<State>,
    changed: Condvar,
}

fn encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

fn field<'a>(object: &'a Value, name: &str) -> &'a str {
    object["metadata"][name].as_str().unwrap_or_default()
}

fn client(options: &Kubernetes) -> Result<Client, Problem> {
    const OPTION: &str = "kubernetes.certificate";
    let Some(files) = &options.certificate else {
        let remedy = "set its certFile, keyFile and caFile, or run the agent as the DaemonSet";
        let client = FilePath::parse(&format!("{ACCOUNT}/ca.crt"))
            .and_then(|file| Client::trusting(OPTION, &file).ok());
        return client.ok_or_else(|| Problem::at(&format!("containers.{OPTION}"), remedy));
    };
    Client::with_certificate(OPTION, files)
}

impl Watcher {
    /// Reads the keys, but calls nobody yet.
    pub fn new(options: &Kubernetes) -> Result<Arc<Self>> {
        let client = Mutex::new(Arc::new(client(options)?));
        let host = fs::read_to_string("/proc/sys/kernel/hostname")?.trim().to_ascii_lowercase();
        let node = options.node.clone().or(Domain::parse(&host)).ok_or_else(|| {
            Problem::at("containers.kubernetes.node", format!("no node can be called {host:?}; set it"))
        })?;
        let (server, has_token) = (
            options.server.as_ref().context("there is no server")?.to_string(),
            options.certificate.is_none(),
        );
        Ok(Arc::new(Self {
            options: options.clone(),
            client,
            server,
            has_token,
            state: Mutex::new(State { api: Api::new(node.to_string()), errors: BTreeMap::new() }),
            node,
            changed: Condvar::new(),
        }))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    /// Gives up after a few seconds.
    pub fn wait_until(&self, holds: impl Fn(&Api) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.state(), PATIENCE, |state| !holds(&state.api));
        waited.expect("a panic ends the process").0
    }

    fn get(&self, kind: Kind, query: &str) -> Result<Answer> {
        let path = match kind {
            Kind::Namespaces => "api/v1/namespaces",
            Kind::Pods => "api/v1/pods",
            Kind::Services => "api/v1/services",
            Kind::EndpointSlices => "apis/discovery.k8s.io/v1/endpointslices",
            Kind::NetworkPolicies => "apis/networking.k8s.io/v1/networkpolicies",
        };
        let mut request = Request::get(format!("{}/{path}?{query}", self.server));
        if self.has_token {
            // The kubelet replaces it every hour.
            let token =
                fs::read_to_string(format!("{ACCOUNT}/token")).context("cannot read the pod's token")?;
            let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim()))?;
            header.set_sensitive(true);
            request = request.header(AUTHORIZATION, header);
        }
        let client = lock(&self.client).clone();
        client.send(request, "", SILENCE)
    }

    /// Returns the version to watch from.
    fn list(&self, kind: Kind) -> Result<String> {
        let (mut objects, mut next) = (Vec::new(), String::new());
        loop {
            let page = self.get(kind, &format!("limit={PAGE}&continue={next}"))?.whole()?;
            for item in page["items"].as_array().into_iter().flatten() {
                objects.push(Object::read(item));
            }
            next = encoded(field(&page, "continue"));
            if next.is_empty() {
                self.state().api.replace(kind, objects);
                self.changed.notify_all();
                return Ok(encoded(field(&page, "resourceVersion")));
            }
        }
    }

    /// Returns once the server has forgotten where the watch had got to.
    fn follow(&self, kind: Kind) -> Result<()> {
        let mut version = self.list(kind)?;
        loop {
            let mut events =
                self.get(kind, &format!("watch=1&allowWatchBookmarks=1&resourceVersion={version}"))?;
            self.state().errors.remove(&kind);
            // The server ends every watch sooner or later. If it has failed, the next request says so.
            while let Ok(Some(event)) = events.line() {
                match event["type"].as_str() {
                    Some("BOOKMARK") => {}
                    Some(change @ ("ADDED" | "MODIFIED" | "DELETED")) => {
                        self.state().api.apply(kind, Object::read(&event["object"]), change == "DELETED");
                        self.changed.notify_all();
                    }
                    _ => return Ok(()),
                }
                version = encoded(field(&event["object"], "resourceVersion"));
            }
            thread::sleep(RETRY);
        }
    }

    fn report(&self, kind: Kind, error: &anyhow::Error) {
        let message = format!("Kubernetes at {} cannot be followed: {error:#}", self.server);
        let errors = &mut self.state().errors;
        if !errors.values().any(|known| *known == message) {
            log!("warning: {message}");
        }
        errors.insert(kind, message);
    }

    pub fn start(self: &Arc<Self>) {
        for kind in KINDS {
            let watcher = self.clone();
            spawn("kubernetes", move || {
                let mut pause = RETRY;
                loop {
                    let began = Instant::now();
                    watcher.follow(kind).unwrap_or_else(|error| watcher.report(kind, &error));
                    // A list is costly, and every node would ask a struggling server at the same moment.
                    pause = if began.elapsed() > 2 * LONGEST_PAUSE {
                        RETRY
                    } else {
                        (2 * pause).min(LONGEST_PAUSE)
                    };
                    thread::sleep(pause.mul_f64(0.5 + (vpnguard_sys::now() % 1024) as f64 / 2048.0));
                    // The server's authority may have changed.
                    client(&watcher.options)
                        .into_iter()
                        .for_each(|new| *lock(&watcher.client) = Arc::new(new));
                }
            });
        }
    }
}
