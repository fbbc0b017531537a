//! Input past a limit is refused, and nothing is stored.

use counterfoil::{Error, JsonText, Limits, Operation, Options, Outcome, RawBytes, Table};
use serde::{Deserialize, Serialize, Serializer};

use crate::support::{Shop, adjust, adjustment, assert_matches, id};

fn shop(set: impl FnOnce(&mut Limits)) -> Shop {
    let mut limits = Limits::default();
    set(&mut limits);
    Shop::with(|options| options.limits(limits))
}

struct Endless;

impl Serialize for Endless {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(std::iter::repeat(7))
    }
}

#[test]
fn a_payload_may_reach_its_limit_but_not_pass_it() {
    let shop = Shop::new();
    let of = |key, bytes| shop.execute(Operation::new(id(key), "k", RawBytes(vec![0; bytes])), 1);
    of("at", 1 << 20).unwrap();
    assert_matches!(
        of("over", (1 << 20) + 1),
        Err(Error::TooLarge { what: "the payload", limit: 0x10_0000, .. })
    );
    assert_matches!(
        shop.execute(Operation::new(id("endless"), "k", Endless), 1),
        Err(Error::TooLarge { .. })
    );
    assert_matches!(
        shop.execute(adjustment("detail", 1).detail(Endless), 1),
        Err(Error::TooLarge { what: "the detail", .. })
    );
    assert_eq!((shop.runs(), shop.receipts()), (1, 1));
}

#[test]
fn nesting_is_bounded() {
    let shop = Shop::new();
    let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
    let of = |levels| shop.execute(Operation::new(id("a"), "k", JsonText(nested(levels))), 1);
    for levels in [129, 100_000] {
        assert_matches!(of(levels), Err(Error::TooLarge { limit: 128, unit: "levels", .. }));
    }
    let typed =
        (0..129).fold(serde_json::json!(0), |inner, _| serde_json::Value::Array(vec![inner]));
    assert_matches!(
        shop.execute(Operation::new(id("a"), "k", typed), 1),
        Err(Error::TooLarge { limit: 128, .. })
    );
    assert!(!of(128).unwrap().is_replay());
}

#[test]
fn options_and_newtypes_nest_within_a_bound_too() {
    #[derive(Serialize, Deserialize)]
    struct Node(Option<Box<Node>>);
    const NODES: Table<u8, Node> = Table::new("nodes");
    // Dropping such a chain would overflow the stack by itself.
    let chain = |length| -> &Node {
        Box::leak((0..length).fold(Box::new(Node(None)), |next, _| Box::new(Node(Some(next)))))
    };
    let (shop, deep) = (Shop::new(), chain(100_000));
    let too_deep = [
        shop.execute(Operation::new(id("a"), "k", deep), 1).map(drop),
        shop.execute(adjustment("a", 1).detail(deep), 1).map(drop),
        shop.store.write(|tx| Ok(tx.put(NODES, 0, deep)?)),
    ];
    for answer in too_deep {
        assert_matches!(answer, Err(Error::TooLarge { unit: "levels", .. }));
    }
    assert!(!shop.execute(Operation::new(id("a"), "k", chain(250)), 1).unwrap().is_replay());
    shop.store.write(|tx| Ok(tx.put(NODES, 0, chain(250))?)).unwrap();
}

#[test]
fn removals_without_end_are_stopped_within_the_memory_of_the_limit() {
    let (shop, mut removed) = (Shop::new(), 0_usize);
    let answer = shop.store.write(|tx| {
        for key in 0.. {
            tx.remove(Table::<u32, ()>::new("t"), key)?;
            removed += 1;
        }
        Ok(())
    });
    assert_matches!(answer, Err(Error::TooLarge { what: "what one operation writes", .. }));
    assert_eq!(removed, (16 << 20) / (128 + "t\0".len() + size_of::<u32>()));
}

