//! UDP ports 500 and 4500, on which IKE and cells arrive. What is sent through them becomes a draft.

use anyhow::{Context, Result};
use std::sync::{Arc, Mutex, MutexGuard, atomic::AtomicUsize, atomic::Ordering::Relaxed};
use std::{collections::BTreeMap, io, os::fd::AsFd, os::fd::BorrowedFd};
use vpnguard_options::Interface;
use vpnguard_service::links;
use vpnguard_sys::udp::Udp;
use vpnguard_tunnel::failover::ways::Way;

pub const IKE_PORT: u16 = 500;
pub const CELL_PORT: u16 = 4500;

/// One uplink's sockets: IPv4 then IPv6, each with the IKE port then the cell port; then ICMP for each.
const EACH: usize = 6;
pub const COUNT: usize = 2 * EACH;
/// The indices of the cell port.
const CELLS: [usize; 4] = [1, 3, EACH + 1, EACH + 3];

/// With how many are in use.
pub struct Sockets(pub [Option<Udp>; COUNT], AtomicUsize);

pub fn is_icmp(index: usize) -> bool {
    index % EACH >= 4
}

/// Every worker's sockets. Where there are several, the kernel gives each cell to the worker of its SPI.
pub struct Ports {
    pub workers: Vec<Arc<Sockets>>,
    /// The worker of each inbound SPI.
    steering: Mutex<BTreeMap<u32, u32>>,
}

impl Ports {
    pub fn bind(workers: u32) -> Result<Self> {
        let bind = |ipv6: bool, port, worker| {
            let open = || match port {
                CELL_PORT if workers > 1 => Udp::bind_shared(ipv6, port, "lo"),
                _ => Udp::bind(ipv6, port),
            };
            let is_needed = (!ipv6 || links::has_ipv6()) && (port == CELL_PORT || worker == 0);
            is_needed.then(open).transpose().with_context(|| {
                format!("cannot open UDP port {port}; run as root, and stop any other IKE daemon")
            })
        };
        let sockets = |worker| {
            let first = [
                bind(false, IKE_PORT, worker)?,
                bind(false, CELL_PORT, worker)?,
                bind(true, IKE_PORT, worker)?,
                bind(true, CELL_PORT, worker)?,
                // Without them, probes alone find the path's MTU.
                Udp::for_icmp(false).ok(),
                Udp::for_icmp(true).ok(),
            ];
            let second = |index: usize| match &first[index] {
                Some(_) if is_icmp(index) => Ok(Udp::for_icmp(index == 5).ok()),
                Some(_) if workers > 1 && CELLS.contains(&index) => bind(index == 3, CELL_PORT, worker),
                socket => Ok(socket.as_ref().map(Udp::sibling).transpose()?),
            };
            let second = (0..EACH).map(second).collect::<Result<Vec<_>>>()?;
            let mut all = first.into_iter().chain(second);
            Ok(Arc::new(Sockets(std::array::from_fn(|_| all.next().flatten()), AtomicUsize::new(EACH))))
        };
        Ok(Self { workers: (0..workers).map(sockets).collect::<Result<_>>()?, steering: Mutex::default() })
    }

    fn steering(&self) -> MutexGuard<'_, BTreeMap<u32, u32>> {
        self.steering.lock().expect("a panic ends the process")
    }

    fn is_shared(&self, index: usize) -> bool {
        self.workers.len() > 1 && CELLS.contains(&index)
    }

    /// Sockets that share a port cannot move, so new ones take their place.
    fn regroup(&self, index: usize, interface: &str) -> io::Result<()> {
        let (steering, old) =
            (self.steering(), Vec::from_iter(self.workers.iter().flat_map(|all| &all.0[index])));
        if old.iter().all(|socket| socket.is_on(interface)) {
            return Ok(());
        }
        let new = old.iter().map(|_| Udp::bind_shared(index % EACH == CELLS[1], CELL_PORT, interface));
        let new = new.collect::<io::Result<Vec<_>>>()?;
        new[0].steer(steering.iter().map(|(&spi, &worker)| (spi, worker)))?;
        old.iter().zip(&new).try_for_each(|(old, new)| old.replace(new))
    }

    /// While the interface is missing, the sockets hear nothing and reach nothing. Wake the workers after it.
    pub fn attach(&self, wans: &[Interface]) {
        self.workers.iter().for_each(|all| all.1.store(EACH * wans.len(), Relaxed));
        for index in 0..COUNT {
            let attach = |name| match self.is_shared(index) {
                true => self.regroup(index, name),
                false => self
                    .workers
                    .iter()
                    .flat_map(|all| &all.0[index])
                    .try_for_each(|socket| socket.attach(name)),
            };
            let _ = attach(wans.get(index / EACH).map_or("lo", Interface::as_str)).or_else(|_| attach("lo"));
        }
    }

    /// With no worker, it forgets the SPI.
    pub fn steer(&self, spi: u32, worker: Option<u32>) -> io::Result<()> {
        let mut steering = self.steering();
        match worker {
            Some(worker) => steering.insert(spi, worker),
            None => steering.remove(&spi),
        };
        let mut groups = CELLS
            .into_iter()
            .filter(|&index| self.is_shared(index))
            .flat_map(|index| &self.workers[0].0[index]);
        groups.try_for_each(|socket| socket.steer(steering.iter().map(|(&spi, &worker)| (spi, worker))))
    }
}

impl Sockets {
    pub fn fd(&self, index: usize) -> Option<BorrowedFd<'_>> {
        self.0[index].as_ref().filter(|_| index < self.1.load(Relaxed)).map(Udp::as_fd)
    }

    /// IKE retransmits what is lost, so a failure needs no answer.
    pub fn send(&self, Way { uplink, path }: Way, bytes: &[u8]) {
        let index = 2 * usize::from(path.remote.is_ipv6()) + usize::from(path.local.port() == CELL_PORT);
        let Some(socket) = &self.0[EACH * uplink + index] else { return };
        // After a redial, the old address is gone.
        let any = Way::towards(uplink, 0, path.remote).path.local.ip();
        let _ = socket
            .send(path.local.ip(), path.remote, bytes)
            .or_else(|_| socket.send(any, path.remote, bytes));
    }

    pub fn senders(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        (0..COUNT).filter(|&index| !is_icmp(index)).filter_map(|index| self.fd(index))
    }
}
