//! Kills, a file that cannot grow, and the order of syncs and answers.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::Value;

use crate::support::{Place, additions};

/// Sends everything again, and requires each earlier answer to come back unchanged.
fn assert_resend_replays(place: &Place, count: u64, printed: impl IntoIterator<Item = Value>) {
    let answers = place.apply(additions(0..count)).succeeded().lines();
    let by_id: HashMap<_, _> = answers.iter().map(|answer| (&answer["id"], answer)).collect();
    for mut earlier in printed {
        earlier["replayed"] = true.into();
        assert_eq!(by_id[&earlier["id"]], &earlier);
    }
    let mut revisions: Vec<_> =
        answers.iter().map(|answer| answer["revision"].as_u64().unwrap()).collect();
    revisions.sort_unstable();
    assert!(revisions.into_iter().eq(1..=count));
    assert_eq!(place.total("shop.db"), count);
}

#[test]
fn a_process_killed_at_random_moments_loses_no_answer_and_applies_nothing_twice() {
    const ROUNDS: u64 = 30;
    const EACH: u64 = 1500;
    let (place, mut random, mut printed) = (Place::new(), fastrand::Rng::with_seed(1), Vec::new());
    for round in 0..ROUNDS {
        let mut command = place.command("exec inventory apply shop.db -");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        // Some rounds die as they start, and so while the store is created or recovered.
        let answers = if round % 5 == 0 { 0 } else { random.u64(1..2 * EACH) };
        let lines = additions(round.saturating_sub(1) * EACH..(round + 1) * EACH);
        let mut read = || {
            let mut line = String::new();
            output.read_line(&mut line).unwrap();
            line.ends_with('\n').then(|| serde_json::from_str::<Value>(&line).unwrap())
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                lines.split_inclusive('\n').try_for_each(|line| input.write_all(line.as_bytes()))
            });
            printed.extend((0..answers).map(|_| read().unwrap()));
            (0..random.u32(..4000)).for_each(|_| std::thread::yield_now());
            child.kill().unwrap();
        });
        printed.extend(std::iter::from_fn(read));
        assert_eq!(child.wait().unwrap().code(), None);
    }
    assert_resend_replays(&place, ROUNDS * EACH, printed);
}

#[test]
fn a_file_that_cannot_grow_gives_an_error_and_loses_no_answer() {
    let place = Place::new();
    place.write("input", additions(0..40_000));
    let ran =
        place.run("ulimit -f 10240; inventory apply shop.db input").ended(2, "File too large");
    let (accepted, refused): (Vec<_>, Vec<_>) =
        ran.lines().into_iter().partition(|it| it["status"] == "accepted");
    assert!((1..40_000).contains(&accepted.len()));
    assert!(
        refused.iter().all(|it| it["error"].as_str().unwrap().contains("full")),
        "{}",
        refused[0]
    );
    assert_resend_replays(&place, 40_000, accepted);
}

/// The syncs (`s`), writes to the store (`w`), reads of a file's times (`t`) and answers (`a`) of one run,
/// with repeats merged, from its first read of input to its last. Those of a checkpoint's thread are in
/// upper case.
fn trace(place: &Place) -> String {
    let strace = "strace -f -o trace -e trace=read,write,pwrite64,pwritev,fsync,fdatasync,statx";
    place.run(&format!("{strace} inventory apply shop.db - < input > answers")).succeeded();
    let trace = std::fs::read_to_string(place.path("trace")).unwrap();
    let kinds = [
        ("read(0,", 'r'),
        ("sync(", 's'),
        ("pwrite", 'w'),
        (" write(1,", 'a'),
        (", STATX_ALL,", 't'),
    ];
    let thread_of = |line: &str| line.split(' ').next().map(str::to_owned);
    let answering = trace.lines().find(|line| line.contains(" write(1,")).and_then(thread_of);
    let calls = trace.lines().filter_map(|line| {
        let kind = kinds.iter().find(|(call, _)| line.contains(call))?.1;
        Some(if kind == 'r' || thread_of(line) == answering {
            kind
        } else {
            kind.to_ascii_uppercase()
        })
    });
    let mut calls: Vec<_> = calls.skip_while(|&call| call != 'r').collect();
    calls.truncate(calls.iter().rposition(|&call| call == 'r').unwrap());
    calls.retain(|&call| call != 'r');
    calls.dedup_by(|a, b| a == b && !['s', 'S'].contains(a));
    calls.into_iter().collect()
}

#[test]
#[ignore = "needs strace"]
fn each_first_answer_follows_a_sync_and_a_replay_causes_none() {
    let place = Place::new();
    place.write("input", additions(0..20_000));
    let first = trace(&place);
    let own = first.replace(['S', 'W', 'T'], "");
    // A checkpoint may come between two writes of one group's answers. A commit reads no times, which
    // would make Linux write the inode with the next one.
    let groups: Vec<_> = own.split('a').filter(|calls| !calls.is_empty()).collect();
    assert!(
        groups.len() > 1 && groups.iter().all(|before_answers| before_answers.ends_with("ws")),
        "{first}"
    );
    assert!(first.matches(['s', 'S']).count() <= 400, "{first}");
    assert_eq!(trace(&place), "a");
}
