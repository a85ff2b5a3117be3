//! The observer: reads a capture and a record, and reports.

use crate::capture::{self, Ending};
use crate::record::{self, Record};
use crate::study::{Brief, Observed, Study};
use crate::{ReadTerms, analysis, html, testimony, testimony::Testimony};
use anyhow::{Context, Result, anyhow, bail, ensure};
use ring::digest::{self, SHA256};
use std::io::{self, Read};
use std::{
    collections::BTreeMap, fs, net::IpAddr, path::Path, path::PathBuf, process::ExitCode,
    sync::atomic::Ordering,
};
use vpnguard_options::{File, Nanos, Rate, SECOND, Span, read};
use vpnguard_service::{lifecycle, log};
use vpnguard_sys::now;

const PROGRESS: Nanos = 5 * SECOND;

#[derive(clap::Args)]
pub struct Options {
    /// A pcap or pcapng file, or - for standard input
    capture: PathBuf,
    /// The file that `send` or `meddle` wrote
    #[arg(long, value_name = "FILE")]
    record: PathBuf,
    /// The file that `witness` wrote. Without one, an audit of the WAN can only find a leak
    #[arg(long, value_name = "FILE")]
    witness: Option<PathBuf>,
    /// Give a verdict although the gateway was asked no questions
    #[arg(long)]
    listen_only: bool,
    /// Whose packets to study: the gateway's WAN addresses, or after `meddle` the steady sender's
    #[arg(long, value_name = "ADDRESS", required = true)]
    from: Vec<IpAddr>,
    /// The gateway's configuration, which gives the bounds where no witness does
    #[arg(long, value_name = "FILE", env = "VPNGUARD_CONFIG")]
    config: Option<PathBuf>,
    /// The bit/s that each channel may carry [default: from --config, or else 0]
    #[arg(long, value_name = "BIT/S")]
    budget: Option<f64>,
    /// With no witness: how far the capture's clock is ahead of the sender's, such as 1.5s or -20ms
    #[arg(long, value_name = "TIME", default_value = "0s", allow_hyphen_values = true, value_parser = offset)]
    clock_offset: i64,
    /// For a capture from a virtual link: space its packets as a cable of this rate would, such as 10Gbit
    #[arg(long, value_name = "RATE", value_parser = vpnguard_options::argument::<Rate>)]
    link_rate: Option<Rate>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn offset(text: &str) -> Result<i64, String> {
    let span = vpnguard_options::argument::<Span>(text.strip_prefix(['-', '+']).unwrap_or(text))?.0 as i64;
    Ok(if text.starts_with('-') { -span } else { span })
}

struct Hashed<R>(R, digest::Context);

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&length| self.1.update(&buffer[..length]))
    }
}

/// With the file's SHA-256, and a note if it was not read to a proper end.
fn study(path: &Path, brief: &Brief) -> Result<(Observed, Option<String>, Option<&'static str>)> {
    let file: Box<dyn Read + Send> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(fs::File::open(path)?),
    };
    let (mut file, mut study) = (Hashed(file, digest::Context::new(&SHA256)), Study::new(brief));
    let (stop, mut said) = (lifecycle::interruption()?, now());
    let ending = capture::read(&mut file, &mut |packet| {
        if study.seen.frames.is_multiple_of(1024) && now() > said + PROGRESS {
            log!("{:.0}% of the run is analysed", 100.0 * study.progress());
            said = now();
        }
        if stop.load(Ordering::Relaxed) { Err(String::new()) } else { study.push(packet) }
    });
    let (digest, note) = match ending {
        Ok(ending) => {
            let note = (ending == Ending::CutShort).then_some("the capture ends in the middle of a packet");
            (Some(hex::encode(file.1.finish())), note)
        }
        Err(_) if stop.load(Ordering::Relaxed) => {
            (None, Some("the analysis was interrupted, and covers what it had read"))
        }
        Err(why) => bail!(why),
    };
    Ok((study.finish().map_err(|why| anyhow!(why))?, digest, note))
}

