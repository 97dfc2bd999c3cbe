//! The classifiers' databases as users give them: many files, odd files, links, skipping and small budgets.

use crate::common::*;

const TAXONOMY: &str = "--taxonomy-tree nodes.dmp --name-table names.dmp";
const CENTRIFUGER: &str =
    "bwtsw-gpu build --format centrifuger --ftabchars 4 --taxonomy-tree nodes.dmp --name-table names.dmp";
const KAIJU: &str = "bwtsw-gpu build --format kaiju";

/// Writes nodes.dmp, names.dmp, a table for the sequences of ref.fa, and the proteins of db.faa.
const PREPARE_DATABASES: &str = r"printf '%s\t|\t%s\t|\t%s\t|\n' 1 1 'no rank' 5 1 genus 7 5 species 9 5 species >nodes.dmp
    printf '%s\t|\tTaxon %s\t|\t\t|\tscientific name\t|\n' 1 a 5 b 7 c 9 d >names.dmp
    sed -n 's/^>\([^ ]*\).*/\1\t7/p' ref.fa >taxa
    printf '>a_7 x\nMKVLAAGIVGLLLAQW\n>b_9\nMKVLAAGIVG\nLLEAQW\n>9\nAQWMKV\n' >db.faa";

/// Also has three genomes in a.fa, b.fa and c.fa, all of them in all.fa, and their table in map.
fn prepared() -> Scratch {
    let scratch = Scratch::new("cpu");
    for (seed, name) in (1..).zip(["a", "b", "c"]) {
        scratch.write(&format!("{name}.fa"), format!(">{name} x\n{}\n", random_bases(seed, 900)));
    }
    scratch.run(&format!("{PREPARE_DATABASES}; cat [abc].fa >all.fa; printf 'a\\t7\\nb\\t9\\nc\\t5\\n' >map"));
    scratch
}

fn centrifuger_files(scratch: &Scratch, prefix: &str) -> [Vec<u8>; 3] {
    [1, 2, 3].map(|number| scratch.read(&format!("{prefix}.{number}.cfr")))
}

#[test]
fn every_way_to_give_the_genomes_and_their_taxa_gives_one_index() {
    let scratch = prepared();
    scratch.run(&format!("{CENTRIFUGER} --conversion-table map -p clean all.fa"));
    let clean = centrifuger_files(&scratch, "clean");
    for (prepare, words) in [
        ("gzip -k b.fa", "--conversion-table map a.fa b.fa.gz c.fa"),
        ("true", "--conversion-table <(gzip -c map) - <all.fa"),
        ("true", "--conversion-table map <(cat a.fa) <(cat b.fa c.fa)"),
        ("true", "--conversion-table map -l <(ls [abc].fa)"),
        ("printf '%s.fa\\t7\\r' a b c >list", "--conversion-table map -l list"),
        // A record that comes again is left out.
        ("true", "--conversion-table map all.fa b.fa"),
        (
            "cp a.fa 'the a, 1.fa'; printf '\\357\\273\\277the a, 1.fa\\r\\n\\r\\n# x\\r\\nb.fa\\r\\nc.fa' >list",
            "--conversion-table map -l list",
        ),
        ("printf 'a.fa\\t7\\nb.fa.gz 9\\n\"c.fa\",5.0\\n\\n' >list", "-l list"),
        (
            "printf 'Taxa\\r\\nname;taxid\\r\\n\"a\";7\\r\\n;\\r\\nb; 9;x\\r\\nc;5.0' >odd",
            "--conversion-table odd all.fa",
        ),
        ("sed '/^>/!y/ACGT/acgu/; s/^>/> /; s/$/\\r/' all.fa >odd", "--conversion-table map odd"),
        ("sed '/^>/!s/.\\{10\\}/&N-12 /g' all.fa >odd", "--conversion-table map odd"),
    ] {
        scratch.run(&format!("{prepare}; {CENTRIFUGER} --force -p other {words}"));
        assert!(centrifuger_files(&scratch, "other") == clean, "{prepare}; {words}");
    }
}

