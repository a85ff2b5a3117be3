//! The cheapest modes for a demand that is known beforehand.

use vpnguard_tunnel::leakage::mode::Mode;

/// The rung for each step, when each change costs as much as a step at this rate.
fn priced(rates: &[f64], least: &[usize], price: f64) -> Vec<usize> {
    let cheapest =
        |costs: &[f64]| (0..costs.len()).min_by(|&a, &b| costs[a].total_cmp(&costs[b])).unwrap_or(0);
    let (mut costs, mut origins) = (vec![0.0; rates.len()], Vec::new());
    for &least in least {
        let best = cheapest(&costs);
        let moving = costs[best] + price;
        origins.push(Vec::from_iter(
            (0..rates.len()).map(|rung| if costs[rung] <= moving { rung } else { best }),
        ));
        for (rung, cost) in costs.iter_mut().enumerate() {
            *cost = if rung < least { f64::INFINITY } else { cost.min(moving) + rates[rung] };
        }
    }
    let mut rung = cheapest(&costs);
    let mut plan = Vec::from_iter(origins.iter().rev().map(|from| {
        let before = from[rung];
        std::mem::replace(&mut rung, before)
    }));
    plan.reverse();
    plan
}

/// `demands` are in bit/s, one for each step. Each mode carries the mean demand of the last `window` steps.
pub fn schedule(ladder: &[Mode], demands: &[f64], window: usize, changes: usize) -> Vec<Mode> {
    let rates = Vec::from_iter(ladder.iter().map(|mode| mode.bits_per_second as f64));
    let least = Vec::from_iter((1..=demands.len()).map(|end| {
        let mean = demands[end.saturating_sub(window)..end].iter().sum::<f64>() / window as f64;
        ladder.partition_point(|mode| (mode.goodput().0 as f64) < mean).min(ladder.len() - 1)
    }));
    let prices = std::iter::successors(Some(rates[0]), |price| Some(1.05 * price));
    let mut plans = prices.map(|price| priced(&rates, &least, price));
    let plan = plans.find(|plan| plan.windows(2).filter(|pair| pair[0] != pair[1]).count() <= changes);
    plan.into_iter().flatten().map(|rung| ladder[rung]).collect()
}
