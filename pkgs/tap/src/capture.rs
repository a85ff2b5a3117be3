//! `vpnguard tap capture`. It loads a session of its own, which leaves the kernel with this process.

use crate::status::Counts;
use crate::{criteria::Pattern, load, load::Target, options::Session, options::Tap, show};
use anyhow::{Context, Result, bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{cell::RefCell, collections::HashMap, fs, os::fd::AsFd, os::unix::fs::OpenOptionsExt};
use std::{path::PathBuf, sync::Arc, time::Duration};
use vpnguard_bpf::Link;
use vpnguard_options::{Checked, Name, SECOND, Span, argument};
use vpnguard_service::pcapng::{Packet, SNAP_LENGTH, Writer};
use vpnguard_service::{arguments::ConfigFile, links::Devices, log};
use vpnguard_sys::now;

#[derive(clap::Args)]
pub struct Arguments {
    /// Whose sources, rules and limits to use [default: the only session]
    #[arg(value_parser = argument::<Name>)]
    session: Option<Name>,
    /// Capture everything on this interface or pattern instead; it needs no configuration
    #[arg(long, short = 'i', value_name = "NAME", value_parser = argument::<Pattern>, conflicts_with = "session")]
    source: Vec<Pattern>,
    /// The file to make [default: standard output, as for `| wireshark -k -i -`]
    #[arg(long, short, value_name = "FILE")]
    write: Option<PathBuf>,
    /// Stop after this many packets
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stop after this long
    #[arg(long = "for", value_name = "TIME", value_parser = argument::<Span>)]
    time: Option<Span>,
    #[command(flatten)]
    config: ConfigFile,
}

impl Arguments {
    fn choose(&self) -> Result<(Tap, Session)> {
        if !self.source.is_empty() {
            return Ok((Tap::default(), Session { sources: self.source.clone(), ..Session::default() }));
        }
        let tap = Checked::<Tap>::read(&self.config.file)
            .context("name an interface with --source, or mend this")?
            .options;
        let sessions = &tap.sessions;
        let chosen = match &self.session {
            Some(name) => sessions.get(name),
            None => sessions.values().next().filter(|_| sessions.len() == 1),
        };
        match chosen.cloned() {
            Some(session) => Ok((tap, session)),
            None => bail!(
                "name an interface with --source, or one of the sessions: {}",
                Vec::from_iter(sessions.keys().map(Name::as_str)).join(", ")
            ),
        }
    }

    fn open(&self) -> Result<Box<dyn Write>> {
        let Some(path) = self.write.as_ref().filter(|path| path.as_os_str() != "-") else {
            ensure!(
                !io::stdout().is_terminal(),
                "pcapng is not text; give --write FILE, or pipe it to `wireshark -k -i -`"
            );
            // Rust's own standard output would flush at each newline byte.
            return Ok(Box::new(fs::File::from(io::stdout().as_fd().try_clone_to_owned()?)));
        };
        let file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        Ok(Box::new(file.with_context(|| format!("cannot write {}", path.display()))?))
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    match capture(&arguments) {
        // The reader has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            Ok(())
        }
        other => other,
    }
}

fn capture(arguments: &Arguments) -> Result<()> {
    let (tap, session) = arguments.choose()?;
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        // A second one ends a capture whose reader is stuck.
        signal_hook::flag::register_conditional_default(signal, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let devices = Devices::read()?;
    for name in session.sources.iter().filter(|source| source.is_name() && !arguments.source.is_empty()) {
        ensure!(
            devices.named(name.as_str()).is_some_and(|device| device.is_ethernet()),
            "--source {name}: there is no such Ethernet link; use the name that `ip link` shows"
        );
    }
    let program = load::load(&tap, &session, Target { interface: 0, longest: SNAP_LENGTH - 4 }, None)?;
    // From the monotonic clock to the calendar's.
    let epoch = (jiff::Timestamp::now().as_nanosecond() as u64).wrapping_sub(vpnguard_sys::now());
    let writer = RefCell::new(Writer::new(BufWriter::with_capacity(1 << 16, arguments.open()?))?);
    let mut links = HashMap::new();
    let mut attach = || -> Result<usize> {
        let devices = Devices::read()?;
        let sources = load::sources(&tap, &session, &devices);
        let mut current = HashMap::new();
        for source in &sources {
            writer.borrow_mut().introduce(source.index, &source.name)?;
            for (role, hook, program) in load::points(&session, &program) {
                // It may have gone meanwhile.
                let link = links
                    .remove(&(source.index, role))
                    .or_else(|| Link::attach(program.as_fd(), source.index, hook).ok());
                current.extend(link.map(|link| ((source.index, role), link)));
            }
        }
        links = current;
        Ok(sources.len())
    };
    log!("capturing on {} interface(s)", attach()?);

    let (mut written, mut failure) = (0, Ok(()));
    let (end, mut looked) = (arguments.time.map_or(u64::MAX, |time| now() + time.0), now());
    let must_stop = RefCell::new(None);
    let deadline = || *must_stop.borrow_mut().get_or_insert_with(now);
    let is_over = || stop.load(Ordering::Relaxed) || now() >= end;
    let captures = program.captures(|record, frame| {
        // Under a flood the buffer never empties.
        if is_over() && record.time > deadline() {
            return false;
        }
        let (time, is_egress) = (record.time.wrapping_add(epoch), Some(record.is_egress != 0));
        let packet = Packet {
            interface: record.interface,
            time,
            length: record.length,
            is_egress,
            tag: record.tag,
            frame,
        };
        failure = writer.borrow_mut().packet(packet);
        written += 1;
        failure.is_ok() && Some(written) != arguments.count
    })?;
    loop {
        let is_last = is_over();
        writer.borrow_mut().out.flush()?;
        if !captures.poll(Duration::from_millis(if is_last { 0 } else { 50 })) || is_last {
            break;
        }
        if now() > looked + SECOND / 2 {
            attach()?;
            looked = now();
        }
    }
    drop(captures);
    failure?;
    writer.borrow_mut().out.flush()?;
    log!("written    {written} packets");
    show::counts(&Counts::sum(&program.states.get_all(&0)?)).iter().for_each(|line| log!("{line}"));
    Ok(())
}
