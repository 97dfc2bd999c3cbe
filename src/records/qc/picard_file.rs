//! The layout of Picard's metrics files: a comment, a table and histograms.

use std::collections::{BTreeMap, BTreeSet};

/// A number as Picard prints it: with at most six decimals, rounded half down.
pub fn decimal(value: f64) -> String {
    if !value.is_finite() {
        return "?".into();
    }
    // Only odd multiples of 1/128 lie exactly halfway.
    let mut text = format!("{value:.7}");
    match value * 128.0 % 2.0 == 1.0 {
        true => drop(text.pop()),
        false => text = format!("{value:.6}"),
    }
    text.trim_end_matches('0').trim_end_matches('.').into()
}

/// A column of the second table.
pub struct MetricsHistogram {
    pub key_title: &'static str,
    pub title: String,
    pub values: BTreeMap<u64, f64>,
}

pub struct MetricsFile {
    /// The tool of Picard's whose file this is, and the Java class of its rows.
    pub tool: &'static str,
    pub class: &'static str,
    /// With blanks between them.
    pub titles: &'static str,
    pub rows: Vec<Vec<String>>,
    /// Whether the histograms' keys are printed as doubles.
    pub has_real_keys: bool,
    pub histograms: Vec<MetricsHistogram>,
}

impl MetricsFile {
    /// MultiQC takes a sample's name from the word after `INPUT=`, in a comment that names the tool.
    pub fn text(mut self, sample: Option<&str>) -> String {
        let input = sample.map_or(String::new(), |sample| format!(" INPUT={sample}"));
        let mut lines = vec![
            "## htsjdk.samtools.metrics.StringHeader".into(),
            format!("# bwtsw-gpu {}, in the format of {}{input}", env!("CARGO_PKG_VERSION"), self.tool),
            String::new(),
        ];
        if !self.rows.is_empty() {
            lines.push(format!("## METRICS CLASS\t{}", self.class));
            lines.push(self.titles.split_whitespace().collect::<Vec<_>>().join("\t"));
            lines.extend(self.rows.iter().map(|row| row.join("\t")));
        }
        lines.push(String::new());
        self.histograms.retain(|histogram| !histogram.values.is_empty());
        if let Some(first) = self.histograms.first() {
            let (class, decimals) = if self.has_real_keys { ("Double", ".0") } else { ("Integer", "") };
            let line = |start: String, cell: &dyn Fn(&MetricsHistogram) -> String| {
                self.histograms.iter().fold(start, |line, histogram| line + "\t" + &cell(histogram))
            };
            lines.push(format!("## HISTOGRAM\tjava.lang.{class}"));
            lines.push(line(first.key_title.into(), &|histogram| histogram.title.clone()));
            for key in self.histograms.iter().flat_map(|histogram| histogram.values.keys()).collect::<BTreeSet<_>>() {
                lines.push(line(format!("{key}{decimals}"), &|histogram| {
                    decimal(histogram.values.get(key).copied().unwrap_or(0.0))
                }));
            }
        }
        lines.join("\n") + "\n\n"
    }
}

#[cfg(test)]
mod tests {
    use super::decimal;

    #[test]
    fn halves_are_rounded_down_and_zeros_dropped() {
        let printed = [3.0 / 128.0, 1.0 / 128.0, 2.0 / 3.0, 100.0, 0.0, 0.5, f64::NAN].map(decimal);
        assert_eq!(printed, ["0.023437", "0.007812", "0.666667", "100", "0", "0.5", "?"]);
    }
}
