//! Options: what is accepted, and how the rest is refused.

use serde_json::{Value, json};
use vpnguard_gateway::cores::placement::Placement;
use vpnguard_gateway::options::sets::Gateway;
use vpnguard_options::{Checked, File, MAX_CONFIG, Rate, Subnet};
use vpnguard_tunnel::selectors::{Owner, Owners};
use vpnguard_tunnel::{leakage::shaping::Shaping, terms::Terms};

/// The example, with options set by dotted path.
pub fn example(changes: &[(&str, Value)]) -> Value {
    let mut tree = json!({ "gateway": {
        "enable": true,
        "wan": { "interface": "wan0" },
        "lan": { "interface": "lan0", "subnets": ["10.1.0.0/24"] },
        "leakage": { "policy": "adaptive", "maxRate": "200Mbit", "budget": 1.0 },
        "peers": { "b": { "endpoint": "192.0.2.2", "subnets": ["10.2.0.0/24"], "pskFile": "/run/secrets/site-b" } },
    }});
    for (path, value) in changes {
        *path.split('.').fold(&mut tree["gateway"], |tree, key| &mut tree[key]) = value.clone();
    }
    tree
}

pub fn read(bytes: &[u8]) -> Result<Option<Checked<Gateway>>, String> {
    File::parse(bytes)?.part().map_err(|error| error.to_string())
}

pub fn check(changes: &[(&str, Value)]) -> Result<Checked<Gateway>, String> {
    read(example(changes).to_string().as_bytes()).map(Option::unwrap)
}

pub fn terms(changes: &[(&str, Value)]) -> Result<Terms, String> {
    check(changes).map(|checked| checked.options.terms())
}

pub fn peer_c() -> (&'static str, Value) {
    ("peers.c", json!({ "subnets": ["10.3.0.0/24"], "pskFile": "/run/secrets/site-c" }))
}

#[test]
fn a_refusal_names_the_option_the_value_and_the_remedy() {
    let cases = [
        ("leakage.maxRate", json!(200), "such as \"200Mbit\""),
        ("leakage.maxRate", json!("200"), "such as \"200Mbit\""),
        ("leakage.maxRate", json!("25MB"), "such as \"200Mbit\""),
        ("leakage.maxRate", json!("1kbit"), "choose 20.48kbit or more"),
        ("leakage.maxRate", json!("11Gbit"), "to 10Gbit"),
        ("leakage.minRate", json!("300Mbit"), "keep it under leakage.maxRate"),
        ("leakage.policy", json!("fast"), "\"constant\", \"schedule\""),
        ("leakage.budget", json!("1.0"), "without quotes"),
        ("leakage.budget", json!(0.0), "raise it"),
        ("leakage.budget", json!(-1.0), "more than 0"),
        ("leakage.modes", json!(1), "from 2 to 4096"),
        ("leakage.cellSize", json!("1401B"), "multiple of 4"),
        ("leakage.decisionInterval", json!("130ms"), "multiple of 20ms"),
        ("leakage.timeZone", json!("Mars/Olympus"), "IANA"),
        ("leakage.tokens.interval", json!("5s"), "over leakage.budget = 1; write \"11.154s\" or longer"),
        ("leakage.tokens.burst", json!(0), "from 1 to 1000"),
        ("lan.interface", json!("wan0"), "an interface of its own"),
        ("lan.interface", json!("lo"), "reserved"),
        ("lan.interface", json!("x\" accept #"), "an interface name"),
        ("lan.subnets", json!([]), "from 1 to 250"),
        ("lan.subnets", json!("10.1.0.0/24"), "a list"),
        ("peers.b.endpoint", json!("192.0.2.2:4500"), "with no port"),
        ("peers.b.endpoint", json!("192.0.2.256"), "with no port"),
        ("peers.b.endpoint", json!("10.2.0.1"), "address on the WAN"),
        ("peers.b.pskFile", json!("/nix/store/abc-key"), "run-time path"),
        ("peers.b.id", json!("*.example.org"), "no wildcard"),
        ("peers.b.id", json!("0.0.0.0"), "no wildcard"),
        ("peers.b.id", json!("10.0.0.0/8"), "no wildcard"),
        ("peers.b.id", json!("10.0.0.1-10.0.0.9"), "no wildcard"),
        ("peers.b.endpoint", json!("fe80::1"), "routable"),
        ("wan.forwardFrom", json!(["lan0"]), "remove its interface"),
        ("leakage", json!(["constant", "10Mbit"]), "a set of options"),
        ("pacer.tick", json!("300us"), "divides 20ms"),
        ("pacer.jitter", json!("1ms"), "under pacer.tick"),
        ("pacer.spin", json!("500us"), "never sleep"),
        ("queue.delay", json!("1min"), "from 5ms to 1s"),
    ];
    for (path, value, remedy) in cases {
        let error = terms(&[(path, value.clone())]).unwrap_err();
        assert!(
            error.starts_with(&format!("services.vpnguard.gateway.{path} = {value}: "))
                && error.contains(remedy),
            "{error}"
        );
    }
}