#[test]
fn no_bases_are_lost_under_a_name_that_two_sequences_have() {
    let scratch = prepared();
    let Outcome { log, .. } = scratch.attempt(&format!(
        "sed 's/^>c/>a/' all.fa >odd; printf '>d\\nACGTACGT\\n>e\\nACG\\n' >>odd
         {CENTRIFUGER} --conversion-table map odd --report report.json"
    ));
    assert!(log.contains("1 of the sequences, first \"a\", have an earlier one's name"), "{log}");
    assert!(log.contains("2 of the sequences, first \"d\", have no taxon"), "{log}");
    assert_eq!(scratch.read("odd.3.cfr"), bytemuck::cast_slice::<u64, u8>(&[0, 1800, 1, 900, 3, 8]));
    let counts = &scratch.report("report.json")["counts"];
    assert_eq!([&counts["without_taxon"], &counts["records_left_out"]], [2, 1]);
}

#[test]
fn stops_and_other_marks_in_proteins_give_the_clean_files_index() {
    let scratch = prepared();
    scratch.run(&format!("sed 's/GIV/GXXIV/' db.faa >clean.faa; {KAIJU} clean.faa"));
    for edit in [
        "s/GXXIV/G**IV/; s/QW$/QW*/",
        "s/GXXIV/G*\\n*IV/; s/KV$/KV*\\n**/",
        "s/$/\\r/; s/^>/> /",
        "s/XX/B-J. 10 /; s/MKV/mkv/",
    ] {
        scratch.run(&format!("sed '{edit}' clean.faa | gzip | {KAIJU} -p other - ; cmp other.fmi clean.faa.fmi"));
    }
    // An empty record keeps its name, and takes nothing of the next one.
    scratch.run(&format!("(echo '>empty_7'; cat db.faa) | {KAIJU} -p other -"));
    assert!(scratch.text("bwtsw-gpu info other").ends_with("letters\t38\nsequences\t4\n"));
}

#[test]
fn a_database_that_cannot_be_right_is_refused_and_leaves_nothing() {
    let scratch = prepared();
    let with_table = format!("{CENTRIFUGER} -p out --conversion-table");
    let with_tree = "bwtsw-gpu build --format centrifuger -p out all.fa --conversion-table map --name-table names.dmp --taxonomy-tree";
    for (script, words) in [
        (format!("{with_table} taxa all.fa"), &["taxa gives no sequence a taxon", "\"a\""][..]),
        (format!("echo a 77 >odd; {with_table} odd all.fa"), &["no taxon of odd is in nodes.dmp"]),
        (format!("printf 'a 7\\nb b.1 9\\n' >odd; {with_table} odd all.fa"), &["odd: line 2", "first two columns"]),
        (format!("printf 'a\\t7\\nb\\t1,280\\n' >odd; {with_table} odd all.fa"), &["odd: line 2", "1,280"]),
        (format!("printf 'NC_1.1 NA\\na 7\\n' >odd; {with_table} odd all.fa"), &["odd: line 1", "NC_1.1"]),
        (format!("echo a.fa 1,280 >odd; {CENTRIFUGER} -p out -l odd"), &["odd: line 1", "no taxon"]),
        (format!("{with_table} all.fa all.fa"), &["all.fa", "first two columns"]),
        (format!("{with_table} map db.faa"), &["db.faa", "protein, not DNA"]),
        (format!("{with_table} map a.fa absent.fa"), &["absent.fa"]),
        (format!("gzip -c b.fa | head -c -9 >odd; {with_table} map a.fa odd c.fa"), &["odd", "truncated"]),
        (format!("(head -c -1 a.fa; cat b.fa) >odd; {with_table} map c.fa odd"), &["odd: line 2", "'>' inside"]),
        (format!("{with_table} map all.fa --subset-tax 3"), &["taxon 3", "--subset-tax"]),
        (format!("printf 'a.fa\\nabsent.fa\\n' >odd; {with_table} map -l odd"), &["odd: line 2", "absent.fa"]),
        (format!("printf 'a.fa 7\\nb.fa\\n' >odd; {CENTRIFUGER} -p out -l odd"), &["odd: line 2", "no taxon"]),
        (format!("printf 'a.fa 7\\n./a.fa 9\\n' >odd; {CENTRIFUGER} -p out -l odd"), &["a.fa and ./a.fa"]),
        (format!("{with_tree} names.dmp"), &["names.dmp: line 1", "nodes.dmp"]),
        (format!("grep -v genus nodes.dmp >odd; {with_tree} odd"), &["5, the parent of taxon 7"]),
        (format!("sed '1s/1/9/2' nodes.dmp >odd; {with_tree} odd"), &["its own ancestor"]),
        (format!("head -c -6 nodes.dmp >odd; {with_tree} odd"), &["odd: line 4", "ends inside"]),
        (format!("{CENTRIFUGER} --conversion-table map a.fa b.fa"), &["-p PREFIX"]),
        (format!("{CENTRIFUGER} -p out all.fa"), &["--conversion-table"]),
        (format!("{KAIJU} -p out all.fa"), &["DNA, not protein"]),
        (format!("{KAIJU},bwa -p out db.faa"), &["built alone"]),
        (format!("{KAIJU} -p out db.faa {TAXONOMY}"), &["is for --format centrifuger"]),
        (format!("{KAIJU} -p out db.faa -a dna"), &["protein, DNA, RNA"]),
        (format!("printf '>%0300d\\nMKV\\n' 7 | {KAIJU} -p out -"), &["line 1", "300 bytes"]),
    ] {
        scratch.refuses(&script, words);
        assert_eq!(scratch.text("find . -name '*out*'"), "", "{script}");
    }
}