#[test]
fn a_batch_is_bounded_in_the_bytes_that_it_brings_and_that_it_is_answered_with() {
    let (shop, mut made) = (shop(|limits| limits.batch_bytes = 1_000_000), 0);
    let large = "x".repeat(200_000);
    let detailed = (0..10_000).map(|n| adjustment(&n.to_string(), 1).detail(&large));
    let answer =
        shop.store.execute_batch(detailed.inspect(|_| made += 1), |_, tx| shop.handle(tx, 1));
    assert_matches!(answer, Err(Error::TooLarge { what: "a batch", unit: "bytes", .. }));
    assert_eq!((made, shop.runs()), (5, 0));

    let send = |numbers: std::ops::Range<u32>| {
        let operations = numbers.map(|n| Operation::new(id(&n.to_string()), "k", ()));
        shop.store.execute_batch(operations, |_, _| Ok(Outcome::Accepted(large.clone()))).unwrap()
    };
    for _first_and_replayed in 0..2 {
        let answers = send(0..8);
        assert!(answers[..5].iter().all(Result::is_ok));
        for answer in &answers[5..] {
            assert_matches!(answer, Err(Error::TooLarge { what: "a batch's answers", .. }));
        }
    }
    assert!(send(5..8).iter().all(|answer| !answer.as_ref().unwrap().is_replay()));
    assert_eq!(shop.receipts(), 8);
}

#[test]
fn a_result_over_its_limit_aborts_the_operation() {
    let shop = shop(|limits| limits.result_bytes = 10);
    for outcome in
        [Outcome::Accepted("x".repeat(10)), Outcome::rejected("no", "x".repeat(10)).unwrap()]
    {
        let answer = shop
            .store
            .execute(Operation::new(id("a"), "k", ()), |tx| adjust(tx, 1).map(|_| outcome));
        assert_matches!(answer, Err(Error::TooLarge { what: "the result", limit: 10, .. }));
    }
    assert_eq!((shop.receipts(), shop.bolts()), (0, 0));
    shop.store
        .execute(Operation::new(id("a"), "k", ()), |_| Ok(Outcome::Accepted("x".repeat(9))))
        .unwrap();
}

#[test]
fn a_failed_write_fails_the_operation_even_if_the_handler_ignores_it() {
    let shop = shop(|limits| limits.write_bytes = 1000);
    let answer = shop.store.execute(adjustment("a", 1), |tx| {
        let decision = adjust(tx, 1);
        let failure = (0..100).find_map(|key| tx.put(Table::<u8, u64>::new("t"), key, &0).err());
        assert_matches!(failure, Some(Error::TooLarge { limit: 1000, .. }));
        decision
    });
    assert_matches!(answer, Err(Error::TooLarge { limit: 1000, .. }));
    assert_eq!((shop.receipts(), shop.bolts()), (0, 0));
}

#[test]
fn a_batch_over_its_limit_is_refused_whole() {
    let shop = shop(|limits| limits.batch_operations = 3);
    let endless = (0..).filter(|_| true).map(|n| adjustment(&n.to_string(), 1));
    assert_matches!(
        shop.store.execute_batch(endless, |_, tx| shop.handle(tx, 1)),
        Err(Error::TooLarge { limit: 3, .. })
    );
    assert_eq!(shop.runs(), 0);
    shop.add_each(crate::support::numbered("k", 3));
}

#[test]
fn a_limit_that_the_store_cannot_keep_is_refused() {
    let mut limits = Limits::default();
    limits.depth = 100_000;
    assert_matches!(
        Options::new().limits(limits).open_in_memory(),
        Err(Error::TooLarge { limit: 512, .. })
    );
}

#[test]
fn the_queue_is_bounded_in_bytes_and_takes_work_again_once_it_has_drained() {
    let shop = shop(|limits| limits.queued_bytes = 10_500);
    let heavy = |key: &str, bytes| adjustment(key, 1).detail("x".repeat(bytes));
    let (open, gate) = std::sync::mpsc::channel::<()>();
    let blocker = shop.store.write_async(move |_| Ok(gate.recv().is_err()));
    let queued = Vec::from_iter(
        (0..20).map(|n| shop.store.execute_async(heavy(&n.to_string(), 2000), |tx| adjust(tx, 1))),
    );
    let batch = shop.store.execute_batch_async([heavy("batch", 2000)], |_, tx| adjust(tx, 1));
    let claim = shop
        .store
        .begin_async(heavy("claim", 2000), counterfoil::Lease::new(std::time::Duration::ZERO));
    drop((open, blocker));
    use futures_executor::block_on;
    assert_matches!(
        (block_on(batch), block_on(claim)),
        (Err(Error::Overloaded), Err(Error::Overloaded))
    );
    let refused =
        queued.into_iter().map(block_on).filter(|it| matches!(it, Err(Error::Overloaded)));
    assert_eq!((refused.count(), shop.receipts()), (15, 5));
    block_on(shop.store.execute_async(heavy("alone", 20_000), |tx| adjust(tx, 1))).unwrap();
}
