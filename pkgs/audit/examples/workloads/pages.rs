//! Users who load recorded web pages, each at moments of their own.

use crate::{exponential, seconds, tcp::Network};
use rand::{rngs::StdRng, seq::IndexedRandom};
use serde::Deserialize;
use std::{cmp::Reverse, collections::BinaryHeap};
use vpnguard_options::{Nanos, Span};

/// The mean seconds from one of a user's pages to the next.
const READING: f64 = 30.0;
/// A page has loaded when this share of its bytes has come. The rest is mostly beacons, which nobody waits for.
const SHOWN: f64 = 0.95;

#[derive(Deserialize)]
pub struct Request {
    /// The one whose end it waits for, and for how many seconds more its answer does.
    after: Option<usize>,
    pause: f64,
    bytes: u64,
}

pub type Page = Vec<Request>;

struct Visit<'a> {
    page: &'a Page,
    began: Nanos,
    missing: f64,
}

pub struct Browsers<'a> {
    visits: Vec<Visit<'a>>,
    /// When which visit's request is answered.
    due: BinaryHeap<Reverse<(Nanos, usize, usize)>>,
    /// What each flow is carrying.
    flows: Vec<Option<(usize, usize)>>,
    /// The seconds that each visit took, in the order of their starts.
    pub times: Vec<Option<f64>>,
}

impl<'a> Browsers<'a> {
    pub fn new(pages: &'a [Page], users: u32, random: &mut StdRng, end: Nanos) -> Self {
        let (visits, due, flows, times) = Default::default();
        let mut browsers = Self { visits, due, flows, times };
        let mut began = 0;
        loop {
            began += exponential(random, READING / f64::from(users));
            let Some(page) = pages.choose(random).filter(|_| began < end) else { return browsers };
            let missing = SHOWN * page.iter().map(|request| request.bytes).sum::<u64>() as f64;
            browsers.visits.push(Visit { page, began, missing });
            browsers.times.push(None);
            browsers.follow(browsers.visits.len() - 1, None, began);
        }
    }

    fn follow(&mut self, visit: usize, done: Option<usize>, now: Nanos) {
        let next = self.visits[visit].page.iter().enumerate().filter(|(_, request)| request.after == done);
        self.due.extend(next.map(|(index, request)| Reverse((now + seconds(request.pause), visit, index))));
    }

    pub fn step(&mut self, network: &mut Network) {
        while let Some(&Reverse((_, visit, index))) = self.due.peek().filter(|next| next.0.0 <= network.now) {
            self.due.pop();
            let flow = self.flows.iter().position(Option::is_none).unwrap_or(self.flows.len());
            self.flows.resize(self.flows.len().max(flow + 1), None);
            self.flows[flow] = Some((visit, index));
            network.transfer(flow as u32, self.visits[visit].page[index].bytes);
        }
        for flow in network.step() {
            let Some((number, index)) = self.flows[flow as usize].take() else { continue };
            let visit = &mut self.visits[number];
            visit.missing -= visit.page[index].bytes as f64;
            if visit.missing <= 0.0 {
                self.times[number].get_or_insert(Span(network.now - visit.began).seconds());
            }
            self.follow(number, Some(index), network.now);
        }
    }
}
