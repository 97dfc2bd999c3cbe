//! Turns parsed arguments into jobs, and lists the files that each job reads and writes.

use std::collections::HashSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgMatches, CommandFactory};

use super::arguments::{Arguments, Command, Map, Sampe, Samse};
use super::link_folder::make_links;
use super::query_flags::{CountArguments, LocateArguments};
use crate::formats::fmd::is_fmd_file;
use crate::formats::ssa;
use crate::index::build::build;
use crate::index::info::{InfoStyle, info};
use crate::index::request::BuildRequest;
use crate::machine::Machine;
use crate::map::MapOptions;
use crate::query::command::{Question, answer};
use crate::records::{RecordOptions, earlier_indexes};
use crate::run::lanes::{Lane, ensure_each_once, ensure_two_files};
use crate::run::{finish, run_aligner};
use crate::seq::input::Compression;
use crate::seq::pattern_files::PatternSource;
use crate::set::build::{build_set, merge_set};
use crate::set::inspect;
use crate::support::commit;
use crate::support::declined::declined;
use crate::support::memory::MIB;
use crate::support::naming::{Content, TEXT};
use crate::support::output::Output;
use crate::support::paths::{RunFiles, is_same_file};
use crate::support::quote;
use crate::{align, gpu, index, sampe, samse};

/// The builds that a command asks for.
pub fn requests(command: &Command, matches: &ArgMatches) -> Result<Vec<BuildRequest>> {
    match command {
        Command::Build(given) => given.requests(matches),
        Command::Index(given) => Ok(vec![given.request()?]),
        _ => Ok(Vec::new()),
    }
}

const SAI: Content = Content { description: "a binary .sai file", endings: &["sai"], is_binary: true };

fn with_sheet<'a>(lanes: &'a [Lane], sheet: &'a Option<PathBuf>) -> Vec<&'a PathBuf> {
    lanes.iter().flat_map(Lane::paths).chain(sheet).collect()
}

/// `bwa mem` runs a name that starts with '<' as a command, and downloads one that is a URL. Neither is ever done here.
fn refuse_command_or_url(path: &Path) -> Result<()> {
    let name = path.as_os_str().as_encoded_bytes().trim_ascii_start();
    let remedy = match name {
        _ if path.exists() => return Ok(()),
        [b'<', ..] => "is a command, which is never run here; let the shell run it, as <(COMMAND) without quotes",
        _ if [&b"http://"[..], b"https://", b"ftp://"].iter().any(|scheme| name.starts_with(scheme)) => {
            "is a URL, which is never opened here; download it, or pass <(curl URL)"
        }
        _ => return Ok(()),
    };
    Err(declined(anyhow!("{} {remedy}", quote(name))))
}

