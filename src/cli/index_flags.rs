//! The flags of `build` and `index`, and the builds that they ask for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};

use super::choices;
use super::database_flags::{CentrifugerFlags, DatabaseFlags, KaijuFlags};
use super::numbers::{up_to, within};
use crate::formats::Format;
use crate::formats::bwa::DEFAULT_INTERVAL;
use crate::formats::settings::{BowtieSettings, GraphSettings, IndexSettings, Quirks, StarSettings};
use crate::index::Overwrite;
use crate::index::request::BuildRequest;
use crate::seq::annotation::AnnotationTags;
use crate::support::memory::Size;
use crate::support::paths::{folder_of, with_suffix};

fn sampling_interval(text: &str) -> Result<u64, String> {
    let interval = text.parse().ok().filter(|interval: &u64| interval.is_power_of_two() && *interval <= 1 << 30);
    interval.ok_or("expected a power of two from 1 to 2^30".into())
}

#[derive(Args)]
pub struct IndexFlags {
    /// Where the index goes [default: the reference's path]
    #[arg(short, long)]
    prefix: Option<PathBuf>,
    /// Keep every Nth position in the .sa file; a smaller N gives a larger file and faster look-ups
    #[arg(long, value_name = "N", default_value_t = DEFAULT_INTERVAL, value_parser = sampling_interval)]
    sa_interval: u64,
    /// Also write PREFIX.fai, as `samtools faidx` does
    #[arg(long)]
    fai: bool,
    /// Also write a .dict file, as `samtools dict` does
    #[arg(long)]
    dict: bool,
    /// Build even if the index is up to date, and remove any index that clashes with it or is of another reference
    #[arg(long)]
    force: bool,
    /// The links pass this: keep the real builder's quirks and defaults, and leave other indexes alone.
    #[arg(long, hide = true)]
    as_real_builder: bool,
}

#[derive(clap::Parser)]
#[command(next_help_heading = "Bowtie, Bowtie 2, HISAT2 and Bismark; the first two also for Centrifuger", about = None, long_about = None)]
struct BowtieFlags {
    /// Keep the position of every 2^N-th row [default: 4, and 5 for bowtie]
    #[arg(long, value_name = "N", value_parser = up_to::<30>)]
    offrate: Option<u32>,
    /// The length of the k-mers in the look-up table
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = within::<1, 16>)]
    ftabchars: u32,
    /// --offrate for HISAT2's local indexes
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = up_to::<15>)]
    localoffrate: u32,
    /// --ftabchars for HISAT2's local indexes
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = within::<1, 7>)]
    localftabchars: u32,
    /// Write the large variant, which is automatic for FASTA files of over 4 GiB
    #[arg(long)]
    large_index: bool,
    /// Make `--format bismark` mean bismark-hisat2
    #[arg(long)]
    bismark_hisat2: bool,
}

#[derive(clap::Parser)]
#[command(next_help_heading = "HISAT2's graph", about = None, long_about = None)]
struct GraphFlags {
    /// Splice sites, as hisat2_extract_splice_sites.py writes them
    #[arg(long, value_name = "TABLE")]
    ss: Option<PathBuf>,
    /// Exons, as hisat2_extract_exons.py writes them
    #[arg(long = "exon", value_name = "TABLE")]
    exon_table: Option<PathBuf>,
    /// Variants, each a line of ID, kind, contig, position, and bases or length
    #[arg(long, value_name = "TABLE")]
    snp: Option<PathBuf>,
    /// The variants that occur together [default: each alone]
    #[arg(long, value_name = "TABLE", requires = "snp")]
    haplotype: Option<PathBuf>,
    /// The link passes the real builder's -p.
    #[arg(long, hide = true, default_value_t = 1)]
    builder_threads: usize,
}

