//! Lists of addresses, in the forms in which they are published.

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};
use std::{borrow::Cow, net::IpAddr, net::SocketAddr};

pub const MAX_FILE: usize = 64 << 20;
pub const MAX_ENTRIES: usize = 1_000_000;

/// Lines that may come before the first entry and be no comment.
const MAX_HEADING: usize = 20;
const USUAL: &str = "begin it with one whole address, prefix or range, or with #";

#[derive(Debug, PartialEq)]
pub enum Content {
    /// Not even a comment.
    Blank,
    List,
}

/// Some publishers pad each number with zeros, and mean it as decimal.
fn address(word: &str) -> Option<IpAddr> {
    let padded = || {
        let octets = word.split('.').map(|octet| octet.parse().ok().filter(|_| octet.len() == 3));
        Some(<[u8; 4]>::try_from(octets.collect::<Option<Vec<_>>>()?).ok()?.into())
    };
    word.parse().ok().or_else(padded).map(|address: IpAddr| address.to_canonical())
}

/// The length that a netmask stands for, or a wildcard mask, which is its inverse.
fn mask(word: &str) -> Option<u8> {
    let IpAddr::V4(bits) = address(word)? else { return None };
    let bits = if bits.octets()[0] == 0 { !bits } else { bits };
    ipnet::ipv4_mask_to_prefix(bits).ok().filter(|&length| length >= 8)
}

fn network(word: &str) -> Option<IpNet> {
    let Some((start, length)) = word.split_once('/') else {
        return address(word).or_else(|| Some(word.parse::<SocketAddr>().ok()?.ip())).map(IpNet::from);
    };
    let address = address(start)?;
    let is_mapped = address.is_ipv4() && start.contains(':');
    let length = length.parse().ok().or_else(|| mask(length).filter(|_| address.is_ipv4()))?;
    let found = IpNet::new(address, u8::checked_sub(length, 96 * u8::from(is_mapped))?).ok()?;
    // A download that stops within "/24" leaves "/2".
    (found.prefix_len() >= if address.is_ipv4() { 8 } else { 13 } || found == found.trunc())
        .then(|| found.trunc())
}

/// `last` may be only the last number of an IPv4 address.
fn range(first: &str, last: &str) -> Option<Vec<IpNet>> {
    let short = || address(&format!("{}.{last}", first.rsplit_once('.')?.0));
    match (address(first)?, address(last).or_else(short)?) {
        (IpAddr::V4(first), IpAddr::V4(last)) if first <= last => {
            Some(IpSubnets::from(Ipv4Subnets::new(first, last, 0)).collect())
        }
        (IpAddr::V6(first), IpAddr::V6(last)) if first <= last => {
            Some(IpSubnets::from(Ipv6Subnets::new(first, last, 0)).collect())
        }
        _ => None,
    }
}

/// Two addresses with no dash may be unrelated, so only whole blocks are taken for a range.
fn columns(first: &str, last: &str) -> Result<Vec<IpNet>, &'static str> {
    let is_block = |network: &IpNet| network.prefix_len() <= if network.addr().is_ipv4() { 24 } else { 64 };
    let found = range(first, last).filter(|all| all.len() == 1 || all.iter().all(is_block));
    found.ok_or("put a dash between the ends of a range, or each address on a line of its own")
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split(|c: char| c.is_whitespace() || c == ',' || c == '|');
    words.map(|word| word.trim_matches(['"', '\''])).filter(|word| !word.is_empty())
}

/// A semicolon starts a comment, except where a spreadsheet has put it before a number or an address.
fn with_commas(line: &str) -> Cow<'_, str> {
    let is_column = |(before, after): (&str, &str)| {
        let next = words(after.split(';').next().unwrap_or_default()).next().unwrap_or_default();
        before.ends_with(|c: char| !c.is_whitespace())
            && (next.parse::<u8>().is_ok() || network(next).is_some())
    };
    if line.split_once(';').is_some_and(is_column) { line.replace(';', ",").into() } else { line.into() }
}

/// The second column, if it could be the length of a prefix that the first begins.
fn loose_length(line: &str) -> Option<IpNet> {
    let line = with_commas(line);
    let mut words = words(&line);
    IpNet::new(address(words.next()?)?, words.next()?.parse().ok()?)
        .ok()
        .filter(|found| *found == found.trunc())
}

fn read_json(line: &str) -> Option<Vec<IpNet>> {
    let entry: serde_json::Value = serde_json::from_str(line).ok()?;
    if entry["type"] == "metadata" { Some(Vec::new()) } else { Some(vec![network(entry["cidr"].as_str()?)?]) }
}

/// PeerGuardian's form is NAME:FIRST-LAST, where the name may hold anything.
fn read_named(line: &str) -> Option<Vec<IpNet>> {
    let (first, last) = line.rsplit_once(':')?.1.split_once('-')?;
    range(first.trim(), last.trim()).filter(|_| first.contains('.'))
}

