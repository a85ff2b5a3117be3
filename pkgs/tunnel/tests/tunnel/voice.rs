//! Frames that are no cells: when they leave, and what is in them.

use crate::sim::{PORT, packet};
use vpnguard_options::{MICROSECOND, MILLISECOND, Nanos};
use vpnguard_tunnel::voice::rounds::{self, Lane, MARGIN, NOTICE, ROUND, Rounds};
use vpnguard_tunnel::voice::{drafts, outbox::Outbox};
use vpnguard_tunnel::wire::ip::{self, Packet, UDP};
use vpnguard_tunnel::wire::offload;
use vpnguard_tunnel::wire::outer::{Frame, Header, LONGEST_PREFIX, Path, Port};

const LANE: Lane = Lane::Frames(0);

fn frame(flow: u16, fill: u8) -> Frame {
    Frame { port: PORT, bytes: [&[0; 14][..], &packet(100, false, flow, fill)].concat() }
}

/// The WAN aims a question at one place in each round. How much likelier is the later round when the LAN delays it?
fn advantage(round_of: impl Fn(Nanos) -> u64, aim: Nanos, delay: Nanos) -> f64 {
    let moved =
        (0..4000).filter(|round| round_of(round * ROUND + aim + delay) != round_of(round * ROUND + aim));
    moved.count() as f64 / 4000.0
}

#[test]
fn no_aim_tells_a_late_question_from_a_prompt_one() {
    let (rounds, delay) = (Rounds::new([1; 32]), 200 * MICROSECOND);
    let aims = || (1..=10).map(|step| step * ROUND / 10 - delay / 2);
    let best = |round_of: &dyn Fn(Nanos) -> u64| {
        aims().map(|aim| advantage(round_of, aim, delay)).fold(0.0, f64::max)
    };
    assert!(best(&|time| rounds.of(LANE, time)) < 0.01);
    // A cut-off that the WAN knows would tell it every time.
    assert_eq!(best(&|time| time / ROUND), 1.0);
}

#[test]
fn each_lane_and_each_gateway_has_its_own_cut_offs() {
    let cuts =
        |secret, lane| Vec::from_iter((0..20).map(|round| Rounds::new([secret; 32]).cut_off(lane, round)));
    assert!(cuts(1, LANE) != cuts(2, LANE) && cuts(1, LANE) != cuts(1, Lane::Frames(1)));
}

#[test]
fn within_a_round_neither_the_moment_nor_the_order_of_flows_shows() {
    let rounds = Rounds::new([1; 32]);
    let cut = rounds.cut_off(LANE, 5);
    let leaving = |posts: [(Nanos, u16, u8); 3]| {
        let mut outbox = Outbox::new(rounds.clone(), [2; 32]);
        posts
            .into_iter()
            .for_each(|(cause, flow, fill)| assert!(outbox.post(LANE, 9, cause, frame(flow, fill))));
        assert!(outbox.close(rounds::closes(5) - 1).is_empty());
        outbox.close(rounds::closes(5))
    };
    let early = leaving([
        (cut - 9 * MILLISECOND, 1, 1),
        (cut - 8 * MILLISECOND, 1, 2),
        (cut - 7 * MILLISECOND, 2, 3),
    ]);
    assert_eq!(early, leaving([(cut - 3, 2, 3), (cut - 1, 1, 2), (cut - 2, 1, 1)]));
    assert!(
        early.len() == 3 && early.iter().all(|(at, _)| (cut + MARGIN + NOTICE..cut + 3 * ROUND).contains(at))
    );
    let of_first = early.iter().filter(|(_, one)| one.bytes[35] == 1).map(|(_, one)| one.bytes[99]);
    assert!(of_first.eq([1, 2]));
}

#[test]
fn a_flood_of_one_kind_is_cut_short_and_takes_no_room_from_another() {
    let mut outbox = Outbox::new(Rounds::new([1; 32]), [2; 32]);
    assert_eq!((0..1000).filter(|&flow| outbox.post(LANE, 16, 0, frame(flow, 0))).count(), 16);
    assert!(outbox.post(Lane::Frames(1), 16, 0, frame(0, 0)));
    assert_eq!(outbox.close(2 * ROUND).len(), 17);
}

fn is_intact(packet: Packet) -> bool {
    let (header, datagram) = packet.bytes().split_at(packet.header_length());
    let sum = ip::pseudo_header_sum(packet.address_bytes(), UDP, datagram.len()) + ip::sum(datagram);
    ip::fold(sum) == 0xffff && (packet.is_ipv6() || ip::fold(ip::sum(header)) == 0xffff)
}

#[test]
fn a_cells_headers_are_right_on_any_link_and_read_back_the_same() {
    for (link, ends) in [0, 14, 22].into_iter().flat_map(|link| {
        [["192.0.2.1:4500", "192.0.2.2:9"], ["[2001:db8::1]:4500", "[2001:db8::2]:9"]]
            .map(|ends| (link, ends))
    }) {
        let ([local, remote], port) = (ends.map(|end| end.parse().unwrap()), Port { link, ..PORT });
        let (path, cell): (Path, _) = (Path { local, remote }, [7; 101]);
        let kind: &[u8] = match link {
            22 => &[0x88, 0x64, 0x11, 0, 0, 9, 0, 0, 0, if path.local.is_ipv6() { 0x57 } else { 0x21 }],
            _ if path.local.is_ipv6() => &[0x86, 0xdd],
            _ => &[8, 0],
        };
        let mut header = Header { port, link: [0; 22], path };
        header.link[..link].copy_from_slice(&[&[5; 12], kind].concat()[..link]);
        let sent = [header.prefix(&mut [0; LONGEST_PREFIX], &cell, cell.len()), &cell].concat();
        let [frame] = &Frame::finished(port, &sent[offload::HEADER..], 0)[..] else { panic!() };
        assert!(is_intact(frame.packet().unwrap()) && frame.protocol() == header.protocol());
        if link == 22 {
            assert_eq!(
                usize::from(u16::from_be_bytes([frame.bytes[18], frame.bytes[19]])),
                frame.bytes.len() - 20
            );
            header.link[18..20].copy_from_slice(&frame.bytes[18..20]);
        }
        assert_eq!(
            (Header::of(frame), drafts::udp_payload(frame.packet().unwrap())),
            (Some(header), Some(&cell[..]))
        );
    }
}

#[test]
fn only_the_names_in_the_options_are_looked_up() {
    let names = ["b.example.org".into(), "hub".into()];
    let asks = |name: &str, flags: u8| {
        let labels = name.split('.').flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
        let query = Vec::from_iter(
            [1, 2, flags, 0, 0, 1, 0, 0, 0, 0, 0, 0].into_iter().chain(labels).chain([0, 0, 1, 0, 1]),
        );
        assert!((0..query.len() - 4).all(|length| !drafts::asks_for(&query[..length], &names)));
        drafts::asks_for(&query, &names)
    };
    assert!(asks("B.Example.org", 1) && asks("hub.example.net", 1));
    assert!(
        !asks("secret.b.example.org", 1)
            && !asks("10.0.1.10.in-addr.arpa", 1)
            && !asks("b.example.org", 0x81)
    );
}