/// Lists every file that `command` reads, must leave intact or writes. Checks that each output's name suits its format.
pub fn files(command: &Command, matches: &ArgMatches) -> Result<RunFiles> {
    let (records, lanes) = match command {
        Command::Samse(Samse { records, .. }) | Command::Sampe(Sampe { records, .. }) => {
            (records.options(), Vec::new())
        }
        Command::Map(given) => (given.records.options(), given.files.lanes(given.interleaved)?),
        Command::Mem(given) => (given.output_options(), given.lanes()?),
        Command::Finish(given) => (given.options(), Vec::new()),
        Command::Meth(given) => (given.mem.output_options(), given.lanes()?),
        _ => Default::default(),
    };
    let with_records = |prefix, inputs| (Some(prefix), inputs, records.path.as_ref(), Some(RecordOptions::CONTENT));
    let (prefix, inputs, output, content): (_, Vec<&PathBuf>, _, _) = match command {
        Command::Align(given) => (Some(&given.prefix), vec![&given.reads], given.output.as_ref(), Some(SAI)),
        Command::JoinSai { parts, output } => (None, parts.iter().collect(), output.as_ref(), Some(SAI)),
        Command::Samse(Samse { prefix, sai, reads, .. }) => with_records(prefix, vec![sai, reads]),
        Command::Sampe(Sampe { prefix, sai1, sai2, reads1, reads2, .. }) => {
            with_records(prefix, vec![sai1, sai2, reads1, reads2])
        }
        Command::Map(Map { prefix, files, .. }) => with_records(prefix, with_sheet(&lanes, &files.sheet)),
        Command::Mem(given) => with_records(&given.prefix, with_sheet(&lanes, &given.files.sheet)),
        Command::Finish(given) => {
            (None, given.inputs.iter().collect(), records.path.as_ref(), Some(RecordOptions::CONTENT))
        }
        Command::BuildSet(given) => (None, given.reads.iter().collect(), None, None),
        Command::MergeSet(_) => (None, Vec::new(), None, None),
        Command::Meth(given) => with_records(&given.mem.prefix, with_sheet(&lanes, &given.mem.files.sheet)),
        Command::Count(CountArguments { query, .. }) | Command::Locate(LocateArguments { query, .. }) => {
            (Some(&query.prefix), Vec::new(), query.output.as_ref(), Some(TEXT))
        }
        Command::Info { prefix, .. } => (Some(prefix), Vec::new(), None, Some(TEXT)),
        Command::Verify { prefix } => (Some(prefix), Vec::new(), None, None),
        Command::Devices | Command::Completions { .. } => (None, Vec::new(), None, Some(TEXT)),
        Command::Build(_) | Command::Index(_) | Command::Links { .. } | Command::ManPages { .. } => {
            (None, Vec::new(), None, None)
        }
    };
    inputs.iter().try_for_each(|path| refuse_command_or_url(path))?;
    let mut files = RunFiles::default();
    inputs.into_iter().for_each(|path| files.read(path));
    ensure!(
        records.cram_version.is_none() || records.is_cram(),
        "--cram-version needs an output whose name ends in .cram"
    );
    records.reference.iter().chain(&records.input_reference).for_each(|path| files.consult(path));
    records.index_paths().into_iter().for_each(|path| files.write(path));
    for (_, path) in records.qc_files() {
        TEXT.check(&path)?;
        files.write(path);
    }
    records.path.iter().flat_map(|path| earlier_indexes(path)).for_each(|path| files.outdate(path));
    match command {
        Command::Build(given) => given.list().into_iter().for_each(|path| files.read(path)),
        Command::Align(given) => given.input_reference.iter().for_each(|path| files.consult(path)),
        Command::Mem(given) => given.header_files().for_each(|path| files.read(path)),
        Command::Meth(given) => given.mem.header_files().for_each(|path| files.read(path)),
        Command::Count(CountArguments { query, .. }) | Command::Locate(LocateArguments { query, .. }) => {
            query.sources()?.iter().filter_map(PatternSource::file).for_each(|path| files.read(path))
        }
        Command::BuildSet(given) => given.outputs.list_files(given.earlier.as_slice(), &mut files)?,
        Command::MergeSet(given) => given.outputs.list_files(&given.sets, &mut files)?,
        Command::Info { prefix, .. } | Command::Verify { prefix } if is_fmd_file(prefix) => {
            [prefix.clone(), ssa::samples_path(prefix), ssa::names_path(prefix)]
                .iter()
                .for_each(|path| files.read(path))
        }
        _ => {}
    }
    prefix.into_iter().flat_map(|prefix| index::places(prefix)).flat_map(|place| index::files_on(&place)).for_each(
        |path| if matches!(command, Command::Verify { .. }) { files.read(path) } else { files.consult(path) },
    );
    if let Some(content) = content {
        let path = output.map_or(Path::new("-"), PathBuf::as_path);
        content.check(path)?;
        files.write(path);
    }
    let mut built = HashSet::new();
    let mut spared = Vec::new();
    for request in requests(command, matches)? {
        request.settings.sources.iter().chain(request.settings.annotation_files()).for_each(|path| files.read(path));
        for target in request.targets(Some(Compression::Bgzf))? {
            spared.extend(index::files_on(&target.place));
            // ref.fa and ref.fasta have one .dict file, which the later build replaces.
            target.paths().into_iter().filter(|path| built.insert(path.clone())).for_each(|path| files.write(path));
        }
    }
    spared.into_iter().filter(|path| !built.contains(path)).for_each(|path| files.consult(path));
    Ok(files)
}

/// Fails if the command line names one file of reads twice, or a file of mates that would not be read. bwa allows both.
pub fn check_read_files(command: &Command) -> Result<()> {
    let lanes = match command {
        Command::Sampe(given) => vec![Lane::new(&given.reads1, Some(&given.reads2))],
        Command::Map(given) => given.files.lanes(given.interleaved)?,
        Command::Mem(given) => {
            let lanes = given.lanes()?;
            // GATK's pipelines pass `-p /dev/stdin -`.
            let is_lost = |second: &&PathBuf| {
                lanes[0].mates.is_none() && *second != Path::new("-") && !is_same_file(second, &lanes[0].reads)
            };
            if let Some(second) = given.files.reads2.as_ref().filter(is_lost) {
                bail!("with -p, {} would not be read; leave -p out if it holds the second mates", second.display());
            }
            lanes
        }
        Command::Meth(given) => {
            let lanes = given.lanes()?;
            if !lanes[0].later_files[0].is_empty() {
                ensure_each_once(&lanes[0].paths().cloned().collect::<Vec<_>>())?;
            }
            lanes
        }
        Command::BuildSet(given) => return ensure_each_once(&given.reads),
        Command::Finish(given) => return ensure_each_once(&given.inputs),
        Command::MergeSet(given) => return ensure_each_once(&given.sets),
        _ => Vec::new(),
    };
    lanes.iter().try_for_each(|lane| lane.mates.iter().try_for_each(|mates| ensure_two_files(&lane.reads, mates)))
}

