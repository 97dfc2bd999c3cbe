//! Every command and every output flag, for the tests that must hold for all of them.

use crate::common::*;

pub struct Usage {
    /// A command line that works in the folder that `prepared` makes.
    pub line: &'static str,
    /// The files that it reads or must spare.
    pub inputs: &'static [&'static str],
    /// The flags that name a stream of output, beside `--report`. Without the first, that is standard output.
    pub streams: &'static [&'static str],
}

const METRICS: &str = "--duplicate-metrics";
const ALIGNING: &[&str] = &["1.fq", "ref.fa", "ref.fa.bwt", "ref.fa.pac", "ref.fa.bwtsw", "ref.fa.fai"];

pub const USAGES: &[Usage] = &[
    Usage { line: "build --force -p new ref.fa", inputs: &["ref.fa"], streams: &[] },
    Usage {
        line: "build --force -p new.all ref.fa --format bowtie2,bowtie,hisat2,star,bismark,bwa-meth --genomeSAindexNbases 4 --sjdbFileChrStartEnd introns",
        inputs: &["introns", "ref.fa"],
        streams: &[],
    },
    Usage {
        line: "build --force -p new.db ref.fa --format centrifuger --ftabchars 4 --conversion-table taxa --taxonomy-tree nodes.dmp --name-table names.dmp",
        inputs: &["ref.fa", "taxa", "nodes.dmp", "names.dmp"],
        streams: &[],
    },
    Usage { line: "build --force -p new.db --format kaiju -a DNA -l list", inputs: &["list", "ref.fa"], streams: &[] },
    Usage { line: "index --force -p new ref.fa", inputs: &["ref.fa"], streams: &[] },
    Usage {
        line: "mem ref.fa 1.fq 2.fq -K 1000000 -H lines",
        inputs: &["1.fq", "2.fq", "lines", "ref.fa.sa"],
        streams: &["-o", METRICS],
    },
    Usage {
        line: "meth bs.fa 1.fq 2.fq -K 1000000",
        inputs: &["1.fq", "2.fq", "bs.fa", "bs.fa.bwameth.c2t.sa"],
        streams: &["-o", METRICS],
    },
    Usage { line: "align ref.fa 1.fq", inputs: ALIGNING, streams: &["-f"] },
    Usage { line: "join-sai 1.part", inputs: &["1.part"], streams: &["-f"] },
    Usage { line: "samse ref.fa 1.sai 1.fq", inputs: &["1.sai", "1.fq", "ref.fa.sa"], streams: &["-f", METRICS] },
    Usage {
        line: "sampe ref.fa 1.sai 2.sai 1.fq 2.fq",
        inputs: &["2.sai", "2.fq", "ref.fa.ann"],
        streams: &["-f", METRICS],
    },
    Usage { line: "map ref.fa 1.fq", inputs: ALIGNING, streams: &["-f", METRICS] },
    Usage { line: "map ref.fa 1.fq 2.fq", inputs: &["2.fq"], streams: &["-f"] },
    Usage { line: "map ref.fa --lanes sheet --mark-duplicates", inputs: &["sheet", "1.fq", "2.fq"], streams: &["-f"] },
    Usage { line: "finish 1.sam", inputs: &["1.sam"], streams: &["-o", METRICS] },
    Usage { line: "build-set 1.fq -o set", inputs: &["1.fq"], streams: &["-o", "--end-markers"] },
    Usage { line: "build-set 1.fq --ssa -o new.fmd", inputs: &["1.fq"], streams: &[] },
    Usage { line: "merge-set 1.fmd 2.fmd -o set", inputs: &[], streams: &["-o", "--end-markers"] },
    Usage { line: "count ref.fa 1.fq", inputs: ALIGNING, streams: &["-f"] },
    Usage { line: "locate ref.fa 1.fq", inputs: ALIGNING, streams: &["-f"] },
    Usage { line: "info --json ref.fa", inputs: &["ref.fa.ann"], streams: &[] },
    Usage { line: "verify ref.fa", inputs: &["ref.fa.sa", "ref.fa.fai"], streams: &[] },
    Usage { line: "devices", inputs: &[], streams: &[] },
    Usage { line: "completions bash", inputs: &[], streams: &[] },
    Usage { line: "links folder", inputs: &[], streams: &[] },
    Usage { line: "man-pages man", inputs: &[], streams: &[] },
];

impl Usage {
    pub fn name(&self) -> &'static str {
        self.line.split(' ').next().unwrap()
    }

    pub fn uses_a_device(&self) -> bool {
        !self.inputs.is_empty() && !["join-sai", "finish", "count", "locate", "info"].contains(&self.name())
    }

    /// Whether it loads the index ref.fa.
    pub fn loads_index(&self) -> bool {
        self.line.split(' ').nth(1) == Some("ref.fa")
    }
}

/// Each command line, followed by each of its output flags.
pub fn with_each_output() -> impl Iterator<Item = (&'static Usage, String)> {
    let flags = |usage: &'static Usage| usage.streams.iter().chain(&["--report"]);
    USAGES.iter().flat_map(move |usage| {
        flags(usage).map(move |flag| (usage, format!("bwtsw-gpu --quiet {} {flag}", usage.line)))
    })
}

/// Makes the hits and the sets that the command lines need, from ref.fa, 1.fq and 2.fq.
pub const PREPARE: &str = "for m in 1 2; do sed -n 1,20000p $m.fq | bwtsw-gpu build-set - -o $m.fmd; done
    bwtsw-gpu index --fai ref.fa; bwtsw-gpu aln --shard 1/1 ref.fa 1.fq >1.part
    bwtsw-gpu join-sai 1.part >1.sai; bwtsw-gpu aln ref.fa 2.fq >2.sai; echo $(head -n 1 ref.fa.fai | cut -f 1) 100 200 + >introns
    echo '1 | 1 | no rank |' >nodes.dmp; echo '1 | root | | scientific name |' >names.dmp; sed 's/\\t.*/ 1/' ref.fa.fai >taxa; echo ref.fa >list
    head -c 9000 ref.fa >bs.fa; bwtsw-gpu build --format bwa-meth bs.fa
    bwtsw-gpu samse ref.fa 1.sai 1.fq >1.sam; printf '@CO\\tnote\\n' >lines; printf 'sample\\treads1\\ns\\t1.fq\\ns\\t2.fq\\n' >sheet";

pub fn prepared() -> Scratch {
    let scratch = Scratch::new("cpu");
    scratch.run(&format!("for m in 1 2; do gzip -dc $m.fq.gz | sed -n 1,200p >$m.fq; done; {PREPARE}"));
    scratch
}

#[test]
fn the_table_has_every_command_and_every_flag_that_names_an_output() {
    let scratch = Scratch::new("cpu");
    let help = scratch.text("bwtsw-gpu --help");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names: Vec<_> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(names.len() > 10);
    for name in names {
        let usage =
            USAGES.iter().find(|usage| usage.name() == name).unwrap_or_else(|| panic!("{name} is not in the table"));
        for line in scratch
            .text(&format!("bwtsw-gpu {name} --help"))
            .lines()
            .filter(|line| line.starts_with(' ') && line.contains(" <FILE"))
        {
            let mut flags = line.split([' ', ',']).take_while(|word| !word.starts_with('<'));
            assert!(flags.any(|flag| flag == "--report" || usage.streams.contains(&flag)), "{name}: {line}");
        }
    }
}
