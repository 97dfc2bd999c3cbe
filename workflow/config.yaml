# Override these with --config NAME=VALUE or --configfile FILE. `reference` and `samples` have no default.
program: bwtsw-gpu
# As --device. With cpu, no job asks for a GPU.
device: auto
# aln, for `align` and then `samse` or `sampe`, or mem.
aligner: aln
# The jobs that share the search of each file of reads, or with mem each sample's batches.
shards: 4
# For `align`, such as "--preset ancient", and for `samse` and `sampe`, such as "--strict-sam". `mem` gets both, and
# leaves filters, marking and metrics to `finish`. In record_flags, {sample} stands for the sample's name.
align_flags: ""
record_flags: ""
