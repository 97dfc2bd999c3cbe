//! The command lines of the other aligners' builders, as those of `build`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, value_parser};

use super::index_flags::StarFlags;
use super::numbers::up_to;
use super::real_tool::RealTool;

/// A flag of a builder's: its long name and its letter, either of which may be empty, and the flag of `build` that it
/// becomes. With none, it only tunes the builder's memory, speed or log.
type Flag = (&'static str, &'static str, &'static str);

struct Builder {
    real: RealTool,
    format: &'static str,
    switches: &'static [&'static [Flag]],
    options: &'static [&'static [Flag]],
}

const BOWTIE_SWITCHES: &[Flag] = &[
    ("large-index", "", "--large-index"),
    ("quiet", "q", "--quiet"),
    ("", "f", ""),
    ("noauto", "a", ""),
    ("sanity", "s", ""),
    ("nodc", "", ""),
    ("little", "", ""),
    ("verbose", "", ""),
    ("debug", "", ""),
];
const BOWTIE_OPTIONS: &[Flag] = &[
    ("offrate", "o", "--offrate"),
    ("ftabchars", "t", "--ftabchars"),
    ("bmax", "", ""),
    ("bmaxmultsqrt", "", ""),
    ("bmaxdivn", "", ""),
    ("dcv", "", ""),
    ("seed", "", ""),
    ("wrapper", "", ""),
];
const PACKED: &[Flag] = &[("packed", "p", "")];
const THREADS: &[Flag] = &[("threads", "", "--threads")];
const HISAT2_OPTIONS: &[Flag] = &[
    ("threads", "p", "--threads"),
    ("localoffrate", "", "--localoffrate"),
    ("localftabchars", "", "--localftabchars"),
];
const BISMARK_SWITCHES: &[Flag] = &[
    ("large-index", "", "--large-index"),
    ("hisat2", "", "--bismark-hisat2"),
    ("bowtie2", "", ""),
    ("verbose", "", ""),
];
const STAR_OPTIONS: &[Flag] = &[
    ("runThreadN", "", "--threads"),
    ("limitGenomeGenerateRAM", "", ""),
    ("outFileNamePrefix", "", ""),
    ("outTmpDir", "", ""),
    ("outTmpKeep", "", ""),
];

const BUILDERS: &[Builder] = &[
    Builder {
        real: RealTool { name: "bowtie2-build", version: "2.5.0" },
        format: "bowtie2",
        switches: &[BOWTIE_SWITCHES, PACKED],
        options: &[BOWTIE_OPTIONS, THREADS],
    },
    Builder {
        real: RealTool { name: "bowtie-build", version: "1.3.1" },
        format: "bowtie",
        switches: &[BOWTIE_SWITCHES, PACKED],
        options: &[BOWTIE_OPTIONS, THREADS],
    },
    Builder {
        real: RealTool { name: "hisat2-build", version: "2.2.1" },
        format: "hisat2",
        switches: &[BOWTIE_SWITCHES],
        options: &[BOWTIE_OPTIONS, HISAT2_OPTIONS],
    },
    Builder {
        real: RealTool { name: "bismark_genome_preparation", version: "v0.24.2" },
        format: "bismark",
        switches: &[BISMARK_SWITCHES],
        options: &[&[("path_to_aligner", "", "")]],
    },
    Builder {
        real: RealTool { name: "STAR", version: "2.7.10b" },
        format: "star",
        switches: &[],
        options: &[STAR_OPTIONS],
    },
];

fn id_of(flag: &Flag) -> &'static str {
    if flag.0.is_empty() { flag.1 } else { flag.0 }
}

fn argument(flag: &Flag) -> Arg {
    let help =
        if flag.2.is_empty() { "Has no effect here".into() } else { format!("As {} of `bwtsw-gpu build`", flag.2) };
    Arg::new(id_of(flag)).long(Some(flag.0).filter(|name| !name.is_empty())).short(flag.1.chars().next()).help(help)
}

fn word(name: &'static str) -> Arg {
    Arg::new(name).value_parser(value_parser!(OsString))
}

fn words_of<'a>(matches: &'a ArgMatches, id: &str) -> impl Iterator<Item = &'a OsStr> + use<'a> {
    matches.get_raw(id).into_iter().flatten()
}

/// The FASTA files of a folder, as Bismark finds them.
fn genome_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).with_context(|| format!("cannot open the folder {}", folder.display()))?;
    let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.retain(|name| !name.as_bytes().starts_with(b"."));
    names.sort_by_key(|name| (name.to_ascii_lowercase(), name.clone()));
    let ending_in = |ending: &str| -> Vec<_> {
        names.iter().filter(|name| name.as_bytes().ends_with(ending.as_bytes())).map(|name| folder.join(name)).collect()
    };
    [".fa", ".fa.gz", ".fasta", ".fasta.gz"].map(ending_in).into_iter().find(|files| !files.is_empty()).with_context(
        || {
            format!(
                "{} has no file whose name ends in .fa or .fasta, with or without .gz; put the genome there",
                folder.display()
            )
        },
    )
}