#[derive(clap::Parser)]
#[command(next_help_heading = "STAR", about = None, long_about = None)]
pub struct StarFlags {
    /// The annotation, as GTF or GFF3
    #[arg(long = "sjdbGTFfile", value_name = "GTF")]
    gtf: Option<PathBuf>,
    /// More introns, each a line of contig, start, end and strand
    #[arg(long = "sjdbFileChrStartEnd", value_name = "TABLE", num_args = 1..)]
    junction_files: Vec<PathBuf>,
    /// The bases on each side of a junction; ideally the read length minus 1 [default: 100]
    #[arg(long = "sjdbOverhang", value_name = "N", value_parser = up_to::<100_000>)]
    overhang: Option<u32>,
    /// What the FASTA file has before the annotation's contig names, such as chr
    #[arg(long = "sjdbGTFchrPrefix", value_name = "TEXT")]
    contig_prefix: Option<String>,
    /// The feature type of the lines that are exons
    #[arg(long = "sjdbGTFfeatureExon", value_name = "WORD", default_value = "exon")]
    exon: String,
    /// The attribute that names an exon's transcript [default: transcript_id, and Parent in GFF3]
    #[arg(long = "sjdbGTFtagExonParentTranscript", value_name = "WORD")]
    transcript: Option<String>,
    /// The attribute that identifies its gene [default: gene_id, or in GFF3 the ID of the transcript's parent]
    #[arg(long = "sjdbGTFtagExonParentGene", value_name = "WORD")]
    gene: Option<String>,
    /// The attributes that may name its gene
    #[arg(long = "sjdbGTFtagExonParentGeneName", value_name = "WORD", num_args = 1.., default_value = "gene_name")]
    gene_name: Vec<String>,
    /// The attributes that may give its gene's type
    #[arg(long = "sjdbGTFtagExonParentGeneType", value_name = "WORD", num_args = 1.., default_values = ["gene_type", "gene_biotype"])]
    gene_type: Vec<String>,
    /// The most junctions, with those that the aligner adds
    #[arg(long = "limitSjdbInsertNsj", value_name = "N", default_value_t = 1_000_000, value_parser = up_to::<1_000_000_000>)]
    most_junctions: u32,
    /// The length of the k-mers in SAindex [default: what STAR's manual asks for, at most 14]
    #[arg(long = "genomeSAindexNbases", value_name = "N", value_parser = within::<1, 16>)]
    lookup_bases: Option<u32>,
    /// Pad each contig to a multiple of 2^N [default: what STAR's manual asks for, at most 18]
    #[arg(long = "genomeChrBinNbits", value_name = "N", value_parser = within::<1, 30>)]
    bin_bits: Option<u32>,
    /// Keep every Nth suffix
    #[arg(long = "genomeSAsparseD", value_name = "N", default_value_t = 1, value_parser = within::<1, 1_000_000>)]
    sparsity: u32,
}

#[derive(Args)]
pub struct BuildArguments {
    /// FASTA, plain or compressed with gzip or zstd; - for standard input
    #[arg(required_unless_present = "list", conflicts_with = "list")]
    references: Vec<PathBuf>,
    /// The formats to write
    #[arg(long, value_delimiter = ',', default_value = "classic", value_parser = choices::index_format())]
    format: Vec<Format>,
    /// Index all the FASTA files as one genome
    #[arg(long, conflicts_with_all = ["fai", "dict"])]
    join: bool,
    /// The genes, as GTF or GFF3, for hisat2 and star
    #[arg(long = "gtf", value_name = "GTF", conflicts_with_all = ["gtf", "ss", "exon_table"])]
    annotation: Option<PathBuf>,
    #[command(flatten)]
    flags: IndexFlags,
    #[command(flatten)]
    bowtie: BowtieFlags,
    #[command(flatten)]
    graph: GraphFlags,
    #[command(flatten)]
    star: StarFlags,
    #[command(flatten)]
    database: DatabaseFlags,
    #[command(flatten)]
    centrifuger: CentrifugerFlags,
    #[command(flatten)]
    kaiju: KaijuFlags,
}

#[derive(Args)]
pub struct IndexArguments {
    /// FASTA, plain or compressed with gzip or zstd; - for standard input
    reference: PathBuf,
    #[command(flatten)]
    flags: IndexFlags,
    /// Name the files REFERENCE.64.*
    #[arg(short = '6')]
    sixty_four: bool,
    /// Ignored: every algorithm of bwa's gives the same files
    #[arg(short = 'a', value_name = "ALGORITHM", value_parser = ["is", "bwtsw", "rb2"])]
    algorithm: Option<String>,
    /// Ignored: the block size follows from the memory
    #[arg(short = 'b', value_name = "SIZE")]
    block_size: Option<Size>,
}

impl BowtieFlags {
    fn settings(&self) -> BowtieSettings {
        BowtieSettings {
            offrate: self.offrate,
            lookup_bases: self.ftabchars,
            local_offrate: self.localoffrate,
            local_lookup_bases: self.localftabchars,
            is_large: self.large_index,
        }
    }
}

impl GraphFlags {
    fn settings(&self) -> GraphSettings {
        GraphSettings {
            variants: self.snp.clone(),
            haplotypes: self.haplotype.clone(),
            splice_sites: self.ss.clone(),
            exons: self.exon_table.clone(),
            gtf: None,
            builder_threads: self.builder_threads,
        }
    }
}

