//! workloads WORKLOAD ALGORITHM BUDGET SEED SECONDS: simulates a tunnel of 200Mbit, and prints JSON.
//!
//! - The workload is `loads`, `web`, or `USERS:FILE` for users who load the pages in a file.
//! - The algorithm is `unshaped`, `adaptive` or `paper`. For pages it may be `hindsight:WINDOW:CHANGES`.

mod hindsight;
mod pages;
mod paper;
mod tcp;

use pages::{Browsers, Page};
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use std::{cmp::Reverse, collections::BinaryHeap};
use tcp::{Network, SEGMENT};
use vpnguard_audit::plan::simulation::{Link, Options};
use vpnguard_options::{Nanos, Rate, SECOND, Span};
use vpnguard_tunnel::leakage::options::{Leakage, Policy};
use vpnguard_tunnel::{LAN_MTU, leakage::shaping::Shaping};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const USERS: u32 = 80;
/// The others come and go.
const REGULARS: u32 = 60;
const DOWNLOAD: u64 = 60_000_000;

fn seconds(count: f64) -> Nanos {
    (count * SECOND as f64) as Nanos
}

fn exponential(random: &mut StdRng, mean: f64) -> Nanos {
    seconds(-mean * (1.0 - random.random::<f64>()).ln())
}

/// Log-normal, with a median of 20 kB.
fn object(random: &mut StdRng) -> u64 {
    let normal = (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt()
        * random.random_range(0.0..std::f64::consts::TAU).cos();
    (20e3 * (1.3 * normal).exp()).clamp(200.0, 5e6) as u64
}

/// When a flow begins to send how many bytes. With none, it stops.
type Event = (Nanos, u32, u64);

/// One stream that runs for 10 to 30 s, and rests for 10 to 40.
fn loads(random: &mut StdRng, end: Nanos) -> Vec<Event> {
    let (mut events, mut at) = (Vec::new(), 0);
    while at < end {
        for (longest, bytes) in [(40.0, u64::MAX / 2), (30.0, 0)] {
            at += seconds(random.random_range(10.0..longest));
            events.push((at, USERS, bytes));
        }
    }
    events
}

/// One begins every 90 s, on average, each as a flow of its own.
fn downloads(random: &mut StdRng, end: Nanos) -> Vec<Event> {
    let times = std::iter::successors(Some(0), |at| Some(at + exponential(random, 90.0)));
    times.skip(1).take_while(|&at| at < end).zip(USERS..).map(|(at, flow)| (at, flow, DOWNLOAD)).collect()
}

/// A user thinks for 2 s between requests. One who is no regular leaves now and then, for two minutes.
fn request(random: &mut StdRng, user: u32, now: Nanos) -> Event {
    let pause = if user >= REGULARS && random.random_ratio(1, 60) { 120.0 } else { 2.0 };
    (now + exponential(random, pause), user, object(random))
}

fn terms(policy: Policy, budget: f64) -> (Options, Shaping) {
    let leakage = Leakage { policy, max_rate: Some(Rate(200_000_000)), budget, ..Leakage::default() };
    let (shaping, top) = Shaping::of(&leakage, 1).expect("the budget is valid");
    let (decision, queue, pacer) = (leakage.decision_interval.0, Default::default(), Default::default());
    (Options { top, decision, queue, pacer }, shaping)
}

fn link(algorithm: &str, budget: f64) -> Link {
    let (options, shaping) =
        terms(if algorithm == "unshaped" { Policy::Unshaped } else { Policy::Adaptive }, budget);
    if algorithm == "paper" {
        paper::link(options, budget)
    } else {
        Link::shaped(options, &shaping, Default::default())
    }
}

fn browse(
    pages: &[Page],
    users: u32,
    algorithm: &str,
    budget: f64,
    random: &StdRng,
    end: Nanos,
) -> Outcome<Value> {
    let (options, shaping) = terms(Policy::Adaptive, budget);
    let step = options.decision;
    // With the LAN's bit/s in each step.
    let run = |link| {
        let (mut network, mut browsers) =
            (Network::new(link), Browsers::new(pages, users, &mut random.clone(), end));
        let (mut demands, mut before) = (Vec::new(), 0);
        while network.now < end {
            browsers.step(&mut network);
            if network.now.is_multiple_of(step) {
                let segments = network.delivered - std::mem::replace(&mut before, network.delivered);
                demands.push(8.0 * (segments * LAN_MTU as u64) as f64 / Span(step).seconds());
            }
        }
        (network, browsers.times, demands)
    };
    let (network, times, _) = run(match (&Vec::from_iter(algorithm.split(':'))[..], &shaping) {
        (["hindsight", window, changes], Shaping::Adaptive { ladder, .. }) => {
            let demands = run(link("unshaped", budget)).2;
            let modes = hindsight::schedule(ladder, &demands, window.parse()?, changes.parse()?);
            let (first, policy) = (modes[0], move |at: Nanos, _, _| modes.get((at / step) as usize).copied());
            Link::new(options, &shaping, first, Some(Box::new(policy)))
        }
        _ => link(algorithm, budget),
    });
    let (lan, wan) = (network.delivered * LAN_MTU as u64, network.link.wan_bytes());
    Ok(json!({ "lan": lan, "wan": wan, "changes": network.link.changes, "pages": times }))
}

fn main() -> Outcome<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [workload, algorithm, budget, seed, duration] = &arguments[..] else {
        return Err("see the first lines of its source".into());
    };
    let (random, budget, end) =
        (StdRng::seed_from_u64(seed.parse()?), budget.parse()?, seconds(duration.parse()?));
    let found = match workload.split_once(':') {
        Some((users, file)) => {
            let pages: Vec<Page> = serde_json::from_slice(&std::fs::read(file)?)?;
            browse(&pages, users.parse()?, algorithm, budget, &random, end)?
        }
        None => made_up(workload, algorithm, budget, random, end),
    };
    println!("{found}");
    Ok(())
}

