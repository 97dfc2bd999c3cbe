# Override these with --config NAME=VALUE or --configfile FILE. `reference` and `samples` have no default.
program: bwtsw-gpu
# As --device. With cpu, no job asks for a GPU.
device: auto
# The jobs that share the search of each file of reads.
shards: 4
# For `align`, such as "--preset ancient", and for `samse` and `sampe`, such as "--strict-sam".
align_flags: ""
record_flags: ""
