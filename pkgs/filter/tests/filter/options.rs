//! The filter's options and lists.

use serde_json::{Value, json};
use vpnguard_filter::{blocklist, options::Filter};
use vpnguard_options::{Checked, File};

fn read(bytes: &[u8]) -> Result<String, String> {
    let mut all = Vec::new();
    blocklist::read(bytes, &mut all)?;
    Ok(Vec::from_iter(all.iter().map(ToString::to_string)).join(" "))
}

#[test]
fn lists_are_read_as_they_are_published() {
    let lines = [
        "; a header",
        "",
        "192.0.2.0/24 ; SBL1",
        "  198.51.100.7\t5 # seen 2026-01-01",
        "2001:DB8::1/32,\"a name\"",
        "\"::ffff:203.0.113.9\"",
        "10.0.0.2 - 10.0.0.4",
        "10.1.0.0\t10.1.0.255\t24",
        "// more",
        r#"{"cidr":"10.2.0.0/16","sblid":"SBL2"}"#,
        r#"{"type":"metadata","records":1}"#,
    ];
    let expected = "192.0.2.0/24 198.51.100.7/32 2001:db8::/32 203.0.113.9/32 10.0.0.2/31 10.0.0.4/32 10.1.0.0/24 10.2.0.0/16";
    for (start, end) in [("", "\n"), ("\u{feff}", "\r\n"), ("", "\r")] {
        assert_eq!(read(format!("{start}{}", lines.join(end)).as_bytes()).as_deref(), Ok(expected));
    }
    let utf16 =
        Vec::from_iter(format!("\u{feff}{}", lines.join("\r\n")).encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(read(&utf16).as_deref(), Ok(expected));
    assert_eq!(read(b"# caf\xe9\n10.0.0.1").as_deref(), Ok("10.0.0.1/32"));
}

#[test]
fn a_line_means_what_its_publisher_means() {
    for (line, expected) in [
        ("198.51.100.0 255.255.255.0", "198.51.100.0/24"),
        ("198.51.100.0/255.255.254.0", "198.51.100.0/23"),
        ("198.51.100.0 netmask 255.255.255.128", "198.51.100.0/25"),
        ("198.51.100.0,0.0.0.255", "198.51.100.0/24"),
        ("198.51.100.7 255.255.255.255", "198.51.100.7/32"),
        ("198.51.100.7 0.0.0.0", "198.51.100.7/32"),
        ("240.0.0.0 255.255.255.255", "240.0.0.0/4"),
        ("198.51.100.0 /24", "198.51.100.0/24"),
        ("198.51.100.0 / 24", "198.51.100.0/24"),
        ("198.51.100.0;198.51.100.255;ZZ", "198.51.100.0/24"),
        ("198.51.100.0;255.255.255.0;ZZ", "198.51.100.0/24"),
        ("198.51.100.0 to 198.51.100.255", "198.51.100.0/24"),
        ("198.51.100.0;a scanner;10.0.0.1", "198.51.100.0/32"),
        ("198.51.100.0,24\n198.51.100.7,3", "198.51.100.0/32 198.51.100.7/32"),
        ("198.51.100.8-11", "198.51.100.8/30"),
        ("198.51.100.8 \u{2013} 198.51.100.11", "198.51.100.8/30"),
        ("198.51.100.7 - a scanner", "198.51.100.7/32"),
        ("198.51.100.7,2026-01-01", "198.51.100.7/32"),
        ("198.51.100.7|ssh", "198.51.100.7/32"),
        ("198.51.100.7\u{a0}ssh", "198.51.100.7/32"),
        ("198.51.100.7:8080", "198.51.100.7/32"),
        ("[2001:db8::7]:443", "2001:db8::7/128"),
        ("::ffff:198.51.100.0/120", "198.51.100.0/24"),
        ("198.051.100.000 - 198.051.100.255 , 000 , a name", "198.51.100.0/24"),
        ("Bad Inc, R&D: labs:198.51.100.0-198.51.100.255", "198.51.100.0/24"),
        ("\"10.0.1.0\",\"10.0.3.255\",\"ZZ\"", "10.0.1.0/24 10.0.2.0/23"),
    ] {
        assert_eq!(read(line.as_bytes()).as_deref(), Ok(expected), "{line}");
    }
}

#[test]
fn a_title_and_column_names_are_passed_over_but_an_error_page_is_not() {
    let headed = "Bad hosts, v1.2 (2026-01-01 10:00:00)\n=====\n\"ip\",\"first seen\"\n198.51.100.7,today\n";
    assert_eq!(read(headed.as_bytes()).as_deref(), Ok("198.51.100.7/32"));
    for text in [
        "Too many requests\n",
        "<html>\n198.51.100.7\n",
        "198.51.100\n10.0.0.1",
        "add set 10.0.0.1\n10.0.0.2",
    ] {
        assert!(read(text.as_bytes()).unwrap_err().starts_with("line 1 is"), "{text}");
    }
    let content = |text: &str| blocklist::read(text.as_bytes(), &mut Vec::new());
    assert_eq!(
        [content("\u{feff} \r\n"), content("# none\n")],
        [Ok(blocklist::Content::Blank), Ok(blocklist::Content::List)]
    );
}

#[test]
fn a_bad_list_is_refused_with_its_line() {
    for line in [
        "10.0.0.256",
        "10.0.0.0/33",
        "<html>",
        "10.0.0.9-10.0.0.1",
        "10.0.0.0/8 11.0.0.0/8",
        "{}",
        "::1 10.0.0.1",
        "10.0.0.7 198.51.100.9",
        "10.0.0.2,10.0.0.3,10.0.0.4",
        "10.0.0.0 255.0.255.0",
        "10.0.0.9-3",
        "010.0.0.1",
        "0.0.0.0 ads.example.org",
        "!10.0.0.1",
        "ip,count",
        "10.0.0.2;10.0.0.7;10.0.1.9",
        "198.51.100.0/2",
    ] {
        let error = read(format!("10.0.0.1\r\n\r\n{line}\r\n").as_bytes()).unwrap_err();
        assert!(error.starts_with(&format!("line 3 is {line:?}")), "{error}");
    }
    for text in ["net,bits\n10.0.0.1,32\n198.51.100.0,24", "net;bits\n10.0.0.1;32\n198.51.100.0;24;ZZ"] {
        assert!(read(text.as_bytes()).unwrap_err().ends_with("write 198.51.100.0/24"));
    }
    assert!(read(b"\x1f\x8b\x08").unwrap_err().contains("compressed"));
    assert!(read("::1-ffff::\n".repeat(10_000).as_bytes()).unwrap_err().contains("1000000 entries"));
}

fn judge(tree: &Value) -> Result<Checked<Filter>, String> {
    Checked::of(&File::parse(tree.to_string().as_bytes())?).map_err(|error| error.to_string())
}

fn refusal(change: &Value) -> String {
    let mut filter = json!({ "enable": true, "interfaces": ["wan0"] });
    filter.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
    let gateway = json!({ "enable": true, "wan": { "interface": "wan0" }, "lan": { "interface": "lan0", "subnets": [] }, "leakage": {} });
    judge(&json!({ "filter": filter, "gateway": gateway })).err().unwrap_or_default()
}

#[test]
fn a_gateway_sends_cookies_only_on_a_shared_wan() {
    let wants = |gateway: Value| {
        let tree = json!({ "filter": { "enable": true, "interfaces": ["wan0"] }, "gateway": gateway });
        judge(&tree).unwrap().options.wants_cookies()
    };
    let gateway = |shared| json!({ "enable": true, "wan": { "interface": "wan0", "shared": shared } });
    assert_eq!([json!({ "enable": false }), gateway(false), gateway(true)].map(wants), [true, false, true]);
}

#[test]
fn a_bad_option_is_named_with_its_value_and_the_remedy() {
    assert_eq!(refusal(&json!({ "limits": { "source": { "burst": "1s" } } })), "");
    for (change, expected) in [
        (json!({ "interfaces": ["lo"] }), "interfaces[0] = \"lo\": this interface is reserved"),
        (json!({ "interfaces": ["wan0", "lan0"] }), "interfaces[1] = \"lan0\": the LAN would share"),
        (json!({ "interfaces": ["a", "a"] }), "interfaces[1] = \"a\": it is listed twice"),
        (json!({ "deny": ["example.org"] }), "deny[0] = \"example.org\": write an address or a prefix"),
        (
            json!({ "limits": { "source": { "packetsPerSecond": 0 } } }),
            "limits.source.packetsPerSecond = 0: choose",
        ),
        (json!({ "limits": { "prefix": { "ipv6Length": 65 } } }), "limits.prefix.ipv6Length = 65: choose"),
        (json!({ "bans": { "time": "48h" } }), "bans.maxTime = \"24h\": choose a value from 48h"),
        (json!({ "tables": { "flows": 5 } }), "tables.flows = 5: choose"),
        (json!({ "mode": "offload" }), "mode = \"offload\": write \"auto\""),
    ] {
        let refusal = refusal(&change);
        assert!(refusal.starts_with(&format!("services.vpnguard.filter.{expected}")), "{refusal}");
    }
}
