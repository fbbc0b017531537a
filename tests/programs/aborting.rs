//! Real files that have lost a block, under a program that is built with `panic = "abort"`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::support::{Place, Ran, additions};

const BLOCK: usize = 4096;
const OPERATIONS: u64 = 3000;
/// The superblock and the default journal.
const BLOCKS_BEFORE_THE_PAGES: usize = 1026;

/// Builds the `inventory` example in a folder of its own, and returns its path.
fn build() -> String {
    let target = format!("{}/aborting", env!("CARGO_TARGET_TMPDIR"));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--example", "inventory", "--config", "profile.dev.panic='abort'"]);
    Ran::of(cargo.args(["--target-dir", &target]).current_dir(env!("CARGO_MANIFEST_DIR")))
        .succeeded();
    format!("{target}/debug/examples/inventory")
}

/// Has the last operations answered one by one and one more after them, and kills the program.
fn answer_and_kill(place: &Place) {
    let mut command = place.command("exec inventory apply shop.db -");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let mut answers = BufReader::new(output).lines();
    // The extra one gives the last of the others its second copy.
    for number in (OPERATIONS - 20..OPERATIONS).chain([u64::MAX]) {
        input.write_all(additions([number]).as_bytes()).unwrap();
        assert!(answers.next().unwrap().unwrap().contains("accepted"));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
}

#[test]
#[ignore = "builds the example again, and needs a C compiler"]
fn no_lost_block_aborts_it_stops_new_work_or_runs_an_id_twice() {
    let (program, place, mut random) = (build(), Place::new(), fastrand::Rng::with_seed(1));
    place.write("bad_block.c", include_str!("bad_block.c"));
    place.run("cc -shared -fPIC -o bad_block.so bad_block.c").succeeded();
    let read = || fs::read(place.path("shop.db")).unwrap();
    place.apply(additions(0..OPERATIONS / 2)).succeeded();
    let earlier = read();
    place.apply(additions(0..OPERATIONS - 20)).succeeded();
    answer_and_kill(&place);
    let crashed = read();
    let answers = place.apply(additions(0..OPERATIONS)).succeeded().lines();
    place.write("input", additions(0..=OPERATIONS));

    let mut endings = BTreeMap::new();
    for sound in [read(), crashed] {
        let is_worth_losing = |&(at, block): &(usize, &[u8])| {
            at < 60 || (at >= BLOCKS_BEFORE_THE_PAGES && block != [0; BLOCK])
        };
        let blocks =
            sound.chunks(BLOCK).enumerate().filter(is_worth_losing).map(|(at, _)| at * BLOCK);
        for (at, way) in
            blocks.flat_map(|at| ["zeros", "noise", "stale", "EIO"].map(|way| (at, way)))
        {
            let (mut bytes, mut shim) = (sound.clone(), String::new());
            let block = &mut bytes[at..at + BLOCK];
            match way {
                "zeros" => block.fill(0),
                "noise" => random.fill(block),
                "stale" => {
                    block.copy_from_slice(earlier.get(at..at + BLOCK).unwrap_or(&[0; BLOCK]))
                }
                _ => shim = format!("BAD_BLOCK={at} LD_PRELOAD=./bad_block.so"),
            }
            place.write("shop.db", bytes);
            // A client that is told to retry does so.
            let apply = || place.run(&format!("{shim} exec {program} apply shop.db input"));
            let runs = [apply(), apply()];
            let context = format!("{way} at block {}", at / BLOCK);
            let mut ending = "nothing";
            for ran in &runs {
                assert!(
                    ran.status.is_some() && !ran.stderr.contains("panicked"),
                    "{context}: {}",
                    ran.stderr
                );
                for (answer, first) in
                    ran.lines().iter().zip(&answers).filter(|(answer, first)| answer != first)
                {
                    assert!(answer["status"] == "unavailable", "{context}: {answer} after {first}");
                    ending = "a page of answers";
                }
            }
            let (lines, stderr) = (runs[1].lines(), &runs[1].stderr);
            let new =
                lines.get(OPERATIONS as usize).unwrap_or_else(|| panic!("{context}: {stderr}"));
            if new["status"] != "accepted" {
                assert!(new["error"].as_str().unwrap().contains("are lost"), "{context}: {new}");
                ending = "a page of rows";
            }
            *endings.entry(ending).or_insert(0) += 1;
        }
    }
    println!("one block of a real file has cost: {endings:?}");
    assert_eq!(endings.len(), 3);
}
