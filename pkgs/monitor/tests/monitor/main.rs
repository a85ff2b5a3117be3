//! The monitor's options.

mod recorder;

use serde_json::{Value, json};
use vpnguard_monitor::options::Monitor;
use vpnguard_options::{Checked, File};

fn judge(tree: &Value) -> Result<Checked<Monitor>, String> {
    Checked::of(&File::parse(tree.to_string().as_bytes())?).map_err(|error| error.to_string())
}

#[test]
fn a_bad_monitor_is_refused() {
    let monitor = |feeds: Value| json!({ "monitor": { "enable": true, "feeds": feeds }, "management": { "interface": "mgmt0" } });
    for (feeds, expected) in [
        (json!({}), "feeds: declare"),
        (json!({ "a": { "interface": "eth0", "vni": 1 } }), "feeds.a: set either"),
        (json!({ "a": { "interface": "mgmt0" } }), "feeds.a.interface = \"mgmt0\": a feed takes every frame"),
        (json!({ "a": { "vni": 1 }, "b": { "vni": 1 } }), "feeds.b: feed a takes the same"),
        (json!({ "a": { "vni": 1 << 24 } }), "feeds.a.vni = 16777216: choose"),
    ] {
        let error = judge(&monitor(feeds)).unwrap_err();
        assert!(error.starts_with(&format!("services.vpnguard.monitor.{expected}")), "{error}");
    }
    assert_eq!(judge(&monitor(json!({ "a": { "interface": "mgmt0", "vlan": 5 } }))).unwrap().warnings, []);
}

#[test]
fn a_bad_siem_or_history_is_refused() {
    for (name, value, expected) in [
        ("forward", json!({ "to": "siem:514" }), "forward.to = \"siem:514\""),
        ("forward", json!({ "port": 514 }), "forward.to: the other options"),
        ("forward", json!({ "to": "siem", "keyFile": "/key" }), "forward.keyFile: set both"),
        ("forward", json!({ "to": "::1", "tls": false, "caFile": "/ca" }), "forward.tls = false"),
        ("history", json!({ "diskShare": 25 }), "history.diskShare = 25.0: choose"),
    ] {
        let tree =
            json!({ "monitor": { "enable": true, "feeds": { "a": { "interface": "eth0" } }, name: value } });
        let error = judge(&tree).unwrap_err();
        assert!(error.starts_with(&format!("services.vpnguard.monitor.{expected}")), "{error}");
    }
}
