//! The figures of `--report`. Programs read these names, so they stay.

use std::collections::BTreeMap;

use serde::Serialize;

/// What time is spent on. A name with a dot is part of the stage before the dot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    OpenDevice,
    ReadReference,
    ReadAnnotations,
    ReadReads,
    CheckIndex,
    CheckFiles,
    LoadIndex,
    Companions,
    FillHoles,
    WritePac,
    WriteSymbols,
    MakeText,
    LookupTable,
    LocalIndexesOnCpu,
    MakeGraph,
    GraphLabels,
    GraphConflicts,
    GraphMerge,
    GraphSamples,
    Allocate,
    UploadText,
    Compact,
    RankSample,
    SplitBuckets,
    SortBlocks,
    #[serde(rename = "sort_blocks.bucket")]
    SortBlocksBucket,
    #[serde(rename = "sort_blocks.collect")]
    SortBlocksCollect,
    #[serde(rename = "sort_blocks.upload")]
    SortBlocksUpload,
    #[serde(rename = "sort_blocks.first_keys")]
    SortBlocksFirstKeys,
    #[serde(rename = "sort_blocks.ties")]
    SortBlocksTies,
    #[serde(rename = "sort_blocks.ties_on_cpu")]
    SortBlocksTiesOnCpu,
    Induce,
    Emit,
    WaitForWriters,
    Walk,
    Interleave,
    ParsePhrases,
    OrderPhrases,
    SortPhrases,
    ExpandPhrases,
    SearchOnGpu,
    #[serde(rename = "search_on_gpu.kernels")]
    SearchOnGpuKernels,
    SearchOnCpu,
    Search,
    Locate,
    Pair,
    Upload,
    Download,
    Seed,
    Chain,
    Extend,
    Rescue,
    Trace,
    Format,
    ReadRecords,
    MatchMates,
    SortRecords,
    Spill,
    MarkDuplicates,
    Compress,
    Write,
    Flush,
}

/// What is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Count {
    Bases,
    Contigs,
    Variants,
    Haplotypes,
    Junctions,
    Exons,
    RecordsLeftOut,
    WithoutTaxon,
    GraphLabels,
    GraphNodes,
    ThinnedWindows,
    UpToDate,
    Strings,
    Symbols,
    Suffixes,
    Parts,
    Phrases,
    DictionarySymbols,
    Merges,
    MergePasses,
    WalkedOnGpu,
    Blocks,
    SplitBuckets,
    CoverTies,
    SuperBlocks,
    SuperBlocksOnGpu,
    TiesSettledOnCpu,
    EmptyReads,
    FilteredReads,
    Searched,
    FinishedInFirstPass,
    FinishedInLaterPasses,
    FinishedOnCpu,
    CutShort,
    RuledOut,
    SoleHits,
    RowsLocated,
    RecordsRead,
    LoneMates,
    Reads,
    Mapped,
    Unique,
    Repeats,
    Rescued,
    Paired,
    ProperlyPaired,
    Batches,
    Spills,
    Sorted,
    Patterns,
    PatternsOnGpu,
    SweptOnGpu,
    Sites,
}

/// What has one value for a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Version,
    Command,
    Threads,
    Device,
    Seconds,
    IndexReadySeconds,
    PeakHostBytes,
    PeakGpuBytes,
    CoverPeriod,
    BlockCapacity,
    Bucketer,
    InsertSize,
    Flagstat,
    InsertSizes,
    Duplicates,
}

#[derive(Clone, Default, Serialize)]
pub struct Figures {
    /// In seconds. Stages overlap, and several threads may be in one.
    pub stages: BTreeMap<Stage, f64>,
    pub counts: BTreeMap<Count, u64>,
    #[serde(flatten)]
    pub facts: BTreeMap<Fact, serde_json::Value>,
}
