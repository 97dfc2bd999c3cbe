//! The links named after the other aligners' builders, whose command lines become those of `build`.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, value_parser};

use super::index_flags::StarFlags;
use super::numbers::up_to;
use super::real_tool::{LinkCall, RealTool, print_and_exit};
use super::{process, usage};
use crate::formats::genome_files;
use crate::support::on_one_line;
use crate::support::output::Output;

/// The oldest STAR that reads our index, and the first that may not. Both are as `star_release` gives them.
const STAR_RELEASES: std::ops::Range<[u32; 3]> = [2, 7, 4]..[2, 8, 0];

/// A flag of a builder's: its long name and its letter, either of which may be empty, and the flag of `build` that it
/// becomes. One that becomes no flag only tunes the builder's memory, speed or log.
type BuilderFlag = (&'static str, &'static str, &'static str);

struct BuilderLink {
    real: RealTool,
    format: &'static str,
    switches: &'static [&'static [BuilderFlag]],
    options: &'static [&'static [BuilderFlag]],
}

const BOWTIE_SWITCHES: &[BuilderFlag] = &[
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
const BOWTIE_OPTIONS: &[BuilderFlag] = &[
    ("offrate", "o", "--offrate"),
    ("ftabchars", "t", "--ftabchars"),
    ("bmax", "", ""),
    ("bmaxmultsqrt", "", ""),
    ("bmaxdivn", "", ""),
    ("dcv", "", ""),
    ("seed", "", ""),
    ("wrapper", "", ""),
];
const PACKED: &[BuilderFlag] = &[("packed", "p", "")];
const THREADS: &[BuilderFlag] = &[("threads", "", "--threads")];
const HISAT2_OPTIONS: &[BuilderFlag] = &[
    ("threads", "p", "--threads"),
    ("localoffrate", "", "--localoffrate"),
    ("localftabchars", "", "--localftabchars"),
    ("snp", "", "--snp"),
    ("haplotype", "", "--haplotype"),
    ("ss", "", "--ss"),
    ("exon", "", "--exon"),
];
const BISMARK_SWITCHES: &[BuilderFlag] = &[
    ("large-index", "", "--large-index"),
    ("hisat2", "", "--bismark-hisat2"),
    ("bowtie2", "", ""),
    ("verbose", "", ""),
];
const STAR_OPTIONS: &[BuilderFlag] = &[
    ("runThreadN", "", "--threads"),
    ("limitGenomeGenerateRAM", "", ""),
    ("outFileNamePrefix", "", ""),
    ("outTmpDir", "", ""),
    ("outTmpKeep", "", ""),
];

const BUILDERS: &[BuilderLink] = &[
    BuilderLink {
        real: RealTool { name: "bowtie2-build", version: "2.5.0" },
        format: "bowtie2",
        switches: &[BOWTIE_SWITCHES, PACKED],
        options: &[BOWTIE_OPTIONS, THREADS],
    },
    BuilderLink {
        real: RealTool { name: "bowtie-build", version: "1.3.1" },
        format: "bowtie",
        switches: &[BOWTIE_SWITCHES, PACKED],
        options: &[BOWTIE_OPTIONS, THREADS],
    },
    BuilderLink {
        real: RealTool { name: "hisat2-build", version: "2.2.1" },
        format: "hisat2",
        switches: &[BOWTIE_SWITCHES],
        options: &[BOWTIE_OPTIONS, HISAT2_OPTIONS],
    },
    BuilderLink {
        real: RealTool { name: "bismark_genome_preparation", version: "v0.24.2" },
        format: "bismark",
        switches: &[BISMARK_SWITCHES],
        options: &[&[("path_to_aligner", "", "")]],
    },
    BuilderLink {
        real: RealTool { name: "STAR", version: "2.7.10b" },
        format: "star",
        switches: &[],
        options: &[STAR_OPTIONS],
    },
];

pub fn names() -> impl Iterator<Item = &'static str> {
    BUILDERS.iter().map(|builder| builder.real.name)
}

fn id_of(flag: &BuilderFlag) -> &'static str {
    if flag.0.is_empty() { flag.1 } else { flag.0 }
}

fn argument(flag: &BuilderFlag) -> Arg {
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

/// The start of the command line that a link runs.
pub fn build_words(format: &str) -> Vec<OsString> {
    ["bwtsw-gpu", "build", "--as-real-builder", "--join", "--format", format].map(Into::into).into()
}

/// A flag and its value as one word, so that the value may start with a dash.
pub fn joined(flag: &str, value: &OsStr) -> OsString {
    [OsStr::new(flag), value].join(OsStr::new("="))
}

pub fn parse_or_hand_on(parser: Command, call: &LinkCall) -> Result<ArgMatches> {
    parser.try_get_matches_from([call.real.name.into()].iter().chain(&call.arguments)).map_err(|error| {
        match error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument) {
            Some(flag) => call.hand_on(flag),
            None => usage::exit_with(&error, error.render().to_string(), Some(call)),
        }
    })
}

/// The three numbers in what STAR prints for `--version`, such as STAR_2.6.1d or 2.7.10b.
fn star_release(version: &str) -> Option<[u32; 3]> {
    let mut parts = version.trim().trim_start_matches("STAR_").split('.');
    let mut next = || parts.next()?.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok();
    Some([next()?, next()?, next()?])
}

