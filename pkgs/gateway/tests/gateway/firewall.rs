//! Telling whether the kernel's firewall is still ours.

use vpnguard_gateway::confine::firewall::ours;

fn table(name: &str, size: &str) -> String {
    format!("table inet {name} {{\n\tset neighbours4 {{\n\t\tsize {size}\n\t}}\n}}\n")
}

#[test]
fn a_set_that_fills_is_no_change_to_the_firewall() {
    let empty = ours(&table("vpnguard", "16384"));
    assert_eq!(empty, ours(&table("vpnguard", "16384\t# count 3")));
    assert_ne!(empty, ours(&table("vpnguard", "1\t# count 3")));
}

#[test]
fn nor_is_anothers_table() {
    let [first, rules, other] = ["vpnguard", "vpnguard-rules", "vpnguard2"].map(|name| table(name, "1"));
    assert_eq!(ours(&format!("{other}{first}{other}{rules}")), first + &rules);
}