impl Options {
    /// With a word for each file, since their names do not matter.
    fn command(&self) -> String {
        let mut words = vec!["vpnguard audit analyse CAPTURE --record RECORD".to_string()];
        words.extend(self.witness.as_ref().map(|_| "--witness WITNESS".into()));
        words.extend(
            self.config.as_ref().filter(|_| self.witness.is_none()).map(|_| "--config CONFIGURATION".into()),
        );
        words.extend(self.from.iter().map(|address| format!("--from {address}")));
        words.extend(self.budget.map(|budget| format!("--budget {budget}")));
        let (sign, offset) =
            (if self.clock_offset < 0 { "-" } else { "" }, Span(self.clock_offset.unsigned_abs()));
        words.extend((offset.0 > 0).then(|| format!("--clock-offset {sign}{offset}")));
        words.extend(self.link_rate.map(|rate| format!("--link-rate {rate}")));
        words.extend(self.listen_only.then(|| "--listen-only".into()));
        words.join(" ")
    }
}

/// Reads the file of an option, and notes its SHA-256.
fn load<T>(
    (option, path, most): (&'static str, &Path, usize),
    parse: fn(&[u8]) -> Result<T, String>,
    digests: &mut BTreeMap<&'static str, String>,
) -> Result<T> {
    let bytes = read::read_up_to(path, most).with_context(|| format!("--{option} {}", path.display()))?;
    digests.insert(option, hex::encode(digest::digest(&SHA256, &bytes)));
    parse(&bytes).map_err(|why| anyhow!("--{option} {}: {why}", path.display()))
}

pub fn run(options: &Options, terms: ReadTerms, status: &mut ExitCode) -> Result<String> {
    if let Some(budget) = options.budget.filter(|budget| !(0.0..f64::INFINITY).contains(budget)) {
        bail!("--budget {budget}: write the bit/s that may leak, 0 or more");
    }
    ensure!(options.link_rate != Some(Rate(0)), "--link-rate 0: give the rate of the gateway's WAN port");
    let inputs =
        [&options.capture, &options.record].into_iter().chain(&options.witness).chain(&options.config);
    if let Some(page) = options.html.as_ref().and_then(|page| page.canonicalize().ok()) {
        let is_read = inputs.filter_map(|input| input.canonicalize().ok()).any(|input| input == page);
        ensure!(!is_read, "--html {}: that file is part of the evidence; name another", page.display());
    }
    let mut digests = BTreeMap::new();
    let record = load(("record", &options.record, record::MAX_FILE), Record::read, &mut digests)?;
    let witness = options
        .witness
        .as_deref()
        .map(|path| load(("witness", path, testimony::MAX_FILE), Testimony::read, &mut digests));
    let witness = witness.transpose()?;
    ensure!(
        witness.is_none() || record.direction == record::Direction::Outbound,
        "--witness: the record is of `meddle`, which needs none"
    );
    let config = match (&witness, &options.config) {
        (Some(witness), _) => {
            Some(File::parse(witness.config.as_bytes()).map_err(|why| anyhow!("--witness: {why}"))?)
        }
        (None, Some(path)) => {
            Some(load(("config", path, vpnguard_options::MAX_CONFIG), File::parse, &mut digests)?)
        }
        (None, None) => None,
    };
    let terms = config.as_ref().map(terms).transpose()?;
    // The gateway's other addresses must not go unwatched.
    let own = witness.iter().map(|witness| &witness.gateway.addresses);
    let own = own.filter(|own| own.iter().any(|address| options.from.contains(address))).flatten();
    let from = Vec::from_iter(options.from.iter().chain(own).copied());
    let brief = Brief {
        record: &record,
        witness: witness.as_ref(),
        terms: terms.as_ref(),
        from: &from,
        budget: options.budget,
        offset: options.clock_offset,
        link_rate: options.link_rate,
        is_listen_only: options.listen_only,
    };
    let (seen, digest, note) =
        study(&options.capture, &brief).with_context(|| options.capture.display().to_string())?;
    let mut report = analysis::report(&brief, &seen);
    digests.extend(digest.map(|digest| ("capture", digest)));
    (report.identity.sha256, report.identity.command) = (digests, options.command());
    report.notes.extend(note.map(String::from));
    if let Some(file) = &options.html {
        fs::write(file, html::page(&report))
            .with_context(|| format!("--html {}: cannot write it", file.display()))?;
    }
    *status = report.verdict.status();
    Ok(if options.json { format!("{:#}\n", serde_json::json!(report)) } else { report.text() })
}
