//! A thread that puts frames on the WAN.
//!
//! All its streams share one grid of ticks. For each burst the pacer wakes early, seals its cells, and hands
//! them to the kernel just before their time, which the port lock waits for. So neither the time that sealing
//! took shows, nor the way through the kernel. The few other frames take turns between the ticks.

use super::stream::{Burst, Sealer, Stream};
use super::turns::{Fit, Timing, Turns};
use crate::counters::{Counter, Lateness, Strain};
use crate::wire::outer::{Frame, Header};
use crate::{MAX_PEERS, REVIEW_INTERVAL, chance::bell, leakage::mode::Mode, selectors::PeerId};
use rand::{Rng, SeedableRng, rngs::StdRng};
use rtrb::{Consumer, Producer, RingBuffer};
use std::{ops::Range, sync::Arc};
use vpnguard_options::{MICROSECOND, MILLISECOND, Nanos, Rate};

/// Further behind than this, cells are left out rather than sent in a rush.
const CATCH_UP: Nanos = 20 * MILLISECOND;
const COMMANDS: usize = 1024;
const FRAMES: usize = 2048;

/// The pacer's clock and socket.
pub trait Wire {
    fn now(&mut self) -> Nanos;
    /// May return early.
    fn sleep_until(&mut self, time: Nanos);
    fn spin_until(&mut self, time: Nanos);
    /// Both of these return once the frames have left, which is no sooner than `at`.
    fn send(&mut self, burst: Burst, at: Nanos) -> Result<(), i32>;
    fn send_frame(&mut self, frame: &Frame, at: Nanos);
    /// Bits that would differ if the machine ran again from a snapshot.
    fn noise(&mut self) -> u32;
}

pub enum Command {
    /// Replaces any stream of the same peer.
    Add(Box<Stream>),
    Remove(PeerId),
    Key(PeerId, Option<Arc<Sealer>>),
    Header(PeerId, Option<Header>),
    Line(PeerId, Option<Rate>),
    /// Change mode at the first decision instant from this time on.
    Mode(PeerId, Mode, Nanos),
    Timing(Timing),
    /// For each stream.
    Limit(Option<Rate>),
}

/// Where the pacer is given frames that are no cells.
pub struct Chute {
    frames: Producer<(Nanos, Frame)>,
    sent: Consumer<Frame>,
}

impl Chute {
    /// Times must not go back. Returns whether there was room.
    pub fn push(&mut self, at: Nanos, frame: Frame) -> bool {
        while self.sent.pop().is_ok() {}
        self.frames.push((at, frame)).is_ok()
    }
}

/// The controlling thread's end of the pacer.
pub struct Handle {
    commands: Producer<Command>,
    spent: Consumer<Command>,
    backlog: std::collections::VecDeque<Command>,
    pub lateness: Arc<Lateness>,
    pub strain: Arc<Strain>,
    limit: Arc<Counter>,
}

impl Handle {
    /// The rate that each stream is held to, if any.
    pub fn limit(&self) -> Option<Rate> {
        Some(Rate(self.limit.get())).filter(|limit| (1..Fit::FREE.limit.0).contains(&limit.0))
    }

    pub fn send(&mut self, command: Command) {
        self.backlog.push_back(command);
        self.flush();
    }

    /// Passes on waiting commands, and frees what the pacer is done with.
    pub fn flush(&mut self) {
        while self.spent.pop().is_ok() {}
        while !self.commands.is_full()
            && let Some(command) = self.backlog.pop_front()
        {
            let _ = self.commands.push(command);
        }
    }
}

pub struct Pacer {
    timing: Timing,
    #[expect(clippy::vec_box, reason = "unboxing a stream would free memory on this thread")]
    /// In the order of their peers' ids.
    streams: Vec<Box<Stream>>,
    has_unshaped: bool,
    commands: Consumer<Command>,
    spent: Producer<Command>,
    frames: Consumer<(Nanos, Frame)>,
    sent: Producer<Frame>,
    /// The last tick that was served.
    done: Nanos,
    /// As it was commanded, and as the turns leave it.
    limit: (Rate, Arc<Counter>),
    /// Its seed is secret, or an observer could subtract the jitter.
    random: StdRng,
    turns: Turns,
    lateness: Arc<Lateness>,
    strain: Arc<Strain>,
}

/// Sends a burst's cells over `span`, with random gaps that do not show how long each took. A late one does not
/// make the next hurry, since a short gap would prove it. Returns whether most were late, so that the gaps do show.
fn spread(burst: Burst, span: Range<Nanos>, random: &mut StdRng, wire: &mut impl Wire) -> Result<bool, i32> {
    let (cells, mut at, mut late) = (burst.bytes.chunks(burst.segment), span.start, 0);
    let (count, length) = (cells.len(), span.end.saturating_sub(span.start) as f64);
    // The first meets cold caches, whose cost follows the load. So a wider pause follows it.
    let (mut pause, step) = (bell(random.random()) * length * 0.4, length * 0.7 / count as f64);
    for bytes in cells {
        late += usize::from(wire.now() > at);
        at = at.max(wire.now());
        wire.send(Burst { bytes, ..burst }, at)?;
        at += (std::mem::take(&mut pause) + step * (0.5 + bell(random.random()))) as Nanos;
    }
    Ok(count > 2 && 2 * late > count)
}

