//! Reads a process's CPU time and memory from Linux's /proc.

use anyhow::{Context, Result};
use purser_harness::Server;

/// Linux counts processor time in hundredths of a second.
const MICROSECONDS_PER_TICK: f64 = 1e4;

/// Returns the CPU time of a process and its children, including those that have exited.
pub(crate) fn cpu_microseconds(pid: u32) -> Result<f64> {
    let stats = std::fs::read_dir("/proc").context("this benchmark needs Linux's /proc")?.flatten();
    let ticks = stats.filter_map(|entry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
        let is_ours = [entry.file_name().to_str()?, fields[1]].contains(&&*pid.to_string());
        // Fields 11 to 14 after the name are utime, stime, cutime and cstime.
        is_ours.then(|| {
            fields[11..15].iter().filter_map(|field| field.parse::<f64>().ok()).sum::<f64>()
        })
    });
    Ok(ticks.sum::<f64>() * MICROSECONDS_PER_TICK)
}

pub(crate) fn resident_mib(server: &Server) -> Result<f64> {
    mib(server, "VmRSS:")
}

pub(crate) fn peak_mib(server: &Server) -> Result<f64> {
    mib(server, "VmHWM:")
}

fn mib(server: &Server, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid()))
        .context("this benchmark needs Linux's /proc")?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
    Ok(kib.with_context(|| format!("/proc gives no {field}"))?.parse::<f64>()? / 1_024.0)
}
