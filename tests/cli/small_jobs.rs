//! With `auto`, a small job starts on the CPU, and a GPU joins if it lasts. A GPU budget asks for a GPU, so none is inherited.

use crate::commands::*;
use crate::common::*;

#[test]
#[ignore = "needs a GPU"]
fn a_small_job_starts_on_the_cpu_unless_a_gpu_is_asked_for() {
    let scratch = prepared();
    let device = |line: &str| {
        scratch.run(&format!("env -u BWTSW_GPU_MEMORY BWTSW_DEVICE=auto bwtsw-gpu --report report.json {line}"));
        scratch.report("report.json")["device"].as_str().unwrap().to_owned()
    };
    for usage in USAGES.iter().filter(|usage| usage.uses_a_device()) {
        assert!(device(usage.line).starts_with("CPU"), "{}", usage.line);
    }
    assert!(device("aln --gpu-memory 2GiB ref.fa 1.fq").starts_with("GPU"));
    assert!(device("aln ref.fa <(cat 1.fq)").starts_with("GPU"));
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_joins_a_small_job_that_lasts() {
    let scratch = Scratch::new("cpu");
    let text = random_bases(1, 20_000);
    scratch.write("ref.fa", format!(">a\n{text}\n"));
    scratch.write("reads.fa", (0..14_000).map(|start| format!(">r\n{}\n", &text[start..][..20])).collect::<String>());
    scratch.run("bwtsw-gpu index ref.fa");
    for line in ["aln -N -n 0 ref.fa reads.fa", "map -N -n 0 ref.fa reads.fa", "mem -T 0 -K 2000 ref.fa reads.fa"] {
        // Nothing reads the output until the GPU is there, which holds the job up.
        scratch.run(&format!(
            "bwtsw-gpu {line} -t 1 | sed /^@PG/d >expected; : >log
            env -u BWTSW_GPU_MEMORY bwtsw-gpu {line} -t 1 --device auto --report report.json 2>log |
                {{ timeout 60 bash -c 'until grep -q \"on GPU\" log; do sleep 0.05; done'; sed /^@PG/d; }} | cmp - expected"
        ));
        let report = scratch.report("report.json");
        assert!(report["device"].as_str().unwrap().starts_with("CPU, then GPU"), "{report}");
        assert!(report["counts"]["finished_in_first_pass"].as_u64() > Some(0), "{report}");
    }
}
