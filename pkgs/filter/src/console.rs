//! This part's share of `check`, `status`, `metrics` and `ports`.

use crate::{PART, lists::Lists, metrics, options::Filter, show, status::Status};
use anyhow::Result;
use vpnguard_options::Interface;
use vpnguard_service::{console::Console, log, metrics::Page, part::Part};

pub struct FilterConsole;

impl Console for FilterConsole {
    const PART: Part = PART;
    type Options = Filter;
    type Status = Status;

    fn describe(options: &Filter) -> String {
        show::options(options)
    }

    fn read_files(options: &Filter, all: bool) -> Result<()> {
        let mut lists = Lists::of(options);
        lists.read_files(options, |file| all || file.as_str().starts_with("/nix/store/"))?;
        lists.blanks().for_each(|problem| log!("warning: {problem}"));
        Ok(())
    }

    fn ports(options: Filter) -> Vec<(Interface, String)> {
        options.interfaces.into_iter().map(|name| (name, "the filter".into())).collect()
    }

    fn show(status: &Status) -> String {
        show::status(status)
    }

    fn metrics(status: &Status, page: &mut Page) {
        metrics::write(status, page)
    }
}
