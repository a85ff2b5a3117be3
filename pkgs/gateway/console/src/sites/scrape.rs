//! Reading our own metrics back from a site's exporter.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_PAGE: u64 = 16 << 20;
/// In seconds, as the alert has it.
const STALE: f64 = 300.0;

/// By name, each with its labels.
pub struct Samples(BTreeMap<String, Vec<(String, f64)>>);

impl Samples {
    pub fn fetch(address: SocketAddr) -> Result<Self, ureq::Error> {
        // They describe the LAN, so they must not pass through a proxy.
        let config =
            ureq::Agent::config_builder().timeout_global(Some(PATIENCE)).proxy(None).max_redirects(0);
        let mut answer = config
            .build()
            .new_agent()
            .get(format!("http://{address}/metrics?collect%5B%5D=textfile&collect%5B%5D=time"))
            .call()?;
        let page = answer.body_mut().with_config().limit(MAX_PAGE).read_to_string()?;
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (series, value) in page.lines().filter_map(|line| line.rsplit_once(' ')) {
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            // Labels end up on the administrator's terminal.
            let labels = format!(",{}", labels.replace(char::is_control, "\u{fffd}"));
            all.entry(name.trim_start_matches("vpnguard_").into())
                .or_default()
                .extend(value.parse().map(|value| (labels, value)));
        }
        Ok(Self(all))
    }

    pub fn single(&self, name: &str) -> Option<f64> {
        Some(self.0.get(name)?.first()?.1)
    }

    /// Each sample with the value of one label.
    pub fn labelled(&self, name: &str, label: &str) -> impl Iterator<Item = (&str, f64)> {
        let start = format!(",{label}=\"");
        let all = self.0.get(name).into_iter().flatten();
        all.filter_map(move |(labels, value)| Some((labels.split_once(&start)?.1.split_once('"')?.0, *value)))
    }

    /// By the site's own clock.
    pub fn is_stale(&self) -> bool {
        let written = self
            .labelled("node_textfile_mtime_seconds", "file")
            .find(|(file, _)| file.ends_with("vpnguard.prom"));
        written.zip(self.single("node_time_seconds")).is_some_and(|((_, written), now)| now - written > STALE)
    }
}
