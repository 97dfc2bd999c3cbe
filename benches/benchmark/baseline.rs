//! The suite that compares two builds of bwtsw-gpu.

use std::path::Path;

use anyhow::{Context, Result};

use crate::bench::{Bench, row, shell, table};
use crate::{align, inputs, mem};

const TURNS: usize = 3;

/// The two take turns, so that a drift in the machine's speed reaches both.
pub fn compare(bench: &Bench, baseline: Option<&Path>) -> Result<()> {
    let program = baseline.context("this suite needs --baseline")?.into();
    let builds = [&Bench { program, peers: false, formats: Vec::new() }, bench];
    inputs::indexed_with_reads(bench)?;
    table(&format!("Beside the baseline, best of {TURNS}"), &["run", "baseline", "this build", "ratio", "every run"]);
    for (name, arguments) in [
        ("`index`", "index -p turn ref.fa".into()),
        ("`align`, 10 M modern", "align bwa/ref.fa modern.fq -f /dev/null".into()),
        ("`align`, 10 M ancient", format!("align {} bwa/ref.fa ancient.fq -f /dev/null", align::ANCIENT)),
        ("`mem`, 10 M pairs", format!("mem {} {} -o /dev/null", mem::USUAL, mem::WHOLE)),
    ] {
        let mut seconds = [Vec::new(), Vec::new()];
        for build in (0..TURNS).flat_map(|turn| [turn % 2, 1 - turn % 2]) {
            seconds[build].push(builds[build].run(&arguments)?.seconds);
            shell("rm -f turn.*")?;
        }
        let [before, now] = seconds.each_ref().map(|runs| runs.iter().copied().fold(f64::MAX, f64::min));
        let cells = [format!("{before:.2} s"), format!("{now:.2} s"), format!("{:.3}", now / before)];
        row(&[name, &cells[0], &cells[1], &cells[2], &format!("{seconds:.2?}")]);
    }
    Ok(())
}