impl Pacer {
    pub fn new(timing: Timing, now: Nanos, seed: [u8; 32]) -> (Self, Handle, Chute) {
        let ((to_pacer, commands), (spent, from_pacer)) =
            (RingBuffer::new(COMMANDS), RingBuffer::new(COMMANDS));
        let ((to_send, frames), (sent, to_free)) = (RingBuffer::new(FRAMES), RingBuffer::new(FRAMES + 1));
        let (backlog, lateness, strain, limit) = Default::default();
        let handle = Handle { commands: to_pacer, spent: from_pacer, backlog, lateness, strain, limit };
        let mut random = StdRng::from_seed(seed);
        let pacer = Self {
            timing,
            streams: Vec::with_capacity(MAX_PEERS),
            has_unshaped: false,
            commands,
            spent,
            frames,
            sent,
            done: now,
            limit: (Fit::FREE.limit, handle.limit.clone()),
            turns: Turns::new(random.random()),
            random,
            lateness: handle.lateness.clone(),
            strain: handle.strain.clone(),
        };
        (pacer, handle, Chute { frames: to_send, sent: to_free })
    }

    /// The next tick that has cells, or the next review.
    pub fn next_tick(&self) -> Nanos {
        let review_time = (self.done + 1).next_multiple_of(REVIEW_INTERVAL);
        self.streams.iter().filter_map(|stream| stream.next_tick()).fold(review_time, Nanos::min)
    }

    /// Serves the next tick.
    pub fn step(&mut self, wire: &mut impl Wire) {
        let now = wire.now();
        if now > self.done + REVIEW_INTERVAL + CATCH_UP {
            self.lateness.stalls.add(1);
            self.strain.stalls.add(self.streams.iter().any(|stream| stream.next_tick().is_some()).into());
            self.done = now;
            self.streams.iter_mut().for_each(|stream| stream.start(now));
        }
        let tick = self.next_tick();
        let start = tick + (bell(self.random.random()) * self.timing.jitter as f64) as Nanos;
        self.speak(tick, wire);
        let late = self.serve(tick, start, wire);
        self.done = tick;
        self.record(late);
        if tick.is_multiple_of(REVIEW_INTERVAL) {
            if self.obey() {
                self.fit(tick);
            }
            self.review(tick, start, wire);
        }
        if tick.is_multiple_of(self.timing.decision)
            && self.streams.iter_mut().fold(false, |changed, stream| changed | stream.change_mode(tick))
        {
            self.fit(tick);
        }
    }

    fn fit(&mut self, tick: Nanos) {
        let demands = self.streams.iter().filter_map(|stream| stream.demand());
        let fit = self.turns.fit(self.timing, self.limit.0, demands);
        self.limit.1.set(fit.limit.0);
        self.has_unshaped = self.streams.iter().any(|stream| stream.demand().is_none());
        self.streams.iter_mut().enumerate().for_each(|(number, stream)| stream.give_way(fit, number, tick));
    }

    /// Sleeps until it is time to get a send ready, and returns when that should leave.
    fn prepare(&mut self, start: Nanos, bytes: usize, wire: &mut impl Wire) -> Nanos {
        let deadline = start.max(self.turns.free);
        let wake = deadline.saturating_sub(self.timing.spin + self.timing.readying(bytes));
        if wire.now() < wake {
            self.wait(wake, wire);
        }
        deadline
    }

    /// Spins until a send must be handed over, gives it its turn, and returns when it will leave.
    fn take_turn(&mut self, deadline: Nanos, cells: u64, bytes: usize, wire: &mut impl Wire) -> Nanos {
        let lead = self.timing.lead_for(bytes);
        wire.spin_until(deadline.saturating_sub(lead));
        // A late one still gets most of its lead, so that we know how late it is.
        let at = deadline.max((wire.now() + lead * 3 / 4).saturating_sub(MICROSECOND));
        self.turns.take(self.timing, at, deadline > self.turns.free, cells, bytes);
        at
    }

    /// Sends the other frames that are due before a tick. Their times are drawn so widely that lateness is lost in them.
    fn speak(&mut self, tick: Nanos, wire: &mut impl Wire) {
        while self.frames.peek().is_ok_and(|(at, _)| *at < tick)
            && let Ok((start, frame)) = self.frames.pop()
        {
            let deadline = self.prepare(start, frame.bytes.len(), wire);
            let at = self.take_turn(deadline, 1, frame.bytes.len(), wire);
            wire.send_frame(&frame, at);
            let _ = self.sent.push(frame);
        }
    }

