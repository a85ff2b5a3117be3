//! The calls of etcd's JSON gateway that a cluster needs.

use super::mirror::{Change, Key};
use crate::https::{Answer, Client, PATIENCE, read_key};
use crate::{options::cluster, values::Server};
use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde_json::{Value, json};
use std::{sync::Mutex, sync::atomic::AtomicUsize, sync::atomic::Ordering::Relaxed, time::Duration};
use ureq::http::{HeaderValue, Request, header::AUTHORIZATION, request};
use vpnguard_options::secret;
use vpnguard_service::lifecycle::lock;

/// Of the keys and their values.
const VERSION: &str = "v1";

pub struct Etcd {
    client: Client,
    endpoints: Vec<Server>,
    /// The one that last answered.
    current: AtomicUsize,
    prefix: String,
    /// A user's name and password, and the token that etcd has given for them.
    user: Option<Value>,
    token: Mutex<Option<HeaderValue>>,
}

/// With its revision, and no value if it was deleted.
pub type Event = (u64, Key, Option<Value>);

/// Large numbers come as text, and zero not at all.
fn number(value: &Value) -> u64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn bytes(value: &Value) -> Option<Vec<u8>> {
    BASE64.decode(value.as_str()?).ok()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Etcd {
    pub fn new(options: &cluster::Etcd) -> Result<Self> {
        let files = options.certificate.as_ref().context("the options were not checked")?;
        let password = |bytes: &[u8]| secret::text(bytes).map(|text| text.trim().to_string());
        let password =
            options.password_file.as_ref().map(|file| read_key("cluster.etcd.passwordFile", file, password));
        Ok(Self {
            user: password.transpose()?.map(|password| json!({ "name": options.user, "password": password })),
            token: Mutex::default(),
            client: Client::with_certificate("cluster.etcd.certificate", files)?,
            endpoints: options.endpoints.clone(),
            current: AtomicUsize::new(0),
            prefix: format!("/vpnguard/{}/{VERSION}/", options.name),
        })
    }

    fn authorise(&self, request: request::Builder, endpoint: usize) -> Result<request::Builder> {
        let Some(user) = &self.user else { return Ok(request) };
        let known = lock(&self.token).clone();
        let token = known.map(Ok).unwrap_or_else(|| {
            let asking = Request::post(format!("{}/v3/auth/authenticate", self.endpoints[endpoint]));
            let answer = self
                .client
                .send(asking, &user.to_string(), PATIENCE)
                .context("cannot log in as cluster.etcd.user")?
                .whole()?;
            let mut token = HeaderValue::try_from(answer["token"].as_str().context("it gives no token")?)?;
            token.set_sensitive(true);
            anyhow::Ok(lock(&self.token).insert(token).clone())
        })?;
        Ok(request.header(AUTHORIZATION, token))
    }

    /// Tries each endpoint. A write whose answer was lost is safe to repeat, since it then fails its condition.
    fn call(&self, path: &str, body: &Value, silence: Duration) -> Result<Answer> {
        let (first, mut errors) = (self.current.load(Relaxed), Vec::new());
        for at in (first..self.endpoints.len()).chain(0..first) {
            // A member that has lost its quorum would let a watch go stale.
            let send = || {
                let request = Request::post(format!("{}/v3/{path}", self.endpoints[at]));
                let request = self.authorise(request, at)?.header("Grpc-Metadata-hasleader", "true");
                self.client.send(request, &body.to_string(), silence)
            };
            // A token ends after a while, and with a change of its user's rights.
            let again = |error| if lock(&self.token).take().is_some() { send() } else { Err(error) };
            match send().or_else(again) {
                Ok(answer) => {
                    self.current.store(at, Relaxed);
                    return Ok(answer);
                }
                Err(error) => errors.push(format!("{}: {error:#}", self.endpoints[at])),
            }
        }
        Err(anyhow!("etcd does not answer ({})", errors.join("; ")))
    }

    fn ask(&self, path: &str, body: Value) -> Result<Value> {
        self.call(path, &body, PATIENCE)?.whole()
    }

    fn key(&self, key: impl std::fmt::Display) -> String {
        BASE64.encode(format!("{}{key}", self.prefix))
    }

    /// Every key that starts so.
    fn range(&self, start: &str) -> Value {
        json!({ "key": self.key(start), "range_end": self.key(format!("{start}\x7f")) })
    }

    /// A value that is not JSON counts as null.
    fn pair(&self, pair: &Value) -> Option<(Key, (u64, Value))> {
        let key = Key::parse(String::from_utf8(bytes(&pair["key"])?).ok()?.strip_prefix(&self.prefix)?)?;
        let value = bytes(&pair["value"]).and_then(|value| serde_json::from_slice(&value).ok());
        Some((key, (number(&pair["mod_revision"]), value.unwrap_or_default())))
    }

    #[expect(clippy::type_complexity)]
    pub fn read_all(&self) -> Result<(u64, Vec<(Key, (u64, Value))>)> {
        let answer = self.ask("kv/range", self.range(""))?;
        let revision = number(&answer["header"]["revision"]);
        ensure!(revision != 0, "the server is not etcd 3.4 or later");
        Ok((revision, list(&answer["kvs"]).filter_map(|pair| self.pair(pair)).collect()))
    }

    /// Returns when etcd has been silent for `silence`, and fails if events may have been missed.
    /// `take` also gets a revision up to which there is no other event, or 0.
    pub fn watch(&self, after: u64, silence: Duration, mut take: impl FnMut(Vec<Event>, u64)) -> Result<()> {
        // A watch is not told in time that its token has ended, but any other call is.
        self.user
            .as_ref()
            .map(|_| self.ask("kv/range", json!({ "key": self.key(Key::Settings) })))
            .transpose()?;
        let mut request = self.range("");
        request["progress_notify"] = true.into();
        request["start_revision"] = (after + 1).to_string().into();
        let mut stream = self.call("watch", &json!({ "create_request": request }), silence)?;
        while let Some(line) = stream.line()? {
            let result = &line["result"];
            if result.is_null() || result["canceled"] == true {
                bail!("etcd has ended the watch");
            }
            ensure!(number(&result["header"]["revision"]) >= after, "etcd has gone back to an earlier state");
            let event = |event: &Value| {
                let (key, (revision, value)) = self.pair(&event["kv"])?;
                Some((revision, key, (event["type"] != "DELETE").then_some(value)))
            };
            let is_progress = result["events"].is_null() && result["created"] != true;
            take(
                list(&result["events"]).filter_map(event).collect(),
                if is_progress { number(&result["header"]["revision"]) } else { 0 },
            );
        }
        Ok(())
    }

    /// Returns the new revision, or `None` if something has come between. `lease` is 0 for keys that last.
    pub fn commit(&self, change: &Change, lease: u64) -> Result<Option<u64>> {
        let compare = change.unchanged.iter().map(|start| {
            let mut compare = self.range(start);
            (compare["target"], compare["result"]) = ("MOD".into(), "LESS".into());
            compare["mod_revision"] = (change.revision + 1).to_string().into();
            compare
        });
        let writes = change.writes.iter().map(|(key, value)| match value {
            None => json!({ "request_delete_range": { "key": self.key(key) } }),
            Some(value) => {
                let value = BASE64.encode(value.to_string());
                json!({ "request_put": { "key": self.key(key), "value": value, "lease": lease.to_string() } })
            }
        });
        let answer = self.ask(
            "kv/txn",
            json!({ "compare": Value::from_iter(compare), "success": Value::from_iter(writes) }),
        )?;
        Ok((answer["succeeded"] == true).then(|| number(&answer["header"]["revision"])))
    }

    pub fn grant(&self, time: Duration) -> Result<u64> {
        Ok(number(&self.ask("lease/grant", json!({ "TTL": time.as_secs().to_string() }))?["ID"]))
    }

    /// Returns whether the lease still stood.
    pub fn renew(&self, lease: u64) -> Result<bool> {
        Ok(number(&self.ask("lease/keepalive", json!({ "ID": lease.to_string() }))?["result"]["TTL"]) != 0)
    }
}