impl StarFlags {
    /// For STAR, `-` stands for no value.
    fn settings(&self) -> StarSettings {
        StarSettings {
            lookup_bases: self.lookup_bases,
            bin_bits: self.bin_bits,
            sparsity: self.sparsity.into(),
            overhang: self.overhang.map(Into::into),
            most_junctions: self.most_junctions.into(),
            junction_files: self.junction_files.iter().filter(|path| *path != Path::new("-")).cloned().collect(),
            gtf: self.gtf.clone().filter(|path| path != Path::new("-")),
            tags: AnnotationTags {
                contig_prefix: self.contig_prefix.clone().filter(|prefix| prefix != "-"),
                exon: self.exon.clone(),
                transcript: self.transcript.clone(),
                gene: self.gene.clone(),
                gene_name: self.gene_name.clone(),
                gene_type: self.gene_type.clone(),
            },
        }
    }
}

impl IndexFlags {
    fn request(
        &self,
        sources: &[PathBuf],
        formats: &[Format],
        bowtie: &BowtieFlags,
        graph: &GraphFlags,
        star: &StarFlags,
    ) -> Result<BuildRequest> {
        let first = &sources[0];
        let is_pipe = first == Path::new("-")
            || first == Path::new("/dev/stdin")
            || first.starts_with("/dev/fd")
            || first.starts_with("/proc");
        ensure!(
            !is_pipe || self.prefix.is_some(),
            "a reference on a pipe has no name to give its index; pass -p PREFIX"
        );
        let [bismark, with_hisat2] =
            ["bismark", "bismark-hisat2"].map(|name| Format::named(name).expect("it is listed"));
        let meant = |&format: &Format| if format == bismark && bowtie.bismark_hisat2 { with_hisat2 } else { format };
        let mut formats: Vec<_> = formats.iter().map(meant).collect();
        formats.sort();
        formats.dedup();
        Ok(BuildRequest {
            prefix: self.prefix.clone(),
            formats,
            settings: IndexSettings {
                quirks: if self.as_real_builder { Quirks::Kept } else { Quirks::Mended },
                sa_interval: self.sa_interval,
                bowtie: bowtie.settings(),
                graph: graph.settings(),
                star: star.settings(),
                centrifuger: Default::default(),
                kaiju: Default::default(),
                temporary_folder: folder_of(self.prefix.as_ref().unwrap_or(first)).into(),
                sources: sources.into(),
                command_line: super::process::command_line(),
            },
            fai: self.fai,
            dict: self.dict,
            overwrite: match (self.force, self.as_real_builder) {
                (true, _) => Overwrite::Always,
                (false, true) => Overwrite::AsRealBuilder,
                (false, false) => Overwrite::IfOutdated,
            },
        })
    }
}

impl BuildArguments {
    pub fn prefix(&self) -> Option<&Path> {
        self.flags.prefix.as_deref()
    }

    /// Refuses a flag that none of the formats uses.
    fn check_flags(&self, matches: &ArgMatches) -> Result<()> {
        let star = <StarFlags as clap::CommandFactory>::command();
        let bowtie = <BowtieFlags as clap::CommandFactory>::command();
        let bowtie_users = |flag: &str| match flag {
            "bismark-hisat2" => &["bismark", "bismark-hisat2"][..],
            "localoffrate" | "localftabchars" if self.bowtie.bismark_hisat2 => &["hisat2", "bismark", "bismark-hisat2"],
            "localoffrate" | "localftabchars" => &["hisat2", "bismark-hisat2"],
            "large-index" => &["bowtie2", "bowtie", "hisat2", "bismark", "bismark-hisat2"],
            _ => &["bowtie2", "bowtie", "hisat2", "bismark", "bismark-hisat2", "centrifuger"],
        };
        // The flags that say how to read an annotation serve whichever format reads it.
        let star_users = |flag: &str| match flag.starts_with("sjdbGTF") && self.annotation.is_some() {
            true => &["hisat2", "star"][..],
            false => &["star"],
        };
        let graph = <GraphFlags as clap::CommandFactory>::command();
        let mut flags = vec![
            ("sa_interval", "sa-interval", &["classic", "bwa", "bwa-meth"][..]),
            ("annotation", "gtf", &["hisat2", "star"]),
            ("list", "list", &["centrifuger", "kaiju", "kaiju-bwt"]),
        ];
        let centrifuger = <CentrifugerFlags as clap::CommandFactory>::command();
        let kaiju = <KaijuFlags as clap::CommandFactory>::command();
        for (group, command) in [&star, &bowtie, &graph, &centrifuger, &kaiju].into_iter().enumerate() {
            for flag in command.get_arguments() {
                let name = flag.get_long().unwrap_or_default();
                let users =
                    [star_users(name), bowtie_users(name), &["hisat2"], &["centrifuger"], &["kaiju", "kaiju-bwt"]];
                flags.push((flag.get_id().as_str(), name, users[group]));
            }
        }
        for (id, name, users) in flags {
            if matches.value_source(id) == Some(ValueSource::CommandLine)
                && !self.format.iter().any(|format| users.contains(&format.description().name))
            {
                bail!("--{name} is for --format {}; add that, or leave the flag out", users.join(" or "));
            }
        }
        Ok(())
    }

