//! Claim and apply on a store of a million receipts with random keys. Every commit is synced.

mod support;

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use counterfoil::{Error, JsonText, Limits, Operation, OperationId, RawBytes, Store, unstable};
use criterion::{Criterion, SamplingMode, Throughput};
use support::{Adjust, apply, operation};

const RECEIPTS: u64 = 1_000_000;
const CALLERS: u64 = 64;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(3))
        .sample_size(20)
        .configure_from_args();
    let directory = support::scratch_directory();
    let store = Store::open(directory.path().join("bench.db")).unwrap();
    (0..RECEIPTS).step_by(10_000).for_each(|first| apply(&store, first, 10_000, None));

    retries(&mut criterion, &store);
    first_seen(&mut criterion, &store);
    fingerprints(&mut criterion);
    receipts(&mut criterion, &store);
    criterion.final_summary();
}

fn execute(store: &Store, number: u64) -> counterfoil::Reply<u64> {
    store.execute(operation(number, None), |tx| Adjust::numbered(number).handle(tx)).unwrap()
}

fn first_seen(criterion: &mut Criterion, store: &Store) {
    let next = AtomicU64::new(RECEIPTS);
    let mut group = criterion.benchmark_group("first-seen");
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(1));
    group
        .bench_function("lone-caller", |it| it.iter(|| execute(store, next.fetch_add(1, Relaxed))));
    for size in [64, 256] {
        group.throughput(Throughput::Elements(size));
        group.bench_function(format!("batch-{size}"), |it| {
            it.iter(|| apply(store, next.fetch_add(size, Relaxed), size, None))
        });
    }

    group.throughput(Throughput::Elements(CALLERS));
    group.bench_function("callers-64", |it| {
        it.iter_custom(|each| {
            let started = Instant::now();
            std::thread::scope(|scope| {
                for _ in 0..CALLERS {
                    scope.spawn(|| {
                        (0..each).for_each(|_| drop(execute(store, next.fetch_add(1, Relaxed))))
                    });
                }
            });
            started.elapsed()
        });
    });
    group.bench_function("async-callers-64", |it| {
        let send = || {
            let number = next.fetch_add(1, Relaxed);
            store.execute_async(operation(number, None), move |tx| {
                Adjust::numbered(number).handle(tx)
            })
        };
        let mut in_flight: Vec<_> = (0..CALLERS).map(|_| send()).collect();
        it.iter(|| {
            for pending in &mut in_flight {
                futures_executor::block_on(&mut *pending).unwrap();
                *pending = send();
            }
        });
    });
}

fn retries(criterion: &mut Criterion, store: &Store) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut group = criterion.benchmark_group("retry");
    group.throughput(Throughput::Elements(1));
    group.bench_function("replay", |it| {
        it.iter(|| assert!(execute(store, random.u64(..RECEIPTS)).is_replay()))
    });
    group.bench_function("mismatch", |it| {
        it.iter(|| {
            let other = operation::<u64>(random.u64(..RECEIPTS), None).payload_version(2);
            assert!(matches!(store.execute(other, |_| unreachable!()), Err(Error::Mismatch)));
        });
    });
}

fn fingerprints(criterion: &mut Criterion) {
    let (id, limits) = (OperationId::new("shop-1", "key").unwrap(), Limits::default());
    let json = r#"{"item":"bolt","delta":-6,"note":{"text":"a box of steel bolts","price":2.55}}"#;
    let operations: [(&str, Operation<'_, ()>); 3] = [
        ("typed", Operation::new(id.clone(), "adjust", Adjust::numbered(0))),
        ("json", Operation::new(id.clone(), "adjust", JsonText(json))),
        ("bytes-4KiB", Operation::new(id, "adjust", RawBytes([7; 4096]))),
    ];
    let mut group = criterion.benchmark_group("fingerprint");
    for (name, operation) in operations {
        group.bench_function(name, |it| {
            it.iter(|| black_box(&operation).fingerprint(&limits).unwrap())
        });
    }
}

fn receipts(criterion: &mut Criterion, store: &Store) {
    let receipt = execute(store, 0).receipt().clone();
    let bytes = unstable::encode_receipt(0, &receipt);
    let mut group = criterion.benchmark_group("receipt");
    group.bench_function("encode", |it| {
        it.iter(|| unstable::encode_receipt(0, black_box(&receipt)))
    });
    group.bench_function("decode", |it| {
        it.iter(|| unstable::decode_receipt(0, black_box(&bytes)).unwrap())
    });
}
