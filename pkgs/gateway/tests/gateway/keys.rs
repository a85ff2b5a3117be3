//! Key files, as people save them.

use vpnguard_gateway::{options::identity::Identity, psk};
use vpnguard_options::{Text, secret};

#[test]
fn a_key_is_the_same_however_it_was_saved() {
    for saved in ["{}", "{}\n", "{}\r\n", "\u{feff}{}\r\n", "\n\n{}\n\n", " {}\t\r"] {
        let key = psk::psk(saved.replace("{}", "correct horse battery").as_bytes()).unwrap();
        assert_eq!(&key[..], b"correct horse battery");
    }
}

#[test]
fn a_bad_key_file_is_refused_with_its_cause() {
    let cases: [(&[u8], &str); 5] = [
        (b"", "under 16"),
        (b"short\n", "under 16"),
        (b"0123456789abcdef\n0123456789abcdef", "several lines"),
        (b"0\x001\x00", "not text"),
        (b"0123456789abcdef\x80", "not text"),
    ];
    for (bytes, cause) in cases {
        assert!(psk::psk(bytes).unwrap_err().contains(cause), "{cause}");
    }
}

/// Both ends must derive the same name, across releases too.
#[test]
fn the_identity_of_a_key_is_fixed() {
    assert_eq!(psk::psk_identity(b"0123456789abcdef"), "997be512e5cea55689e332e7.vpnguard");
}

#[test]
fn pem_bundles_are_split_and_cleaned() {
    let block = |label: &str| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
    let bundle = format!("\u{feff}subject=x\n{0}\n{1}{0}", block("CERTIFICATE"), block("EC PRIVATE KEY"))
        .replace('\n', "\r\n");
    let read = |text: &str, label| {
        secret::pem_blocks(text.as_bytes(), label).map(|all| Vec::from_iter(all.iter().map(|b| b.to_vec())))
    };
    assert_eq!(read(&bundle, "CERTIFICATE"), Ok(vec![block("CERTIFICATE").into_bytes(); 2]));
    assert_eq!(read(&bundle, "PRIVATE KEY"), Ok(vec![block("EC PRIVATE KEY").into_bytes()]));
    assert!(read(&block("ENCRYPTED PRIVATE KEY"), "PRIVATE KEY").unwrap_err().contains("passphrase"));
    assert!(read(&bundle[..bundle.len() - 30], "CERTIFICATE").unwrap_err().contains("cut short"));
}

#[test]
fn a_name_is_the_same_in_every_spelling_and_no_other() {
    let groups: [&[&str]; 6] = [
        &[
            "C=US, ST=New York, O=Example, Inc., CN=a, E=it@example.org",
            r"emailAddress=it@example.org,CN=a,O=Example\, Inc.,ST=New York,C=US",
            "/C=US/ST=New York/O=Example, Inc./CN=a/emailAddress=it@example.org",
            r#"subject=C = US, ST = New York, O = "Example, Inc.", CN = a, emailAddress = it@example.org"#,
            r"email=IT@example.org; cn=A + o=example\2C inc.; S=new  york; 2.5.4.6=us",
        ],
        &["O=Müller, CN=a", r"O=M\C3\BCller, CN=a", r"/O=M\xC3\xBCller/CN=a"],
        &[r#"O="Müller, CN=a""#, r"O=Müller\, CN=a"],
        &["a.example.org", "DNS:A.Example.org", "@a.example.org", "a.example.org."],
        &["it@example.org", "email:IT@example.org"],
        &["2001:db8::1", "IP:2001:DB8:0::1", "IP Address:2001:db8::1"],
    ];
    let name = |text: &str| Identity::parse(text).unwrap_or_else(|| panic!("{text} is refused")).name;
    for (index, group) in groups.iter().enumerate() {
        group.iter().for_each(|text| assert_eq!(name(text), name(group[0]), "{text}"));
        groups[..index].iter().for_each(|other| assert_ne!(name(other[0]), name(group[0])));
    }
    for many in
        ["%any", "CN=*", "*.example.org", "0.0.0.0", "10.0.0.0/8", "dns:^a.+$", "O=\"open", "", "DNS:"]
    {
        assert_eq!(Identity::parse(many), None, "{many}");
    }
}
