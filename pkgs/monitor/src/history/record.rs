//! One of Suricata's records, as a line for people.

use crate::recorder::flows::{End, Flow};
use crate::{eve::Event, show::end, show::stamp};
use jiff::{Timestamp, tz::TimeZone};
use serde::Deserialize;
use serde_json::{Value, json};
use std::net::IpAddr;
use vpnguard_service::text::{bytes, printable};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    Alert,
    Dns,
    Tls,
    Http,
    Flow,
}

pub struct Record(pub Value);

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("-")
}

/// Suricata 7 has the question in the record itself, and 8 has a list.
fn lookup(dns: &Value) -> String {
    let question = dns["queries"].get(0).unwrap_or(dns);
    let asked = format!("{} {}", text(&question["rrtype"]), text(&question["rrname"]));
    let answers = dns["answers"].as_array().into_iter().flatten();
    let answers = Vec::from_iter(answers.filter_map(|answer| answer["rdata"].as_str()));
    match text(&dns["type"]) {
        "query" | "request" => format!("{asked}?"),
        _ if answers.is_empty() => format!("{asked}: {}", text(&dns["rcode"])),
        _ => format!("{asked} is {}", answers.join(", ")),
    }
}

impl Record {
    /// As Suricata will write it later.
    pub fn of_open(flow: &Flow) -> Self {
        let ([from, to], protocol) = (flow.ends.0, flow.ends.1);
        let names = [(1, "ICMP"), (6, "TCP"), (17, "UDP"), (58, "IPv6-ICMP")];
        let name = names.iter().find(|(number, _)| *number == protocol).map(|(_, name)| name.to_string());
        Self(json!({
            "timestamp": stamp(flow.start), "event_type": "flow", "proto": name.unwrap_or(protocol.to_string()),
            "src_ip": from.0, "src_port": from.1, "dest_ip": to.0, "dest_port": to.1,
            "flow": {
                "pkts_toserver": flow.packets[0], "pkts_toclient": flow.packets[1],
                "bytes_toserver": flow.bytes[0], "bytes_toclient": flow.bytes[1],
                "start": stamp(flow.start), "end": stamp(flow.last), "state": "recent",
            },
        }))
    }

    pub fn kind(&self) -> Option<Kind> {
        Some(match self.0["event_type"].as_str()? {
            "alert" => Kind::Alert,
            "dns" => Kind::Dns,
            "tls" | "quic" => Kind::Tls,
            "http" | "http2" => Kind::Http,
            "flow" => Kind::Flow,
            _ => return None,
        })
    }

    pub fn ends(&self) -> [Option<End>; 2] {
        [("src_ip", "src_port"), ("dest_ip", "dest_port")].map(|(address, port)| {
            Some((
                self.0[address].as_str()?.parse::<IpAddr>().ok()?,
                self.0[port].as_u64().unwrap_or(0) as u16,
            ))
        })
    }

    /// Its first moment and its last, which differ for a flow.
    pub fn times(&self) -> Option<[Timestamp; 2]> {
        let time =
            |name| if self.kind() == Some(Kind::Flow) { &self.0["flow"][name] } else { &self.0["timestamp"] };
        Some([time("start").as_str()?.parse().ok()?, time("end").as_str()?.parse().ok()?])
    }

    fn detail(&self, kind: Kind, [start, end]: [Timestamp; 2]) -> String {
        let (record, own) = (&self.0, &self.0[text(&self.0["event_type"])]);
        match kind {
            Kind::Alert => Event::deserialize(record).map(|event| event.title()).unwrap_or_default(),
            Kind::Dns => lookup(own),
            Kind::Tls => {
                let subject = own["subject"].as_str().map(|subject| format!(", certificate {subject}"));
                format!("{}, {}{}", text(&own["sni"]), text(&own["version"]), subject.unwrap_or_default())
            }
            Kind::Http => {
                let status = own["status"].as_u64().map_or("no answer".into(), |status| status.to_string());
                format!(
                    "{} {}{}: {status}",
                    text(&own["http_method"]),
                    text(&own["hostname"]),
                    text(&own["url"])
                )
            }
            Kind::Flow => {
                let [sent, received] =
                    ["bytes_toserver", "bytes_toclient"].map(|name| bytes(own[name].as_u64().unwrap_or(0)));
                let seconds = end.duration_since(start).as_secs();
                let protocol = record["app_proto"].as_str().filter(|name| *name != "failed");
                let protocol = protocol.map(|name| format!("{name}, ")).unwrap_or_default();
                format!("{protocol}{sent} sent, {received} back, {seconds} s, {}", text(&own["state"]))
            }
        }
    }

    pub fn line(&self, kind: Kind, times: [Timestamp; 2], zone: &TimeZone) -> String {
        let [from, to] = self.ends().map(|one| end(one.map(|one| one.0), one.map(|one| one.1)));
        let ends = if self.0["finding"].is_object() {
            from
        } else {
            format!("{} {from} -> {to}", text(&self.0["proto"]))
        };
        let time = zone.to_datetime(times[0]).strftime("%F %T").to_string();
        printable(&format!("{time}  {:5}  {ends}  {}", text(&self.0["event_type"]), self.detail(kind, times)))
    }
}
