//! The options under `gateway.inbound`.

use super::{delivery::Defences, retime::Retiming};
use crate::repair::shuffle::{MAX_BLOCK, MIN_BLOCK};
use vpnguard_options::{Findings, MILLISECOND, SECOND, Span, options};

options! {
    Inbound { reorder: Reorder = Reorder::default(), retime: Retime = Retime::default(), drops: Drops = Drops::default() }
    Reorder { window: u32 = 256, hold: Span = Span(10 * MILLISECOND) }
    Retime { enable: bool = false, delay: Span = Span(20 * MILLISECOND), interval: Span = Span(30 * SECOND) }
    Drops { amplify: bool = false, block: u32 = 64 }
}

impl Inbound {
    pub fn defences(&self) -> Defences {
        let Retime { enable, delay: Span(delay), interval: Span(interval) } = self.retime;
        Defences {
            window: self.reorder.window as usize,
            hold: self.reorder.hold.0,
            retiming: enable.then_some(Retiming { delay, interval }),
            block: self.drops.amplify.then_some(self.drops.block as usize),
        }
    }

    pub fn check(&self, found: &mut Findings) {
        found.within("inbound.reorder.window", self.reorder.window, 1..=4096);
        found.within("inbound.reorder.hold", self.reorder.hold, Span(0)..=Span(SECOND));
        found.within("inbound.retime.delay", self.retime.delay, Span(MILLISECOND)..=Span(SECOND));
        found.within("inbound.retime.interval", self.retime.interval, Span(SECOND)..=Span(3600 * SECOND));
        let block = self.drops.block as usize;
        if !block.is_power_of_two() || !(MIN_BLOCK..=MAX_BLOCK).contains(&block) {
            found.refuse(
                "inbound.drops.block",
                &block,
                format!("choose a power of two from {MIN_BLOCK} to {MAX_BLOCK}"),
            );
        }
    }
}