#[test]
fn refusals_of_list_items_and_of_what_is_missing() {
    let cases = [
        (
            "lan.subnets",
            json!(["10.1.0.1/24"]),
            "lan.subnets[0] = \"10.1.0.1/24\": this is a host's address; write \"10.1.0.0/24\"",
        ),
        ("lan.subnets", json!(["10.1.0.0/24", "x"]), "lan.subnets[1] = \"x\": write a subnet"),
        (
            "lan.subnets",
            json!(["10.0.0.0/8"]),
            "peers.b.subnets[0] = \"10.2.0.0/24\": it overlaps 10.0.0.0/8 in lan.subnets[0]",
        ),
        ("peers.b.subnets", json!(["::/0", "::/0"]), "peers.b.subnets[1] = \"::/0\": it overlaps"),
        ("peers.b.subnets", json!(["fe80::/64"]), "peers.b.subnets[0] = \"fe80::/64\": loopback, link-local"),
        ("leakage.maxRate", Value::Null, "leakage.maxRate: set it to"),
        (
            "leakage.maxrate",
            json!("1Mbit"),
            "leakage.maxrate: there is no such option; use one of `policy`, `maxRate`",
        ),
        ("leakage.policy", json!("schedule"), "leakage.schedule = []: list from 1 to"),
        ("wan", json!({}), "wan.interface: this option is required"),
        ("enable", Value::Null, "enable: this option is required"),
        ("peers.b.pskFile", Value::Null, "peers.b.pskFile: set it, or set gateway.certificate"),
        ("peers.b.id", json!("b.example.org"), "id: peers.b.id is set"),
        ("peers.b c", json!({}), "peers.b c: write a peer name"),
    ];
    for (path, value, expected) in cases {
        let error = terms(&[(path, value)]).unwrap_err();
        assert!(error.starts_with(&format!("services.vpnguard.gateway.{expected}")), "{error}");
    }
}

#[test]
fn a_key_written_in_the_wrong_place_is_not_repeated() {
    for path in ["peers.b.psk", "peers.b.pskFile"] {
        assert!(!terms(&[(path, json!("hunter2hunter2hunter2"))]).unwrap_err().contains("hunter2"));
    }
}