    pub fn list(&self) -> Option<&Path> {
        self.database.list.as_deref()
    }

    /// All the files make one database.
    fn database_request(&self, format: Format) -> Result<BuildRequest> {
        ensure!(
            self.format.iter().all(|other| *other == format),
            "a {format} index is built alone; run `build` once for each"
        );
        ensure!(!self.flags.fai && !self.flags.dict, "--fai and --dict are for a reference; leave them out");
        ensure!(
            self.flags.prefix.is_some() || self.references.len() == 1,
            "a database of several files has no name to give its index; pass -p PREFIX"
        );
        let list = self.database.file_list()?;
        let listed = list.iter().flat_map(|list| &list.files).map(|file| &file.path);
        let sources: Vec<PathBuf> = self.references.iter().chain(listed).cloned().collect();
        let mut request = self.flags.request(&sources, &[format], &self.bowtie, &self.graph, &self.star)?;
        match format.description().name {
            "centrifuger" => self.centrifuger.apply(list, &mut request.settings)?,
            _ => request.settings.kaiju = self.kaiju.settings(),
        }
        Ok(request)
    }

    pub fn requests(&self, matches: &ArgMatches) -> Result<Vec<BuildRequest>> {
        self.check_flags(matches)?;
        if let Some(&format) = self.format.iter().find(|format| format.is_database()) {
            return Ok(vec![self.database_request(format)?]);
        }
        let [for_hisat2, for_star] = ["hisat2", "star"].map(|name| {
            self.annotation.clone().filter(|_| self.format.iter().any(|format| format.description().name == name))
        });
        if let Some(path) = for_hisat2.as_ref().filter(|_| for_star.is_some()) {
            let is_pipe = path == Path::new("-") || path.metadata().is_ok_and(|metadata| !metadata.is_file());
            ensure!(!is_pipe, "{} can be read only once, and two formats need it; name a file", path.display());
        }
        let request = |sources| {
            let mut request = self.flags.request(sources, &self.format, &self.bowtie, &self.graph, &self.star)?;
            let IndexSettings { graph, star, .. } = &mut request.settings;
            (graph.gtf, star.gtf) = (for_hisat2.clone(), star.gtf.take().or(for_star.clone()));
            anyhow::Ok(request)
        };
        if self.join {
            return Ok(vec![request(&self.references)?]);
        }
        ensure!(
            self.references.len() == 1 || self.flags.prefix.is_none(),
            "-p names one index, and there are several references; pass --join to make one of them, or leave -p out to index each beside its file"
        );
        let mut seen = HashSet::new();
        let references: Vec<_> = self.references.iter().filter(|reference| seen.insert(*reference)).collect();
        for format in &self.format {
            let mut places = HashSet::new();
            let mut own = references.iter().map(|reference| format.place(None, reference));
            if let Some(place) = own.find(|place| !places.insert(place.path().to_owned())) {
                bail!("{place} holds one {format} index, and has several references; pass --join to make one of them");
            }
        }
        references.into_iter().map(|reference| request(std::slice::from_ref(reference))).collect()
    }
}

impl IndexArguments {
    pub fn request(&self) -> Result<BuildRequest> {
        let bowtie = clap::Parser::parse_from([""]);
        let star = clap::Parser::parse_from([""]);
        let mut request = self.flags.request(
            std::slice::from_ref(&self.reference),
            Format::named("bwa").as_slice(),
            &bowtie,
            &clap::Parser::parse_from([""]),
            &star,
        )?;
        request.prefix = request.prefix.or(self.sixty_four.then(|| with_suffix(&self.reference, "64")));
        Ok(request)
    }
}
