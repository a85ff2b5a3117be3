//! The status in Prometheus's text format, for the node exporter's textfile collector.

mod containers;
mod filter;
mod gateway;
mod monitor;
mod tap;

use crate::admin::{self, Part, Request};
use crate::{load, status::Status};
use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use std::{collections::BTreeMap, fs, path::Path, thread, time::Duration};
use vpnguard_core::config::Config;

/// A series' labels and its value. Names and reasons hold nothing that needs escaping.
type Sample = (String, f64);

#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP vpnguard_{name} {help}\n# TYPE vpnguard_{name} {kind}\n");
        for (labels, value) in samples {
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            self.0 += &format!(
                "vpnguard_{name}{labels} {}\n",
                if value.is_infinite() { "+Inf".into() } else { value.to_string() }
            );
        }
    }

    fn part<T: DeserializeOwned>(
        &mut self,
        runtime: &Path,
        part: Part,
        enabled: bool,
        write: fn(&T, &mut Self),
    ) {
        let (status, name) = (admin::ask(runtime, part, &Request::Status).ok(), part.name());
        if status.is_some() || enabled {
            self.single(
                &format!("{name}_running"),
                &format!("Whether the {name}'s daemon answers."),
                flag(status.is_some()),
            );
        }
        status.inspect(|status| write(status, self));
    }

    /// One sample for each named thing.
    fn each<T>(
        &mut self,
        (label, all): (&str, &BTreeMap<String, T>),
        name: &str,
        help: &str,
        value: fn(&T) -> f64,
    ) {
        self.family(name, help, all.iter().map(|(name, one)| (format!("{label}=\"{name}\""), value(one))));
    }

    fn single(&mut self, name: &str, help: &str, value: f64) {
        self.family(name, help, [(String::new(), value)]);
    }
}

fn flag(on: bool) -> f64 {
    u8::from(on).into()
}

/// An enabled part with no daemon says so in its `_running` metric.
pub fn read(config: &Path, runtime: &Path) -> String {
    let (config, mut page) = (load::config(config).ok(), Page::default());
    let status = admin::ask::<Status>(runtime, Part::Gateway, &Request::Status).ok();
    if status.is_some() || config.as_ref().is_none_or(|config| config.gateway.is_some()) {
        page.single("gateway_running", "Whether the gateway daemon answers.", flag(status.is_some()));
    }
    status.inspect(|status| gateway::write(&status.gateway, &mut page));
    let Config { filter, tap, monitor, containers, .. } = config.unwrap_or_default();
    page.part(runtime, Part::Filter, filter.is_some(), filter::write);
    page.part(runtime, Part::Tap, tap.is_some(), tap::write);
    page.part(runtime, Part::Monitor, monitor.is_some(), monitor::write);
    page.part(runtime, Part::Containers, containers.is_some(), containers::write);
    page.0
}

pub fn keep_current(config: &Path, runtime: &Path, file: &Path) -> Result<String> {
    let pause = Duration::from_nanos(load::config(config)?.metrics.interval.0);
    // The collector reads only *.prom, so it never sees half a file.
    let draft = file.with_extension("new");
    loop {
        fs::write(&draft, read(config, runtime))
            .and_then(|()| fs::rename(&draft, file))
            .with_context(|| format!("cannot write {}", file.display()))?;
        thread::sleep(pause);
    }
}
