//! Every block of a store is lost in turn, and then pairs and runs of them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use counterfoil::Error;
use counterfoil::testing::Damage;
use fastrand::Rng;

use super::shop::{Cost, Left, RING_BLOCKS, Shape, Shop};
use crate::{in_parallel, scale};

const SMALL: u64 = 120;
const MIDDLING: u64 = 6000;
/// No page holds more answers, rows or effects than this.
const MOST_IN_A_PAGE: usize = 200;

fn shapes(sales: u64) -> impl Iterator<Item = Shape> {
    let large = if sales == SMALL { 12 } else { 150 };
    let ways = [Left::Closed, Left::Crashed, Left::CrashedAtOnce].into_iter();
    ways.flat_map(move |left| [1, large].map(|per_commit| Shape { sales, per_commit, left }))
}

/// Holds the cost of one block to the promise, and says what kind of cost it was.
fn judge(shop: &Shop, shape: Shape, block: u64, damage: Damage) -> Result<&'static str> {
    let cost = shop.lose(&[block], damage)?;
    let Cost { answers, rows, effects, undone, has_new_epoch, is_in_doubt } = &cost;
    ensure!(!is_in_doubt, "new work is refused: {cost:?}");
    let kinds = [answers, rows, effects];
    ensure!(kinds.iter().filter(|&&&count| count > 0).count() <= 1, "too much is lost: {cost:?}");
    ensure!(kinds.iter().all(|&&count| count <= MOST_IN_A_PAGE), "too much is lost: {cost:?}");
    ensure!(*has_new_epoch || rows + effects == 0, "no epoch tells of it: {cost:?}");
    if !undone.is_empty() {
        let is_excepted = shape.left == Left::CrashedAtOnce && shop.last_blocks.iter().eq([&block]);
        ensure!(is_excepted && *undone == shop.last_sales(), "work is undone: {cost:?}");
        ensure!(*has_new_epoch || damage == Damage::Stale, "no epoch tells of it: {cost:?}");
        return Ok("the last commit, which had no second copy yet");
    }
    Ok(match (answers, rows, effects) {
        (1.., _, _) => "a page of answers",
        (_, 1.., _) => "a page of rows",
        (_, _, 1..) => "a page of effects",
        _ if *has_new_epoch => {
            // It was the marker, or the block after the last one written. An open that meets a
            // dead block fails like a crash, and is tried again.
            let last = shop.last_blocks.last().unwrap();
            ensure!(
                (shape.left != Left::Closed || damage == Damage::Dead)
                    && (1..=2).contains(&block.wrapping_sub(*last)),
                "a needless epoch"
            );
            "nothing, but a new epoch"
        }
        _ => "nothing",
    })
}

/// A quick run takes one case in `step`.
fn lose_every_block(sales: u64, step: usize) {
    let (mut endings, mut failures) = (BTreeMap::new(), Vec::new());
    for (shape, first) in shapes(sales).zip(0..) {
        let shop = Shop::new(shape).unwrap();
        let blocks = shop.disk.world().used_blocks();
        let cases =
            blocks.iter().flat_map(|&block| Damage::ALL.iter().map(move |&damage| (block, damage)));
        let cases = Vec::from_iter(cases.skip(first % step).step_by(step));
        let judged = in_parallel(&cases, |&(block, damage)| {
            judge(&shop, shape, block, damage)
                .map_err(|error| format!("{shape:?}, {damage:?} at {block}: {error:#}"))
        });
        for ending in judged {
            match ending {
                Ok(ending) => *endings.entry(ending).or_insert(0) += 1,
                Err(failure) => failures.push(failure),
            }
        }
    }
    println!("one block of a store of {sales} sales has cost: {endings:?}");
    assert!(
        failures.is_empty(),
        "{} cases broke the promise:\n{}",
        failures.len(),
        failures.join("\n")
    );
    assert!(
        ["nothing", "a page of answers", "a page of rows"]
            .iter()
            .all(|it| endings.contains_key(it))
    );
}

#[test]
fn every_block_of_a_small_store() {
    lose_every_block(SMALL, scale(7, 1));
}

#[test]
fn every_block_of_a_middling_store() {
    lose_every_block(MIDDLING, scale(71, 1));
}