#[test]
fn files_as_people_save_them() {
    let text = format!("{:#}", example(&[]));
    let clean = read(text.as_bytes()).unwrap().unwrap().options;
    let loose =
        text.replace("200Mbit", " 0.2 gbit/s").replace("adaptive", "Adaptive").replace('\n', "\r\n\r\n");
    assert_eq!(read(format!("\u{feff}{loose}").as_bytes()).unwrap().unwrap().options, clean);

    let refusal = |bytes: &[u8]| read(bytes).unwrap_err();
    let wide = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(read(&wide).unwrap().unwrap().options, clean);
    assert!(refusal(b"{\"caf\xe9\": 1}").contains("not in UTF-8"));
    assert!(refusal(b"\r\n").contains("empty"));
    assert!(refusal(&vec![b' '; MAX_CONFIG + 1]).contains("over 4 MiB"));
    assert!(
        refusal(text.replace("\"budget\"", "\"policy\"").as_bytes())
            .contains("gateway.leakage.policy: it is given twice")
    );
    assert!(read(br#"{"gateway": {"enable": false, "wan": {}}}"#).unwrap().is_none());
}

#[test]
fn peers_share_the_budget() {
    let interval = |terms: &Terms| match terms.tunnels[0].shaping {
        Shaping::Adaptive { channel, .. } => channel.token_interval,
        _ => unreachable!(),
    };
    let (one, two) = (terms(&[]).unwrap(), terms(&[peer_c()]).unwrap());
    assert!(interval(&two).0 > 2 * interval(&one).0);
    assert!([&one, &two].iter().all(|terms| (0.999..=1.0).contains(&terms.bound().unwrap().bits_per_second)));
    let fits_one = ("leakage.tokens.interval", json!("20s"));
    assert!(terms(std::slice::from_ref(&fits_one)).is_ok() && terms(&[fits_one, peer_c()]).is_err());
}

#[test]
fn each_policy_has_its_bound_and_its_monthly_bytes() {
    let periods = json!([{ "from": "18:00", "rate": "8Mbit" }, { "from": "06:00", "rate": "80Mbit" }]);
    let of = |policy: &str| {
        let terms =
            terms(&[("leakage.policy", json!(policy)), ("leakage.schedule", periods.clone()), peer_c()])
                .unwrap();
        (terms.bound().map(|bound| (0.999..=1.0).contains(&bound.bits_per_second)), terms.monthly_bytes())
    };
    let month = |bytes_per_second: u64| 2 * bytes_per_second * 30 * 86_400;
    assert_eq!(of("constant"), (Some(true), (month(25_000_000), month(25_000_000))));
    assert_eq!(of("schedule"), (Some(true), (month(5_500_000), month(5_500_000))));
    assert_eq!(of("adaptive"), (Some(true), (month(195_375), month(25_000_000))));
    assert_eq!(of("unshaped"), (None, (month(880), month(25_000_000))));
}

#[test]
fn a_schedule_wraps_at_midnight_and_follows_summer_time() {
    let periods = json!([{ "from": "8:00", "rate": "80Mbit" }, { "from": "18:00", "rate": "8Mbit" }]);
    let changes = [
        ("leakage.policy", json!("schedule")),
        ("leakage.schedule", periods),
        ("leakage.timeZone", json!("Europe/Berlin")),
    ];
    let Shaping::Schedule(schedule) = terms(&changes).unwrap().tunnels[0].shaping.clone() else { panic!() };
    for (time, megabits) in
        [("01-10T06:59:59", 8), ("01-10T07:00:00", 80), ("07-10T06:00:00", 80), ("07-10T16:00:00", 8)]
    {
        assert_eq!(
            schedule.rate_at(format!("2026-{time}Z").parse().unwrap()),
            Rate(megabits * 1_000_000),
            "{time}"
        );
    }
}

#[test]
fn a_default_route_owns_only_what_is_left() {
    assert!(terms(&[("peers.b.subnets", json!(["0.0.0.0/0", "::/0"])), peer_c()]).is_ok());
    let subnet = |text: &str| Subnet(text.parse().unwrap());
    let owners = Owners::new([(subnet("0.0.0.0/0"), Owner::Peer(1)), (subnet("10.1.0.0/24"), Owner::Lan)]);
    let found = ["10.0.255.255", "10.1.0.0", "10.1.0.255", "10.1.1.0", "::1"]
        .map(|address| owners.of(address.parse().unwrap()));
    assert_eq!(found, [Some(Owner::Peer(1)), Some(Owner::Lan), Some(Owner::Lan), Some(Owner::Peer(1)), None]);
}

#[test]
fn timing_that_lets_load_show_needs_the_waiver_and_has_no_bound() {
    assert!(
        check(&[]).is_ok_and(|checked| checked.warnings.is_empty() && checked.options.unbounded().is_none())
    );
    for (option, value) in
        [("tick", "125us"), ("jitter", "0s"), ("spin", "450us"), ("spin", "0s"), ("turn", "0s")]
    {
        let pacer = |waived: bool| [("pacer", json!({ option: value, "waiveTiming": waived }))];
        let refusal = check(&pacer(false)).err().unwrap();
        assert!(
            refusal.contains(&format!("pacer.{option} = \"{value}\"")) && refusal.contains("waiveTiming"),
            "{refusal}"
        );
        assert!(check(&pacer(true)).unwrap().options.unbounded().is_some());
    }
}

#[test]
fn a_wan_that_others_use_has_no_bound() {
    for change in [("wan.shared", json!(true)), ("wan.forwardFrom", json!(["guest0"]))] {
        assert!(
            check(std::slice::from_ref(&change)).unwrap().options.unbounded().unwrap().contains(change.0)
        );
    }
}

#[test]
fn a_budget_must_leave_room_for_a_missed_deadline() {
    let refusal =
        check(&[("leakage.policy", json!("constant")), ("leakage.budget", json!(0))]).err().unwrap();
    assert!(refusal.contains("leakage.budget = 0") && refusal.contains("raise it"), "{refusal}");
}

#[test]
fn the_pacer_gets_the_last_core_with_its_sibling_or_the_machine_is_too_small() {
    let choose = |changes: &[(&str, Value)], count: u16| {
        Placement::choose(&terms(changes).unwrap(), &(0..count).collect(), |core| {
            [core % (count / 2), core % (count / 2) + count / 2].into()
        })
    };
    assert_eq!(choose(&[], 4), Placement { pacers: vec![3], reserved: [1, 3].into(), others: [0, 2].into() });
    assert_eq!(choose(&[("pacer.cpu", json!(2))], 8).reserved, [2, 6].into());
    assert!(
        choose(&[], 4).flaw().is_none() && choose(&[], 2).flaw().unwrap().contains("another physical core")
    );
    assert!(choose(&[("pacer.waiveTiming", json!(true))], 4).reserved.is_empty());
}

#[test]
fn management_cannot_be_a_device_that_is_no_port() {
    for name in ["vpnguard0", "lo"] {
        let mut tree = example(&[]);
        tree["management"] = json!({ "interface": name });
        assert!(read(tree.to_string().as_bytes()).err().unwrap().contains("management.interface"));
    }
}
