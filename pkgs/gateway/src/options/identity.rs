//! What a gateway is called, however that is spelled.

use openssl::{asn1::Asn1Object, nid::Nid, x509::X509NameRef, x509::X509Ref};
use std::{fmt, net::IpAddr};
use vpnguard_options::{Text, made_of, text_serde};

/// Attributes as Windows, strongSwan and people write them, and as OpenSSL knows them.
const ALIASES: [(&str, &str); 12] = [
    ("S", "ST"),
    ("E", "emailAddress"),
    ("EMAIL", "emailAddress"),
    ("EMAILADDRESS", "emailAddress"),
    ("SERIALNUMBER", "serialNumber"),
    ("POSTALCODE", "postalCode"),
    ("STREET", "street"),
    ("UID", "UID"),
    ("T", "title"),
    ("G", "GN"),
    ("I", "initials"),
    ("D", "description"),
];

/// Two are equal if they name the same thing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// A host name or an e-mail address, in lower case.
    Plain(String),
    Address(IpAddr),
    /// A distinguished name's attributes. They are sorted, since tools print them in either order.
    Subject(Vec<(i32, String)>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// As it was written, less a label such as "DNS:".
    text: String,
    pub name: Name,
}

fn without<'a>(text: &'a str, labels: &[&str]) -> &'a str {
    let rest = |label: &&str| {
        text.split_at_checked(label.len())
            .filter(|(start, _)| start.eq_ignore_ascii_case(label))
            .map(|both| both.1)
    };
    labels.iter().find_map(rest).unwrap_or(text).trim_start()
}

/// The attribute that `text` starts with, and what follows its '='.
fn attribute(text: &str) -> Option<(Nid, &str)> {
    let (word, rest) = text.split_once('=')?;
    let word = without(word.trim(), &["OID."]);
    let upper = word.to_uppercase();
    let alias = ALIASES.iter().find(|(alias, _)| *alias == upper).map(|(_, known)| *known);
    let spellings =
        alias.into_iter().chain([word, &upper, &word.to_lowercase()]).map(String::from).collect::<Vec<_>>();
    let nid = spellings
        .iter()
        .filter(|word| made_of(word, 64, "."))
        .find_map(|word| Asn1Object::from_str(word).ok())?
        .nid();
    (nid != Nid::UNDEF).then_some((nid, rest))
}

fn folded(value: &str) -> String {
    Vec::from_iter(value.split_whitespace()).join(" ").to_lowercase()
}

/// A separator ends a value only if an attribute follows it, so `O=Example, Inc.` needs no quotes.
fn value(mut rest: &str) -> Option<(String, &str)> {
    let (mut bytes, mut is_quoted) = (Vec::new(), false);
    while let Some(letter) = rest.chars().next() {
        rest = &rest[letter.len_utf8()..];
        match letter {
            '"' => is_quoted = !is_quoted,
            ',' | ';' | '+' | '/' if !is_quoted && attribute(rest).is_some() => break,
            '\\' => {
                let digits = rest.strip_prefix('x').unwrap_or(rest);
                let escaped;
                (escaped, rest) = match digits.get(..2).and_then(|pair| hex::decode(pair).ok()) {
                    Some(byte) => (byte, &digits[2..]),
                    None => (rest.get(..1)?.into(), &rest[1..]),
                };
                bytes.extend(escaped);
            }
            _ => bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    Some((folded(str::from_utf8(&bytes).ok().filter(|_| !is_quoted)?), rest))
}

fn subject(text: &str) -> Option<Name> {
    let (mut rest, mut attributes) = (text.trim_start_matches('/'), Vec::new());
    while !rest.is_empty() {
        let (nid, after) = attribute(rest)?;
        let (value, after) = value(after)?;
        attributes.push((nid.as_raw(), value));
        rest = after;
    }
    attributes.sort();
    Some(Name::Subject(attributes))
}

fn plain(text: &str) -> Name {
    Name::Plain(text.trim_end_matches('.').to_lowercase())
}

impl Text for Identity {
    const EXPECTED: &'static str =
        "a host name, an address, an e-mail address or a distinguished name, with no wildcard";

    /// strongSwan reads '*', '%', the zero address, a subnet and a range as matching many identities.
    fn parse(text: &str) -> Option<Self> {
        let text = without(text, &["subject=", "subject:", "DNS:", "IP Address:", "IP:", "email:", "@"]);
        let is_range = text.trim_end_matches('.').split('-').all(|end| end.parse::<IpAddr>().is_ok());
        let name = match text.parse::<IpAddr>() {
            _ if text.len() > 1024 || text.contains(|letter: char| letter == '*' || letter.is_control()) => {
                None
            }
            Ok(address) => (!address.is_unspecified()).then_some(Name::Address(address)),
            // With a shared key, any such label will do.
            Err(_) if text.contains('=') => {
                subject(text).or_else(|| made_of(text, 255, "-_.@=, '()+/&").then(|| plain(text)))
            }
            Err(_) => (made_of(text, 255, "-_.@+") && !is_range).then(|| plain(text)),
        };
        Some(Self { text: text.into(), name: name? })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}

text_serde!(Identity);

fn attributes(name: &X509NameRef) -> impl Iterator<Item = (Nid, String)> {
    name.entries().map(|entry| (entry.object().nid(), entry.data().to_string().unwrap_or_default()))
}

/// For people. It is safe in a log, and reads back as an id.
pub fn written(name: &X509NameRef) -> String {
    let one = |(nid, value): (Nid, String)| {
        format!("{}={}", nid.short_name().unwrap_or("?"), value.replace(char::is_control, "?"))
    };
    Vec::from_iter(attributes(name).map(one)).join(", ")
}

impl Name {
    /// All that a certificate is for, its subject last.
    pub fn all_in(certificate: &X509Ref) -> Vec<Self> {
        let (mut names, mut has_host) = (Vec::new(), false);
        for name in certificate.subject_alt_names().iter().flatten() {
            has_host |= name.dnsname().is_some();
            let bytes = name.ipaddress().unwrap_or_default();
            let address = <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            names.extend(address.ok().map(Self::Address).or(name.dnsname().or(name.email()).map(plain)));
        }
        let mut subject = Vec::new();
        for (nid, value) in attributes(certificate.subject_name()) {
            // RFC 6125, 6.4.4: the common name counts only where no host name is listed.
            if nid == Nid::COMMONNAME && !has_host && made_of(&value, 255, "-_.") {
                names.push(plain(&value));
            }
            subject.push((nid.as_raw(), folded(&value)));
        }
        subject.sort();
        names.push(Self::Subject(subject));
        names
    }

    /// Its letters and digits, which are the same at both ends of a tunnel.
    pub fn essence(&self) -> String {
        let text = match self {
            Self::Plain(text) => text.clone(),
            Self::Address(address) => address.to_string(),
            Self::Subject(attributes) => attributes.iter().map(|(_, value)| value.as_str()).collect(),
        };
        text.replace(|letter: char| !letter.is_alphanumeric(), "")
    }
}

/// What a certificate is for, as one would write it in an `id`.
pub fn listed(certificate: &X509Ref) -> String {
    let text = |name| match name {
        Name::Plain(text) => text.escape_debug().to_string(),
        Name::Address(address) => address.to_string(),
        Name::Subject(_) => format!("\"{}\"", written(certificate.subject_name())),
    };
    Vec::from_iter(Name::all_in(certificate).into_iter().rev().take(8).rev().map(text)).join(" or ")
}
