//! What of podman's files goes into a container's own.

use vpnguard_containers::runtime::etc;

#[test]
fn added_hosts_come_in_and_the_hosts_own_stay_out() {
    let ours = "127.0.0.1\tlocalhost\n10.88.0.1\thost.containers.internal\n";
    let hosts = "127.0.0.1 localhost\r\n192.0.2.9 secret # ours\n";
    let podmans = "198.51.100.7 db\n192.0.2.1 gate\n127.0.0.1 localhost\n192.0.2.9 secret\n192.0.2.1 host.containers.internal\n";
    let merge = |podmans| {
        etc::hosts(ours, podmans, hosts, [10, 88, 0, 1].into(), |address| address.to_string() == "192.0.2.1")
    };
    assert_eq!(merge(podmans), format!("198.51.100.7\tdb\n10.88.0.1\tgate\n{ours}"));
    assert_eq!(
        merge("198.51.100.7 host.containers.internal"),
        "198.51.100.7\thost.containers.internal\n127.0.0.1\tlocalhost\n"
    );
}

#[test]
fn only_name_servers_that_were_asked_for_are_taken() {
    let (ours, hosts) =
        ("nameserver 10.88.0.1\nsearch red.internal\n", "nameserver 192.0.2.53\nsearch corp\n");
    let merge = |podmans, hosts| {
        let (text, servers) = etc::resolver(ours, podmans, hosts, &["10.88.0.2/24".parse().unwrap()]);
        format!("{text}{servers:?}")
    };
    assert_eq!(merge(hosts, hosts), format!("{ours}[]"));
    assert_eq!(merge("nameserver 8.8.8.8\nnameserver 8.8.4.4", "nameserver 127.0.0.1"), format!("{ours}[]"));
    assert_eq!(merge("nameserver 8.8.8.8\nsearch corp", hosts), format!("{ours}[8.8.8.8]"));
    let (fallback, two) =
        ("nameserver 8.8.8.8\nnameserver 8.8.4.4", "nameserver 192.0.2.53\nnameserver 192.0.2.54");
    assert_eq!(merge(fallback, "nameserver 2001:db8::53"), format!("{ours}[]"));
    assert_eq!(merge("nameserver 192.0.2.54", two), format!("{ours}[192.0.2.54]"));
    let own = "nameserver 10.88.0.9\nsearch lab corp\noptions ndots:2\n";
    assert_eq!(merge(own, hosts), "nameserver 10.88.0.9\nsearch red.internal lab\noptions ndots:2\n[]");
}