#[test]
fn a_database_is_skipped_verified_and_described_beside_other_indexes() {
    let scratch = prepared();
    let is_skipped = |line: &str| {
        scratch.run(&format!("{line} --report report.json"));
        scratch.report("report.json")["counts"]["up_to_date"] == 1
    };
    let centrifuger = format!("{CENTRIFUGER} --conversion-table map -p db a.fa b.fa c.fa");
    let kaiju = format!("{KAIJU} -p db db.faa");
    let lines = [&centrifuger, &kaiju, "bwtsw-gpu index -p db ref.fa"];
    assert_eq!([lines.map(is_skipped), lines.map(is_skipped)], [[false; 3], [true; 3]]);
    let info = scratch.text("bwtsw-gpu verify db; bwtsw-gpu info db");
    assert!(info.contains("letters\t2700\nsequences\t3\n") && info.contains("letters\t38\nsequences\t3\n"), "{info}");
    for change in ["sed -i s/5/9/ map", "sed -i s/Taxon/T/ names.dmp", "echo ACGT >>b.fa", "truncate -s -1 db.3.cfr"] {
        scratch.run(change);
        assert!(!is_skipped(&centrifuger), "{change}");
    }
    assert!(!is_skipped(&format!("{kaiju} -e 2")) && !is_skipped(&format!("{centrifuger} --offrate 2")));
    scratch.refuses("printf x | dd of=db.fmi bs=1 seek=99 conv=notrunc; bwtsw-gpu verify db", &["db.fmi"]);
    scratch.refuses(&format!("{KAIJU} db.faa; echo MK >>db.faa; bwtsw-gpu verify db.faa"), &["db.faa has changed"]);
}