fn print(text: &[u8]) -> Result<()> {
    let mut output = Output::create(None)?;
    output.write(text)?;
    output.finish()
}

fn write_man_pages(folder: &Path) -> Result<()> {
    // The library writes its files in place, so it gets a folder of its own.
    let drafts = tempfile::tempdir()
        .and_then(|drafts| clap_mangen::generate_to(Arguments::command(), &drafts).map(|()| drafts))
        .context("cannot write into the temporary folder; set TMPDIR to another")?;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let mut pages = Vec::new();
    for draft in drafts.path().read_dir()? {
        let draft = draft?;
        let mut page = Output::create(Some(&folder.join(draft.file_name())))?;
        page.write(&std::fs::read(draft.path())?)?;
        pages.push(page);
    }
    Output::finish_all(pages)
}

fn list_devices() -> Result<()> {
    let mut text = String::new();
    match gpu::devices() {
        Err(reason) => writeln!(text, "no GPU: {reason:#}")?,
        Ok(devices) => {
            for device in devices {
                let gpu::Description { number, name, capability: (major, minor), multiprocessors, memory, .. } =
                    &device;
                let remark = if device.is_supported() { "" } else { "; not supported" };
                writeln!(
                    text,
                    "{number}\t{name}, {} MiB, {multiprocessors} multiprocessors, compute capability {major}.{minor}{remark}",
                    memory / MIB
                )?;
            }
        }
    }
    writeln!(text, "cpu\t{} threads", rayon::current_num_threads())?;
    print(text.as_bytes())
}

/// `matches` are the subcommand's, and `threads` is `-t` as given.
pub fn run(command: &Command, matches: &ArgMatches, threads: Option<u32>, machine: &Arc<Machine>) -> Result<()> {
    match command {
        Command::Build(_) | Command::Index(_) => {
            // Each reference's index stands alone, so a failure does not take back the earlier ones.
            let in_turn = |request| commit::apply_held().and_then(|()| build(machine, request));
            requests(command, matches)?.iter().try_for_each(in_turn)
        }
        Command::Align(given) => align::align(
            machine,
            &given.prefix,
            &given.reads,
            given.input_reference.as_deref(),
            &given.search.options(matches, threads)?,
            given.shard,
            given.output.as_deref(),
        ),
        Command::JoinSai { parts, output } => align::shards::join(parts, output.as_deref(), &machine.monitor),
        Command::Samse(given) => samse::samse(
            machine,
            &given.prefix,
            &given.sai,
            &given.reads,
            given.max_alternatives,
            given.records.options(),
        ),
        Command::Sampe(given) => {
            let sais = [&*given.sai1, &given.sai2];
            let reads = [&*given.reads1, &given.reads2];
            sampe::sampe(machine, &given.prefix, sais, reads, given.pairing.options(), given.records.options())
        }
        Command::Map(given) => {
            let search = given.search.options(matches, threads)?;
            let options = MapOptions { search, pairing: given.pairing.options() };
            run_aligner(
                options,
                machine,
                &given.prefix,
                &given.files.lanes(given.interleaved)?,
                given.records.options(),
            )
        }
        Command::Mem(given) => {
            let options = given.options(threads, &machine.monitor)?;
            if given.interleaved && given.files.reads2.is_some() {
                machine.monitor.warn("with -p the second file is ignored, as in bwa");
            }
            run_aligner(options, machine, &given.prefix, &given.lanes()?, given.record_options(&machine.host)?)
        }
        Command::Meth(given) => {
            let (aligner, lanes) = (given.aligner(threads, &machine.monitor)?, given.lanes()?);
            run_aligner(aligner, machine, &given.mem.prefix, &lanes, given.record_options(&lanes, &machine.host)?)
        }
        Command::Finish(given) => finish(machine, &given.inputs, given.options()),
        Command::BuildSet(given) => build_set(machine, &given.request()),
        Command::MergeSet(given) => merge_set(machine, &given.sets, &given.outputs.request()),
        Command::Count(given) => {
            answer(machine, &given.query.query(Question::Count { by_mismatches: given.by_mismatches })?)
        }
        Command::Locate(given) => {
            answer(machine, &given.query.query(Question::Locate { with_sequence: given.sequence })?)
        }
        Command::Info { prefix, json } => {
            let style = if *json { InfoStyle::Json } else { InfoStyle::Text };
            if is_fmd_file(prefix) { inspect::info(prefix, style) } else { info(machine, prefix, style) }
        }
        Command::Verify { prefix } if is_fmd_file(prefix) => inspect::verify(machine, prefix),
        Command::Verify { prefix } => index::verify::verify(machine, prefix),
        Command::Devices => list_devices(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Arguments::command(), "bwtsw-gpu", &mut script);
            print(&script)
        }
        Command::Links { folder } => make_links(folder, &machine.monitor),
        Command::ManPages { folder } => write_man_pages(folder),
    }
}
