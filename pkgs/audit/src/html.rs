//! The report as one page, with no script and nothing to fetch.

use crate::report::{Finding, Outcome, Report, Table, Verdict};

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn class(over: bool) -> &'static str {
    if over { "over" } else { "" }
}

fn overview(report: &Report) -> String {
    let most = 1.0 / report.slot_seconds;
    // A square root, so that faint leaks can be told apart.
    let x = |rate: f64| 100.0 + 780.0 * (rate / most).min(1.0).sqrt();
    let row = |(at, finding): (usize, &Finding)| {
        let y = 15 + 22 * at;
        let bound = finding.bound.filter(|&bound| bound <= most).map(x);
        let bound = bound.map(|x| {
            format!(r#"<line class="bound" x1="{x:.1}" x2="{x:.1}" y1="{}" y2="{}"/>"#, y - 9, y + 9)
        });
        [
            format!(r#"<text x="0" y="{}">{}</text>"#, y + 4, finding.channel),
            format!(
                r#"<rect class="control" x="100" y="{}" width="{:.1}" height="16"/>"#,
                y - 8,
                x(finding.control) - 100.0
            ),
            bound.unwrap_or_default(),
            format!(r#"<line x1="{:.1}" x2="{:.1}" y1="{y}" y2="{y}"/>"#, x(finding.lower), x(finding.upper)),
            format!("<circle cx=\"{:.1}\" cy=\"{y}\" r=\"4\"/>\n", x(finding.measured)),
        ]
        .concat()
    };
    let bottom = 22 * report.channels.len() + 22;
    let label = |share: f64| {
        format!(
            r#"<text x="{:.0}" y="{bottom}" text-anchor="middle">{:.2} bit/s</text>"#,
            x(share * most),
            share * most
        )
    };
    let rows = String::from_iter(report.channels.iter().enumerate().map(row));
    format!(
        "<svg viewBox=\"0 0 930 {}\">\n{rows}{}</svg>",
        bottom + 8,
        [0.0, 0.04, 0.2, 0.5, 1.0].map(label).concat()
    )
}

fn scatter(left: f64, title: &str, points: &[(bool, f64)]) -> String {
    let mut sorted = Vec::from_iter(points.iter().map(|point| point.1).filter(|value| value.is_finite()));
    sorted.sort_by(f64::total_cmp);
    // Outliers sit on the frame.
    let [low, high] =
        [sorted.len() / 100, sorted.len() * 99 / 100].map(|at| sorted.get(at).copied().unwrap_or(0.0));
    let dot = |(at, &(bit, value)): (usize, &(bool, f64))| {
        let height = if high > low { ((value - low) / (high - low)).clamp(0.0, 1.0) } else { 0.5 };
        let (x, y) = (left + 74.0 + 372.0 * at as f64 / points.len() as f64, 116.0 - 92.0 * height);
        format!(r#"<circle class="{}" cx="{x:.0}" cy="{y:.0}" r="2"/>"#, if bit { "one" } else { "zero" })
    };
    let dots = points.iter().enumerate().filter(|(_, point)| point.1.is_finite());
    let digits = if high.abs() >= 100.0 { 0 } else { 3 };
    let label = |value: f64, y: u32| {
        format!(r#"<text x="{}" y="{y}" text-anchor="end">{value:.digits$}</text>"#, left + 66.0)
    };
    format!(
        r#"<text x="{x}" y="14">{title}</text><rect class="frame" x="{x}" y="20" width="380" height="100"/>{}{}{}"#,
        label(high, 30),
        label(low, 120),
        String::from_iter(dots.map(dot)),
        x = left + 70.0,
    )
}

fn detail(finding: &Finding) -> String {
    let bytes = Vec::from_iter(finding.series.iter().map(|&(bit, _, bytes)| (bit, bytes)));
    let values = Vec::from_iter(finding.series.iter().map(|&(bit, value, _)| (bit, value)));
    format!(
        "<h3 class=\"{}\">{}: {}</h3>\n<svg viewBox=\"0 0 930 126\">{}{}</svg>\n",
        class(finding.verdict == Verdict::OverBudget),
        finding.channel,
        finding.verdict.words(),
        scatter(0.0, "bytes in each slot", &bytes),
        scatter(465.0, &escape(&finding.feature), &values),
    )
}

fn table(Table(headings, rows): Table) -> String {
    let row = |(is_bad, cells): &(bool, Vec<String>)| {
        let cells = String::from_iter(cells.iter().map(|text| format!("<td>{}", escape(text))));
        format!("<tr class=\"{}\">{cells}\n", class(*is_bad))
    };
    let head = String::from_iter(headings.iter().map(|text| format!("<th>{text}")));
    match (rows.is_empty(), head.is_empty()) {
        (true, _) => "<p>None.</p>".into(),
        (_, true) => format!("<table class=\"facts\">\n{}</table>", String::from_iter(rows.iter().map(row))),
        _ => format!("<div><table>\n<tr>{head}\n{}</table></div>", String::from_iter(rows.iter().map(row))),
    }
}

pub fn page(report: &Report) -> String {
    format!(
        include_str!("report.html"),
        headline = report.headline(),
        class = match report.verdict {
            Outcome::Leak => "over",
            Outcome::Inconclusive => "unsure",
            Outcome::NoLeak => "clean",
        },
        summary = String::from_iter(report.summary().iter().map(|line| format!("<p>{}</p>", escape(line)))),
        facts = table(report.facts()),
        instruments = table(report.instruments()),
        scope = table(report.scope()),
        scale = report.scale(),
        findings = table(report.findings()),
        answers = table(report.answers()),
        overview = overview(report),
        details = String::from_iter(report.channels.iter().map(detail)),
    )
}