#[test]
fn pairs_and_runs_of_blocks() {
    let (mut endings, mut failures) = (BTreeMap::new(), Vec::new());
    for (shape, seed) in shapes(SMALL).chain(shapes(MIDDLING)).zip(0..) {
        let (shop, mut random) = (Shop::new(shape).unwrap(), Rng::with_seed(seed));
        let used = shop.disk.world().used_blocks();
        let case = |number: u64| {
            let (a, b) = (*random.choice(&used).unwrap(), *random.choice(&used).unwrap());
            let run = Vec::from_iter(
                used.iter().copied().skip_while(|&it| it < a).take(1 << random.u8(1..6)),
            );
            let is_pair = number.is_multiple_of(2);
            (
                if is_pair { "pair" } else { "run" },
                if is_pair { vec![a, b] } else { run },
                *random.choice(Damage::ALL).unwrap(),
            )
        };
        let cases = Vec::from_iter(
            (0..if shape.sales == SMALL { scale(40, 1500) } else { scale(6, 500) }).map(case),
        );
        let judged = in_parallel(&cases, |(name, blocks, damage)| {
            let judged = shop.lose(blocks, *damage).and_then(|cost| {
                // Nothing can see that all of the journal's newest blocks have gone back.
                let is_unseen = *damage == Damage::Stale
                    && shop.last_blocks.iter().any(|it| blocks.contains(it));
                ensure!(cost.undone.is_empty() || cost.has_new_epoch || is_unseen, "{cost:?}");
                Ok(match cost {
                    Cost { is_in_doubt: true, .. } => "new opaque keys refused, and a new epoch",
                    _ if !cost.undone.is_empty() && cost.has_new_epoch => {
                        "the last commits, and a new epoch"
                    }
                    _ if !cost.undone.is_empty() => "the last commits, gone back unseen",
                    _ if cost.answers + cost.rows + cost.effects > 0 => {
                        "some answers, rows or effects"
                    }
                    _ => "nothing",
                })
            });
            // Without a superblock that can be written, the file looks like one on a read-only disk.
            let is_read_only =
                *damage == Damage::Frozen && [0, 1].iter().all(|it| blocks.contains(it));
            judged
                .or_else(|error| match error.downcast_ref() {
                    Some(Error::Io(_)) if is_read_only => {
                        Ok("refused as a disk that takes no writes")
                    }
                    _ => Err(error),
                })
                .map(|ending| (*name, ending))
                .map_err(|error| format!("{shape:?}, {damage:?} at {blocks:?}: {error:#}"))
        });
        for ending in judged {
            match ending {
                Ok(ending) => *endings.entry(ending).or_insert(0) += 1,
                Err(failure) => failures.push(failure),
            }
        }
    }
    println!("several blocks have cost: {endings:?}");
    assert!(
        failures.is_empty(),
        "{} cases broke the promise:\n{}",
        failures.len(),
        failures.join("\n")
    );
    assert!(endings.keys().any(|(_, ending)| ending.starts_with("new opaque keys")));
}

/// An open after a clean close reads little of the ring, and such a block takes a write as if it were sound.
#[test]
fn no_commit_is_left_on_a_block_of_the_ring_that_wore_out_while_the_store_was_closed() {
    let shop = Shop::new(Shape { sales: SMALL, per_commit: 1, left: Left::Closed }).unwrap();
    for block in 2..2 + RING_BLOCKS {
        assert_eq!(shop.lose(&[block], Damage::WornOut).unwrap(), Cost::default(), "at {block}");
    }
}

/// The judge must notice the loss of a commit that had its second copy.
#[test]
fn canary_both_copies_of_the_last_commit() {
    let shape = Shape { sales: SMALL, per_commit: 1, left: Left::Crashed };
    let shop = Shop::new(shape).unwrap();
    let last = *shop.last_blocks.last().unwrap();
    assert_eq!(judge(&shop, shape, last, Damage::Stale).unwrap(), "nothing");
    shop.disk.world().damage(last + 1, Damage::Stale);
    let finding = judge(&shop, shape, last, Damage::Stale).unwrap_err().to_string();
    assert!(finding.starts_with("work is undone"), "{finding}");
}

/// The same for a large commit whose block of parity is gone.
#[test]
fn canary_a_large_commit_without_its_parity() {
    let shape = Shape { sales: MIDDLING, per_commit: 150, left: Left::CrashedAtOnce };
    let shop = Shop::new(shape).unwrap();
    let [first, parity] =
        [shop.last_blocks.first(), shop.last_blocks.last()].map(|it| *it.unwrap());
    assert_eq!(judge(&shop, shape, first, Damage::Zeros).unwrap(), "nothing");
    shop.disk.world().damage(parity, Damage::Stale);
    let finding = judge(&shop, shape, first, Damage::Zeros).unwrap_err().to_string();
    assert!(finding.starts_with("work is undone"), "{finding}");
}