impl Builder {
    fn parser(&self) -> Command {
        let RealTool { name, .. } = self.real;
        let command = match self.format {
            "star" => StarFlags::command()
                .next_help_heading(None)
                .arg(word("runMode").long("runMode").value_parser(["genomeGenerate"]).required(true))
                .arg(word("genomeDir").long("genomeDir").default_value("./GenomeDir/"))
                .arg(word("genomeFastaFiles").long("genomeFastaFiles").num_args(1..).required(true)),
            "bismark" => Command::new(name)
                .infer_long_args(true)
                .arg(word("FOLDER").required(true))
                .arg(Arg::new("parallel").long("parallel").value_parser(up_to::<2048>).help("Half the threads")),
            _ => Command::new(name)
                .infer_long_args(true)
                .arg(word("FASTA").num_args(1..).required(true).help("Files, which commas may join"))
                .arg(word("PREFIX").required(true)),
        };
        let switches = self.switches.concat().into_iter().map(|flag| argument(&flag).action(ArgAction::SetTrue));
        let options =
            self.options.concat().into_iter().map(|flag| argument(&flag).value_parser(value_parser!(OsString)));
        let about = format!(
            "{name}, served by bwtsw-gpu. Any other flag runs the real one, from {} or the PATH.",
            self.real.variable()
        );
        command.name(name).about(about).args(switches).args(options).args_override_self(true)
    }

    /// The place and the FASTA files. Adds the flags that only this builder has to `words`.
    fn operands(&self, matches: &ArgMatches, words: &mut Vec<OsString>) -> Result<(OsString, Vec<PathBuf>)> {
        let only = |id| words_of(matches, id).next().expect("it is required").to_owned();
        match self.format {
            "star" => {
                let flags = StarFlags::command();
                let is_given = |flag: &&Arg| {
                    matches.value_source(flag.get_id().as_str()) == Some(clap::parser::ValueSource::CommandLine)
                };
                for flag in flags.get_arguments().filter(is_given) {
                    words.push(format!("--{}", flag.get_long().unwrap_or_default()).into());
                    words.extend(words_of(matches, flag.get_id().as_str()).map(Into::into));
                }
                Ok((only("genomeDir"), words_of(matches, "genomeFastaFiles").map(Into::into).collect()))
            }
            "bismark" => {
                words.extend(matches.get_one::<u32>("parallel").map(|half| format!("--threads={}", 2 * half).into()));
                Ok((only("FOLDER"), genome_files(Path::new(&only("FOLDER")))?))
            }
            _ => {
                let names = words_of(matches, "FASTA").flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
                Ok((
                    only("PREFIX"),
                    names.filter(|name| !name.is_empty()).map(|name| OsStr::from_bytes(name).into()).collect(),
                ))
            }
        }
    }

    fn translate(&self, arguments: &[OsString]) -> Result<Vec<OsString>> {
        let real = self.real;
        let has = |wanted: &str| arguments.iter().any(|word| word == wanted);
        let is_star = self.format == "star";
        // What asks STAR for its version also aligns with it.
        if has("--version") && !(is_star && real.find().is_some()) {
            println!(
                "{}{}",
                if is_star { String::new() } else { format!("{} version ", real.name) },
                real.own_version()
            );
            std::process::exit(0);
        } else if is_star
            && !has("genomeGenerate")
            && !has("--runMode=genomeGenerate")
            && (real.find().is_some() || !has("--help"))
        {
            let mode = arguments.iter().skip_while(|word| *word != "--runMode").nth(1);
            bail!(real.hand_on(
                arguments,
                format_args!("--runMode {}", mode.map_or(OsStr::new("alignReads"), |mode| mode).display())
            ));
        }
        let matches = self.parser().try_get_matches_from([real.name.into()].iter().chain(arguments)).map_err(
            |error| match error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument) {
                Some(flag) => real.hand_on(arguments, flag),
                None => error.exit(),
            },
        )?;
        let mut words: Vec<OsString> = ["bwtsw-gpu", "build", "--join", "--format", self.format].map(Into::into).into();
        let joined = |flag: &str, value: &OsStr| [OsStr::new(flag), value].join(OsStr::new("="));
        for flag in self.switches.concat().iter().filter(|flag| !flag.2.is_empty() && matches.get_flag(id_of(flag))) {
            words.push(flag.2.into());
        }
        for flag in self.options.concat().iter().filter(|flag| !flag.2.is_empty()) {
            words.extend(words_of(&matches, id_of(flag)).map(|value| joined(flag.2, value)));
        }
        let (place, files) = self.operands(&matches, &mut words)?;
        words.extend([joined("--prefix", &place), "--".into()].into_iter().chain(files.into_iter().map(Into::into)));
        Ok(words)
    }
}

/// Our own command line, if `program` is a builder's name. Does not return if the real one must do the work.
pub fn translate(program: &str, arguments: &[OsString]) -> Option<Result<Vec<OsString>>> {
    BUILDERS.iter().find(|builder| builder.real.name == program).map(|builder| builder.translate(arguments))
}
