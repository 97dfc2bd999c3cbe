# The settings of sets.smk. Override them with --config NAME=VALUE or --configfile FILE. `assemblies` has no default.
program: bwtsw-gpu
# As --device. With cpu, no job asks for a GPU.
device: auto
# The assemblies that one job sorts, and the BWTs that one job merges.
per_part: 32
per_merge: 4
# For `build-set`, such as "--forward-only", and for the last `merge-set`, such as "--ssa".
build_flags: ""
final_flags: ""