#[test]
fn the_links_take_the_pipelines_lines_and_hand_on_the_rest() {
    let scratch = prepared();
    let links = "PATH=$PWD/links:$PWD/real:$PATH";
    scratch.run(&format!(
        "mkdir links real genomes db; cp all.fa genomes; echo mine >own.ann
         for name in centrifuger-build kaiju-mkbwt kaiju-mkfmi; do
             ln -s $(command -v bwtsw-gpu) links/$name; printf '#!/bin/sh\\necho real \"$@\"' >real/$name; chmod +x real/$name
         done; {links}
         find -L genomes/ -type f >list
         centrifuger-build -l list {TAXONOMY} --conversion-table map -t 2 -o db/db --build-mem 1G --ftab 4
         {CENTRIFUGER} --conversion-table map all.fa
         kaiju-mkbwt -n 2 -e 3 -a ACDEFGHIKLMNPQRSTVWY -o own db.faa; kaiju-mkfmi own; bwtsw-gpu verify own
         cat db.faa | kaiju-mkbwt -length 1 -checkpoint 3 -Alphabet ACDEFGHIKLMNPQRSTVWY -outfilename piped; cmp own.sa piped.sa
         rm own.bwt own.sa; bwtsw-gpu verify own; test -f own.ann
         {KAIJU} -e 3 -a ACDEFGHIKLMNPQRSTVWY db.faa; cmp own.fmi db.faa.fmi"
    ));
    assert!(centrifuger_files(&scratch, "db/db") == centrifuger_files(&scratch, "all.fa"));
    scratch.run(
        "printf 'name taxid\\na 7\\n' >titled; printf '>a_7\\n>b_7\\nMKV\\n' >empty.faa; printf 'a.fa 7\\n\\n' >blank",
    );
    for line in [
        format!("centrifuger-build -r db.faa {TAXONOMY} --conversion-table map --protein"),
        format!("centrifuger-build -r all.fa {TAXONOMY} --conversion-table titled"),
        format!("centrifuger-build -r '*.fa' {TAXONOMY} --conversion-table map"),
        format!("centrifuger-build -l blank {TAXONOMY}"),
        "kaiju-mkbwt -s -o out db.faa".into(),
        "kaiju-mkbwt -o out empty.faa".into(),
        "kaiju-mkfmi -r rm piped".into(),
    ] {
        assert!(scratch.text(&format!("{links}; {line}")).starts_with("real "), "{line}");
    }
    let lower = format!("centrifuger-build -r <(sed '2y/A/a/' all.fa) {TAXONOMY} --conversion-table map --ftabchars 4");
    assert!(scratch.attempt(&format!("{links}; {lower}")).log.contains("bases are lower-case or U, and are deleted"));
    scratch.refuses(&format!("{links}; truncate -s -1 piped.sa; kaiju-mkfmi piped"), &["piped.sa is cut short"]);
    scratch.refuses(&format!("{links}; truncate -s -1 piped.bwt; kaiju-mkfmi piped"), &["piped.bwt is cut short"]);
}

fn rows_that_wait_on_disk_give_the_same_index(device: &'static str) {
    let scratch = Scratch::new(device);
    let species = random_bases(1, 100_000);
    let strain =
        |number: usize| format!(">s{number}\n{}{}\n", &species[number * 50..], random_bases(number as u64, 9000));
    scratch.write("ref.fa", (0..30).map(strain).collect::<String>());
    let line = format!("{CENTRIFUGER} -t 2 --conversion-table taxa ref.fa --offrate 0 --report report.json");
    scratch.run(&format!("{PREPARE_DATABASES}; {line} -p ample"));
    assert_eq!(scratch.report("report.json")["counts"]["spills"], 0);
    let refusal = scratch.attempt(&format!("{line} -p tight --host-memory 1MiB")).log;
    let least = refusal.split_once("this needs ").unwrap().1.split_once(' ').unwrap().0;
    scratch.refuses(&format!("{line} -p tight --host-memory {least} --temp-dir absent"), &["absent", "--temp-dir"]);
    scratch.run(&format!("{line} -p tight --host-memory {least}"));
    assert_eq!(scratch.report("report.json")["counts"]["spills"], 1);
    assert!(centrifuger_files(&scratch, "tight") == centrifuger_files(&scratch, "ample"));
}

on_both_devices!(rows_that_wait_on_disk_give_the_same_index);