fn read_line(line: &str) -> Result<Vec<IpNet>, &'static str> {
    if line.starts_with('{') {
        return read_json(line).ok_or(USUAL);
    }
    let line = &with_commas(line);
    let text = line.split(['#', ';']).next().and_then(|text| text.split("//").next()).unwrap_or_default();
    let text = text.replace(['-', '\u{2013}'], " - ").replace(" /", "/").replace("/ ", "/");
    let words = Vec::from_iter(words(&text).take(8));
    let Some(first) = words.first() else { return Ok(Vec::new()) };
    let Some(whole) = network(first) else { return read_named(line).ok_or(USUAL) };
    let masked = |word| network(&format!("{first}/{word}")).filter(|_| mask(word).is_some());
    let (found, rest) = match words[1..] {
        ["-" | "to", last, ref rest @ ..]
            if last.starts_with(|c: char| c.is_ascii_digit()) || address(last).is_some() =>
        {
            (range(first, last).ok_or(USUAL)?, rest)
        }
        // With all bits set, it is also the end of the last range there is.
        ["255.255.255.255", ..] if whole.addr() >= IpAddr::from([224, 0, 0, 0]) && whole.addr().is_ipv4() => {
            (columns(first, words[1])?, &words[2..])
        }
        ["mask" | "netmask", word, ref rest @ ..] | [word, ref rest @ ..] if masked(word).is_some() => {
            (Vec::from_iter(masked(word)), rest)
        }
        [last, ref rest @ ..] if address(last).is_some() => (columns(first, last)?, rest),
        [_, ..]
            if whole.prefix_len() > 8 && (whole.addr().is_unspecified() || whole.addr().is_loopback()) =>
        {
            return Err("this is a hosts file, which lists names; use a list of addresses");
        }
        ref rest => (vec![whole], rest),
    };
    match rest.first().and_then(|word| network(word)) {
        Some(_) => Err("it has a further address, which would be left out; put each on a line of its own"),
        None => Ok(found),
    }
}

/// A title or a row of column names has no address in it, nor anything like one.
fn is_heading(line: &str) -> bool {
    let is_numeric =
        |word: &str| word.matches('.').count() >= 3 || word.contains("::") || word.matches(':').count() > 2;
    let mut parts = line.split(|c: char| !c.is_ascii_hexdigit() && c != '.' && c != ':');
    !line.starts_with(['<', '{'])
        && !line.starts_with(|c: char| c.is_ascii_digit())
        && !parts.any(|part| is_numeric(part) && part.contains(|c: char| c.is_ascii_digit()))
}

/// Adds a file's entries to `out`, or says what is wrong with it.
pub fn read(bytes: &[u8], out: &mut Vec<IpNet>) -> Result<Content, String> {
    if bytes.len() > MAX_FILE {
        return Err(format!("the file is over {} MiB; is it the right one?", MAX_FILE >> 20));
    }
    if [&b"\x1f\x8b"[..], b"PK\x03", b"BZh", b"\xfd7z", b"\x28\xb5\x2f"]
        .iter()
        .any(|magic| bytes.starts_with(magic))
    {
        return Err("the file is compressed; unpack it".into());
    }
    // Lines may end in any way.
    let text = vpnguard_options::read::text(bytes).replace("\r\n", "\n");
    let (before, mut heading, mut content) = (out.len(), Vec::new(), Content::Blank);
    // A second column may be a count. It is no coincidence if it fits every line as a prefix length.
    let (mut all_fit, mut first_loose) = (true, None);
    for (line, number) in text.split(['\n', '\r']).zip(1..) {
        let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if !line.is_empty() {
            content = Content::List;
        }
        match read_line(line) {
            Ok(found) => {
                if all_fit && !found.is_empty() {
                    let loose = loose_length(line);
                    all_fit = loose.is_some();
                    first_loose =
                        first_loose.or(loose.filter(|loose| *loose != found[0]).map(|loose| (number, loose)));
                }
                out.extend(found)
            }
            Err(remedy) => {
                let complaint =
                    format!("line {number} is {:?}; {remedy}", String::from_iter(line.chars().take(60)));
                if out.len() > before || heading.len() == MAX_HEADING || !is_heading(line) {
                    return Err(complaint);
                }
                heading.push(complaint);
            }
        }
        if out.len() > MAX_ENTRIES {
            return Err(format!("the list passes {MAX_ENTRIES} entries at line {number}; use a shorter one"));
        }
    }
    if let Some((number, loose)) = first_loose.filter(|_| all_fit) {
        return Err(format!(
            "line {number} seems to have a prefix length in a column of its own; write {loose}"
        ));
    }
    // Words with no entry after them may be a server's error message.
    heading.into_iter().next().filter(|_| out.len() == before).map_or(Ok(content), Err)
}