fn made_up(workload: &str, algorithm: &str, budget: f64, mut random: StdRng, end: Nanos) -> Value {
    let is_web = workload == "web";
    // Each user has draws of their own, so every algorithm is asked for the same objects.
    let mut users =
        Vec::from_iter((0..if is_web { USERS } else { 0 }).map(|_| StdRng::from_rng(&mut random)));
    let mut events = if is_web { downloads(&mut random, end) } else { loads(&mut random, end) };
    events.extend(users.iter_mut().zip(0..).map(|(random, user)| request(random, user, 0)));

    let flows = events.iter().map(|event| event.1 as usize + 1).max().unwrap_or(0);
    let (mut network, mut began) = (Network::new(link(algorithm, budget)), vec![0; flows]);
    let mut events = BinaryHeap::from_iter(events.into_iter().map(Reverse));
    let (mut requests, mut fetches, mut series) = (Vec::new(), Vec::new(), Vec::new());
    while network.now < end {
        while let Some(&Reverse((_, flow, bytes))) = events.peek().filter(|next| next.0.0 <= network.now) {
            events.pop();
            began[flow as usize] = network.now;
            network.transfer(flow, bytes);
        }
        for flow in network.step() {
            let taken = Span(network.now - began[flow as usize]).seconds();
            let user = users.get_mut(flow as usize);
            if user.is_some() { &mut requests } else { &mut fetches }.push(taken);
            events.extend(user.map(|random| Reverse(request(random, flow, network.now))));
        }
        if network.now.is_multiple_of(SECOND) {
            series.push([network.delivered * LAN_MTU as u64, network.link.wan_bytes()]);
        }
    }
    let (payload, changes) = (network.delivered * SEGMENT as u64, network.link.changes);
    json!({ "payload": payload, "changes": changes, "series": series, "requests": requests, "downloads": fetches })
}