/// Lets the real STAR do all but building, and also build if it could not read our index.
fn leave_to_real_star(call: &LinkCall, parser: &mut Command) -> Result<()> {
    let has = |wanted: &str| call.arguments.iter().any(|word| word == wanted);
    if has("--version") {
        bail!(call.answer_probe(call.real.version));
    } else if has("--help") || call.arguments.is_empty() {
        // nf-core reads the index's version from the help.
        bail!(call.answer_probe(&format!("{}\nversionGenome           2.7.4a", parser.render_help())));
    } else if !has("genomeGenerate") && !has("--runMode=genomeGenerate") {
        let mode = call.arguments.iter().skip_while(|word| *word != "--runMode").nth(1);
        let mode = mode.map_or(OsStr::new("alignReads"), |mode| mode);
        bail!(call.hand_on(format_args!("--runMode {}", mode.display())));
    }
    let is_other = |version: &String| star_release(version).is_some_and(|release| !STAR_RELEASES.contains(&release));
    let version = call.real.installed_version().filter(is_other);
    version.and_then(|version| call.try_hand_on(format_args!("{version} needs another index"))).map_or(Ok(()), Err)
}

/// Writes the lines of STAR's that scripts look for, to Log.out in the index's `folder` and to standard output.
pub fn log_star_success(call: &LinkCall, folder: Option<&Path>) -> Result<()> {
    let text = format!(
        "STAR version={}\nserved by bwtsw-gpu\n##### Command Line:\n{}\n..... finished successfully\nDONE: Genome generation, EXITING\n",
        call.real.version,
        on_one_line(&process::command_line())
    );
    let path = folder.expect("the link names the folder").join("Log.out");
    // An index that was up to date keeps its log, and its folder may be read-only.
    let is_current = |log: std::fs::Metadata| {
        let index = path.with_file_name("genomeParameters.txt").metadata().and_then(|index| index.modified());
        log.modified().ok() >= index.ok()
    };
    if !path.metadata().is_ok_and(is_current) {
        let mut log = Output::create(Some(&path))?;
        log.write(text.as_bytes())?;
        log.finish()?;
    }
    // Nothing else goes to standard output, so its reader may have gone.
    let _ = writeln!(std::io::stdout(), "..... finished successfully");
    Ok(())
}

impl BuilderLink {
    fn parser(&self) -> Command {
        let RealTool { name, .. } = self.real;
        let command = match self.format {
            "star" => StarFlags::command()
                .next_help_heading(None)
                .arg(word("runMode").long("runMode").value_parser(["genomeGenerate"]).required(true))
                .arg(word("genomeDir").long("genomeDir").default_value("./GenomeDir/"))
                .arg(word("genomeFastaFiles").long("genomeFastaFiles").num_args(1..).required(true)),
            "bismark" => Command::new(name).infer_long_args(true).arg(word("FOLDER").required(true)).arg(
                Arg::new("parallel")
                    .long("parallel")
                    .value_parser(up_to::<2048>)
                    .help("Use twice this many threads, as Bismark does"),
            ),
            _ => Command::new(name)
                .infer_long_args(true)
                .override_usage(format!("{name} [OPTIONS] FASTA... PREFIX"))
                // As one list, so that an option may stand between any two.
                .arg(
                    word("NAMES")
                        .action(ArgAction::Append)
                        .required(true)
                        .help("FASTA files, which commas may join, and then the prefix"),
                ),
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

    /// Returns the index's prefix or folder, and the FASTA files. Adds the flags that only this builder has to `words`.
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
                if self.format == "hisat2" {
                    words.extend(
                        words_of(matches, "threads").flat_map(|count| ["--builder-threads".into(), count.into()]),
                    );
                }
                let mut lists: Vec<_> = words_of(matches, "NAMES").collect();
                let prefix = lists.pop().expect("it is required");
                let names = lists.iter().flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
                let files: Vec<_> =
                    names.filter(|name| !name.is_empty()).map(|name| OsStr::from_bytes(name).into()).collect();
                ensure!(!files.is_empty(), "give the FASTA files and then the prefix of the index");
                Ok((prefix.into(), files))
            }
        }
    }

    /// The first line is the real builder's, which scripts scrape. No other has a number.
    fn version_text(&self) -> String {
        let RealTool { name, version } = self.real;
        match self.format {
            "bismark" => format!("Bismark Genome Preparation Version: {version}\nserved by bwtsw-gpu"),
            _ => format!("{name} version {version}\nserved by bwtsw-gpu"),
        }
    }

    fn translate(&self, arguments: &[OsString]) -> Result<(Vec<OsString>, LinkCall)> {
        let call = LinkCall { real: self.real, arguments: arguments.into() };
        let mut parser = self.parser();
        if self.format == "star" {
            leave_to_real_star(&call, &mut parser)?;
        } else if arguments.iter().any(|word| word == "--version" || word == "-version") {
            print_and_exit(&self.version_text());
        }
        let matches = parse_or_hand_on(parser, &call)?;
        let mut words = build_words(self.format);
        for flag in self.switches.concat().iter().filter(|flag| !flag.2.is_empty() && matches.get_flag(id_of(flag))) {
            words.push(flag.2.into());
        }
        for flag in self.options.concat().iter().filter(|flag| !flag.2.is_empty()) {
            words.extend(words_of(&matches, id_of(flag)).map(|value| joined(flag.2, value)));
        }
        let (place, files) = self.operands(&matches, &mut words)?;
        words.extend([joined("--prefix", &place), "--".into()].into_iter().chain(files.into_iter().map(Into::into)));
        Ok((words, call))
    }
}

/// Our own command line, if `program` is a builder's name.
pub fn translate(program: &str, arguments: &[OsString]) -> Option<Result<(Vec<OsString>, LinkCall)>> {
    BUILDERS.iter().find(|builder| builder.real.name == program).map(|builder| builder.translate(arguments))
}
