//! `figures`: runs benchmarks, and writes their output into a Markdown page, between the markers
//! `<!-- figures: NAME -->` and `<!-- end -->`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::input::read_text;

const END: &str = "<!-- end -->";

#[derive(Args)]
pub(crate) struct Figures {
    /// A page whose markers each name a command of this program, with its arguments
    page: PathBuf,
    /// Rerun only the markers that start with one of these prefixes
    only: Vec<String>,
}

impl Figures {
    pub(crate) fn run(&self, purser: &Path) -> Result<()> {
        let page = read_text(&self.page)?;
        let markers = page
            .lines()
            .filter_map(|line| line.strip_prefix("<!-- figures: ")?.strip_suffix(" -->"));
        let markers = Vec::from_iter(markers.filter(|marker| {
            self.only.is_empty() || self.only.iter().any(|prefix| marker.starts_with(prefix))
        }));
        ensure!(!markers.is_empty(), "{} has no such marker", self.page.display());
        for marker in markers {
            eprintln!("purser-bench {marker}");
            let mut command = Command::new(std::env::current_exe()?);
            let output = command
                .arg("--purser")
                .arg(purser)
                .args(marker.split(' '))
                .stderr(Stdio::inherit())
                .output()?;
            ensure!(output.status.success(), "`{marker}` failed, and its figures are unchanged");
            replace(
                &self.page,
                marker,
                &format!("`purser-bench {marker}`:\n\n{}", String::from_utf8(output.stdout)?),
            )?;
        }
        Ok(())
    }
}

/// Replaces the text between the marker `name` and the next end marker.
pub(crate) fn replace(file: &Path, name: &str, figures: &str) -> Result<()> {
    let page = read_text(file)?;
    let marker = format!("<!-- figures: {name} -->");
    let parts =
        page.split_once(&marker).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) = parts.with_context(|| {
        format!("{} has no `{marker}` with an `{END}` after it", file.display())
    })?;
    Ok(fs::write(file, format!("{before}{marker}\n{}\n{END}{after}", figures.trim_end()))?)
}