    /// Sends each burst in its turn, and returns how late the first was.
    fn serve(&mut self, tick: Nanos, start: Nanos, wire: &mut impl Wire) -> Nanos {
        let mut first = None;
        for index in 0..self.streams.len() {
            for cells in self.streams[index].bursts(tick) {
                let (bytes, is_queued) = (self.streams[index].bytes_in(&cells), self.turns.free > start);
                let deadline = self.prepare(start, bytes, wire);
                self.streams[index].noise = wire.noise();
                self.streams[index].seal(tick, cells.clone());
                let at = self.take_turn(deadline, cells.end - cells.start, bytes, wire);
                // The end of the turn is left for getting the next burst ready.
                let (span, mut is_rushed) =
                    (at..self.turns.free.saturating_sub(self.timing.readying(bytes)), false);
                self.streams[index].send(|burst| match self.timing.cell {
                    0 => wire.send(burst, at),
                    _ => spread(burst, span, &mut self.random, wire).map(|rushed| is_rushed = rushed),
                });
                // The clock is read after the send, since it may have been held up on its way.
                let overrun =
                    if self.timing.turn == 0 { 0 } else { wire.now().saturating_sub(self.turns.free) };
                self.turns.free += overrun;
                let late = at - deadline + overrun;
                self.lateness.bursts.add(1);
                self.lateness.late_bursts.add(usize::from(late > 0));
                self.strain.note(
                    start - tick,
                    late.max(is_rushed.into()),
                    is_queued || is_rushed,
                    self.timing.jitter,
                );
                first.get_or_insert(late);
            }
        }
        first.unwrap_or_else(|| {
            self.wait(tick, wire);
            0
        })
    }

    fn review(&mut self, tick: Nanos, start: Nanos, wire: &mut impl Wire) {
        self.turns.review(self.timing, tick, self.streams.len());
        let noise = wire.noise();
        for index in 0..self.streams.len() {
            self.streams[index].noise = noise;
            if self.streams[index].review(tick) {
                let bytes = self.streams[index].bytes_in(&(0..1));
                let deadline = self.prepare(start, bytes, wire);
                let at = self.take_turn(deadline, 1, bytes, wire);
                // One that fails is lost like any other.
                let _ = self.streams[index].probe().map(|probe| wire.send(probe, at));
            }
        }
    }

    /// Sleeps until `wake`. Unshaped streams are served meanwhile, as their packets come.
    fn wait(&mut self, wake: Nanos, wire: &mut impl Wire) {
        loop {
            let (now, mut until) = (wire.now(), wake);
            for stream in if self.has_unshaped { &mut self.streams[..] } else { &mut [] } {
                if let Some(again) = stream.seal_waiting(now, || wire.noise()) {
                    stream.send(|burst| wire.send(burst, now));
                    until = until.min(again);
                }
            }
            if now >= wake {
                return;
            }
            wire.sleep_until(until);
        }
    }

    fn record(&mut self, late: Nanos) {
        self.lateness.ticks.add(1);
        self.lateness.late_ticks.add(usize::from(late > 50 * MICROSECOND));
        self.lateness.total_nanos.add(late as usize);
        self.lateness.worst_nanos.set(self.lateness.worst_nanos.get().max(late));
    }

    /// Returns whether the turns must be fitted again.
    fn obey(&mut self) -> bool {
        let mut is_new = false;
        for _ in 0..self.commands.slots().min(self.spent.slots()) {
            let Ok(command) = self.commands.pop() else { break };
            is_new |= !matches!(
                command,
                Command::Key(..) | Command::Header(..) | Command::Line(..) | Command::Mode(..)
            );
            if let Some(spent) = self.apply(command) {
                let _ = self.spent.push(spent);
            }
        }
        is_new
    }

    /// Returns whatever must be freed elsewhere.
    fn apply(&mut self, command: Command) -> Option<Command> {
        let now = self.done;
        match command {
            Command::Add(mut stream) => {
                let old = self.remove(stream.peer_id);
                stream.start(now);
                self.streams.insert(self.place(stream.peer_id).unwrap_or_else(|place| place), stream);
                return old;
            }
            Command::Remove(peer_id) => return self.remove(peer_id),
            Command::Key(peer_id, sealer) => {
                let stream = self.stream(peer_id)?;
                stream.set_sealer(sealer);
                stream.start(now);
            }
            Command::Header(peer_id, header) => self.stream(peer_id)?.set_header(header, now),
            Command::Line(peer_id, rate) => self.stream(peer_id)?.line = rate,
            Command::Mode(peer_id, mode, from) => self.stream(peer_id)?.request_mode(mode, from),
            Command::Timing(timing) => self.timing = timing,
            Command::Limit(limit) => self.limit.0 = limit.unwrap_or(Fit::FREE.limit),
        }
        None
    }

    fn stream(&mut self, peer_id: PeerId) -> Option<&mut Stream> {
        self.place(peer_id).ok().map(|index| &mut *self.streams[index])
    }

    fn place(&self, peer_id: PeerId) -> Result<usize, usize> {
        self.streams.binary_search_by_key(&peer_id, |stream| stream.peer_id)
    }

    fn remove(&mut self, peer_id: PeerId) -> Option<Command> {
        let index = self.place(peer_id).ok()?;
        Some(Command::Add(self.streams.remove(index)))
    }
}
