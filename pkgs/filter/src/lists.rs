//! The addresses that are allowed, protected or denied, from the options and their files.

use crate::{blocklist, blocklist::Content, keys, options::Filter as Options, program, program::types};
use anyhow::Result;
use ipnet::IpNet;
use std::{collections::HashSet, path::Path};
use vpnguard_options::{FilePath, Network, Problem, Text, read};

/// Each stands for many hosts on the link, or for one that has no address yet.
const LINK_LOCAL: [&str; 3] = ["0.0.0.0", "::", "fe80::/10"];

const BLANK: &str = "the file is empty, as after a failed download; fetch it again, or write a comment in it to lift its entries";

pub struct Lists {
    pub allow: Vec<IpNet>,
    pub protect: Vec<IpNet>,
    pub deny: Vec<IpNet>,
    /// The files that hold nothing at all, with whether each is a deny list.
    blank: Vec<(bool, Problem)>,
}

impl Lists {
    /// They hold no file's entries yet.
    pub fn of(options: &Options) -> Self {
        let [allow, mut protect, deny] = [&options.allow, &options.protect, &options.deny]
            .map(|list| Vec::from_iter(list.iter().map(|entry| entry.0)));
        let peers = options.site.iter().flat_map(|site| &site.peer_addresses);
        protect.extend(peers.map(|peer| IpNet::from(peer.0)));
        protect.extend(LINK_LOCAL.into_iter().filter_map(Network::parse).map(|entry| entry.0));
        Self { allow, protect, deny, blank: Vec::new() }
    }

    /// Adds the entries of the files that `wanted` picks. One that fails stops no other.
    pub fn read_files(&mut self, options: &Options, wanted: impl Fn(&FilePath) -> bool) -> Result<()> {
        let mut problems = Vec::new();
        for (name, files, list) in
            [("allow", &options.allow_files, &mut self.allow), ("deny", &options.deny_files, &mut self.deny)]
        {
            for (index, file) in files.iter().enumerate().filter(|(_, file)| wanted(file)) {
                let read = read::regular_file(file.as_str().as_ref(), blocklist::MAX_FILE).map_err(|error| {
                    format!("cannot read it ({error}); put the file there, readable by the filter")
                });
                let problem = |remedy| Problem::new(&format!("filter.{name}Files[{index}]"), file, remedy);
                match read.and_then(|bytes| blocklist::read(&bytes, list)) {
                    Err(remedy) => problems.push(problem(remedy)),
                    Ok(Content::Blank) => self.blank.push((name == "deny", problem(BLANK.into()))),
                    Ok(Content::List) => {}
                }
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(vpnguard_options::refusal(&problems)) }
    }

    pub fn blanks(&self) -> impl Iterator<Item = &Problem> {
        self.blank.iter().map(|(_, problem)| problem)
    }

    /// An empty file may not lift what an earlier load has listed.
    pub fn check_blanks(&self, folder: &Path) -> Result<()> {
        for (is_deny, problem) in &self.blank {
            let (kind, list) = if *is_deny {
                (types::listing::DENIED, &self.deny)
            } else {
                (types::listing::ALLOWED, &self.allow)
            };
            let kept = HashSet::<_>::from_iter(list);
            let is_lifted = |&(key, listing): &_| listing == kind && !kept.contains(&keys::of_network(key));
            if program::pinned_lists(folder)?.iter().any(is_lifted) {
                return Err(problem.clone().into());
            }
        }
        Ok(())
    }

    /// Stands in for files that cannot be read.
    pub fn keep_old(&mut self, folder: &Path) -> Result<()> {
        for (key, listing) in program::pinned_lists(folder)? {
            match listing {
                types::listing::ALLOWED => self.allow.push(keys::of_network(key)),
                types::listing::DENIED => self.deny.push(keys::of_network(key)),
                _ => {}
            }
        }
        for list in [&mut self.allow, &mut self.deny] {
            list.sort_unstable();
            list.dedup();
        }
        Ok(())
    }
}
