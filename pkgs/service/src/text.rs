//! Figures and status, as people read them.

pub fn part(name: &str, healthy: bool, lines: Vec<String>, warnings: &[String]) -> String {
    let lines = lines.into_iter().chain(warnings.iter().map(|warning| format!("warning    {warning}")));
    let health = if healthy { "healthy" } else { "NOT healthy" };
    format!("{name}: {health}\n{}", String::from_iter(lines.map(|line| format!("  {line}\n"))))
}

/// Others' text must not steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// A JSON field's name, as words.
pub fn spaced(name: &str) -> String {
    let letters = name.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain([c]));
    String::from_iter(letters).trim_start().to_lowercase()
}

pub fn bytes(count: u64) -> String {
    let power = count.max(1).ilog10() / 3;
    let unit = ["B", "kB", "MB", "GB", "TB", "PB", "EB"][power as usize];
    format!("{:.*} {unit}", if power == 0 { 0 } else { 2 }, count as f64 / 1000_f64.powi(power as i32))
}

/// A bound, rounded up to three digits or a whole number.
pub fn bit_rate(bound: Option<f64>) -> String {
    let Some(bound) = bound else { return "unbounded".into() };
    let scale = 10_f64.powi((2.0 - bound.max(1e-3).log10().floor()).max(0.0) as i32);
    format!("{} bit/s", (bound * scale).ceil() / scale)
}
