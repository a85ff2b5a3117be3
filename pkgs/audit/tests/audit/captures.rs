//! Reading files in each of the forms that tools save.

use etherparse::PacketBuilder;
use rand::{Rng, SeedableRng, rngs::StdRng};
use vpnguard_audit::capture::{self, Ending, Seen};

const SECONDS: u32 = 1_800_000_000;
const MICROS: u32 = 250_000;

fn packet(ipv6: bool) -> Vec<u8> {
    let ip = match ipv6 {
        true => PacketBuilder::ipv6([1; 16], [2; 16], 61),
        false => PacketBuilder::ipv4([192, 0, 2, 1], [192, 0, 2, 2], 61),
    };
    let (mut bytes, esp) = (Vec::new(), [&[0, 0, 1, 0, 0, 0, 0, 7][..], &[9; 992]].concat());
    ip.udp(4500, 4500).write(&mut bytes, &esp).unwrap();
    // As with `tcpdump -s`.
    bytes[..81].into()
}

/// Each link type, with what comes before the IP packet.
fn links(ipv6: bool) -> Vec<(u32, Vec<u8>)> {
    let kind: &[u8] = if ipv6 { &[0x86, 0xdd] } else { &[8, 0] };
    vec![
        (1, [&[2; 12], kind].concat()),
        (1, [&[2; 12][..], &[0x81, 0, 0, 5], kind].concat()),
        (1, [&[2; 12][..], &[0x88, 0xa8, 0, 9, 0x81, 0, 0, 5], kind].concat()),
        (1, [&[2; 12][..], &[0x88, 0x64, 0x11, 0, 0, 1, 4, 0, 0, if ipv6 { 0x57 } else { 0x21 }]].concat()),
        (113, [&[0; 14], kind].concat()),
        (113, [&[0; 14][..], &[0x81, 0, 0, 5], kind].concat()),
        (276, [kind, &[0; 18]].concat()),
        (101, Vec::new()),
    ]
}

fn words(big: bool, words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| if big { word.to_be_bytes() } else { word.to_le_bytes() }).collect()
}

fn halves(big: bool, first: u32, second: u32) -> u32 {
    if big { first << 16 | second } else { second << 16 | first }
}

fn pcap(big: bool, nanos: bool, link: u32, frame: &[u8]) -> Vec<u8> {
    let (magic, fraction) = if nanos { (0xa1b2_3c4d, MICROS * 1000) } else { (0xa1b2_c3d4, MICROS) };
    let head = [magic, halves(big, 2, 4), 0, 0, 128, link, SECONDS, fraction, frame.len() as u32, 1100];
    [&words(big, &head), frame].concat()
}

fn pcapng(big: bool, nanos: bool, link: u32, frame: &[u8]) -> Vec<u8> {
    let block = |kind: u32, body: &[u8]| {
        let length = body.len().next_multiple_of(4) as u32 + 12;
        [&words(big, &[kind, length]), body, &[0; 3][..body.len().wrapping_neg() % 4], &words(big, &[length])]
            .concat()
    };
    let resolution = if nanos { vec![halves(big, 9, 1), if big { 9 << 24 } else { 9 }, 0] } else { vec![] };
    let time = (u64::from(SECONDS) * 1_000_000 + u64::from(MICROS)) * if nanos { 1000 } else { 1 };
    let head = words(big, &[1, (time >> 32) as u32, time as u32, frame.len() as u32, 1100]);
    [
        block(0x0a0d_0d0a, &words(big, &[0x1a2b_3c4d, halves(big, 1, 0), !0, !0])),
        // An interface of a kind that cannot be read, and has no packets.
        block(1, &words(big, &[halves(big, 127, 0), 0])),
        block(1, &words(big, &[&[halves(big, link, 0), 128], resolution.as_slice()].concat())),
        block(0x1234, &[5; 8]),
        block(6, &[&head, frame].concat()),
    ]
    .concat()
}

fn read(file: &[u8]) -> Result<(Vec<Seen>, Ending), String> {
    let mut all = Vec::new();
    let ending = capture::read(file, &mut |seen| {
        all.push(seen);
        Ok(())
    })?;
    Ok((all, ending))
}

fn every_form(ipv6: bool) -> Vec<Vec<u8>> {
    let mut files = Vec::new();
    for (link, header) in links(ipv6) {
        for (big, nanos) in [(false, false), (false, true), (true, false), (true, true)] {
            files.extend(
                [pcap, pcapng].map(|save| save(big, nanos, link, &[header.clone(), packet(ipv6)].concat())),
            );
        }
    }
    files
}

#[test]
fn every_form_gives_the_same_packet() {
    for (ipv6, size) in [(false, 1028), (true, 1048)] {
        for (number, file) in every_form(ipv6).iter().enumerate() {
            let (seen, ending) = read(file).unwrap();
            let seen = Vec::from_iter(
                seen.iter().map(|seen| (seen.time, seen.size, seen.ttl, seen.source_port, seen.esp)),
            );
            let expected = (1_800_000_000_250_000_000, size, 61, 4500, Some((256, 7)));
            assert_eq!((seen, ending), (vec![expected], Ending::Whole), "form {number}");
        }
    }
}

#[test]
fn a_file_that_is_still_being_written_is_read_up_to_its_end() {
    for file in &every_form(false)[..2] {
        assert_eq!(read(&file[..file.len() - 5]), Ok((vec![], Ending::CutShort)));
    }
}

#[test]
fn other_files_get_a_message_that_names_the_cause() {
    let wireless = pcap(false, false, 127, &[0; 40]);
    for (file, cause) in [
        (&b""[..], "empty"),
        (&[0x1f, 0x8b, 8, 0], "compressed"),
        (&[b'x'; 99], "neither"),
        (&wireless, "link type is 127"),
    ] {
        assert!(read(file).unwrap_err().contains(cause), "{cause}");
    }
}

#[test]
fn damage_never_panics_or_invents_packets() {
    let mut random = StdRng::seed_from_u64(1);
    for mut file in every_form(false).into_iter().chain(every_form(true)).cycle().take(1000) {
        let at = random.random_range(0..file.len());
        file[at] = random.random();
        assert!(read(&file).map_or(0, |(seen, _)| seen.len()) <= 1);
    }
}

#[test]
fn a_block_shorter_than_its_frame_is_damage() {
    for length in 0..12 {
        let file = [&every_form(false)[1][..], &[1, 0, 0, 0x80, length, 0, 0, 0], &[0; 8]].concat();
        let result = read(&file);
        assert!(result.as_ref().is_err_and(|error| error.contains("damaged")), "{length}: {result:?}");
    }
}
