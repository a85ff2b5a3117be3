//! Man pages and shell completions, made from the same definition as `--help`.

use anyhow::Result;
use clap_complete::Shell;
use std::{fs, path::Path};

pub fn write(mut command: clap::Command, share: &Path) -> Result<()> {
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(command.clone(), pages)?;
    let shells = [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Zsh, "zsh/site-functions"),
        (Shell::Fish, "fish/vendor_completions.d"),
    ];
    for (shell, folder) in shells {
        fs::create_dir_all(share.join(folder))?;
        clap_complete::generate_to(shell, &mut command, "vpnguard", share.join(folder))?;
    }
    Ok(())
}
