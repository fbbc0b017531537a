//! One application through its releases and rollbacks.

use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{
    Error, FileProblem, Keep, Keys, Migration, Operation, Options, Outcome, Overwrite, Policy,
    Result, ResultType, Retry, Revision, Store, Table,
};
use futures_executor::block_on;
use serde::{Deserialize, Serialize};

use crate::support::{DAY, STOCK, Shop, assert_matches, id};

mod first {
    use super::*;

    #[derive(Serialize, Deserialize, Default)]
    pub enum Plan {
        #[default]
        Basic,
    }

    #[derive(Serialize, Deserialize, Default)]
    pub struct Wallet {
        pub cents: u64,
        pub plan: Plan,
    }

    pub const WALLETS: Table<u32, Wallet> = Table::new("wallets");

    pub fn top_up(store: &Store, key: &str, card: u32, cents: u64) -> Result<u64> {
        let reply = store.execute(Operation::new(id(key), "top-up", (card, cents)), |tx| {
            let mut wallet = tx.get(WALLETS, card)?.unwrap_or_default();
            wallet.cents += cents;
            tx.put(WALLETS, card, &wallet)?;
            Ok(Outcome::Accepted(wallet.cents))
        })?;
        Ok(*reply.outcome().accepted().unwrap())
    }
}

/// A new field, a renamed variant, and a new payload and result.
mod second {
    use super::*;

    #[derive(Serialize, Deserialize, Default)]
    pub enum Plan {
        #[default]
        Standard,
    }

    #[derive(Serialize, Deserialize, Default)]
    pub struct Wallet {
        pub cents: u64,
        pub top_ups: u64,
        pub plan: Plan,
    }

    pub const WALLETS: Table<u32, Wallet> = Table::new("wallets").version(2, |_, old| {
        let first::Wallet { cents, plan: first::Plan::Basic } = old.decode()?;
        Ok(Wallet { cents, ..Wallet::default() })
    });
    const BALANCE: ResultType<(u64, String)> =
        ResultType::new(2).upgrade(|_, old| Ok((old.decode()?, "EUR".into())));

    pub fn top_up<K: counterfoil::TableKey + From<u32>>(
        store: &Store,
        wallets: Table<K, Wallet>,
        key: &str,
        card: u32,
        cents: u64,
    ) -> Result<u64> {
        let operation = Operation::new(id(key), "top-up", (card, cents, "EUR"))
            .payload_version(2)
            .older_payload(1, (card, cents));
        let reply = store.execute(operation.result_type(BALANCE), |tx| {
            let mut wallet = tx.get(wallets, K::from(card))?.unwrap_or_default();
            (wallet.cents, wallet.top_ups) = (wallet.cents + cents, wallet.top_ups + 1);
            tx.put(wallets, K::from(card), &wallet)?;
            Ok(Outcome::Accepted((wallet.cents, "EUR".to_owned())))
        })?;
        Ok(reply.outcome().accepted().unwrap().0)
    }
}

fn is_newer(answer: Result<u64>) -> bool {
    answer.is_err_and(|it| {
        it.retry() == Retry::Later && it.to_string().contains("a newer release of the application")
    })
}

#[test]
fn through_releases_1_2_1_2_every_amount_is_accounted_for() {
    const WIDE: Table<u64, second::Wallet> =
        Table::new("wallets").version(2, |_, _| Err("none is older".into()));
    const ACCOUNTS: Table<u64, second::Wallet> =
        Table::new("accounts").version(2, |_, _| Err("none is older".into()));
    let volume = MemoryVolume::default();
    let open = |migrations: &[Migration]| {
        unstable::open_on(
            &Options::new().journal_bytes(64 << 10).migrations(migrations.to_vec()),
            volume.clone(),
        )
    };
    let migrations = [
        Migration::new(1, "seed").compatible().run(|tx| Ok(tx.put(STOCK, "tariff", &30)?)),
        Migration::new(2, "accounts by wide number")
            .rewrite(second::WALLETS, WIDE, |card, wallet| Ok(Some((card.into(), wallet))))
            .rename_table("wallets", "accounts"),
    ];

    let store = open(&[]).unwrap();
    assert_eq!(
        [("a", 1), ("b", 2)].map(|(key, card)| first::top_up(&store, key, card, 100).unwrap()),
        [100, 100]
    );
    drop(store);

    let store = open(&migrations[..1]).unwrap();
    assert_eq!(
        [("a", 100), ("c", 10)].map(|(key, cents)| second::top_up(
            &store,
            second::WALLETS,
            key,
            1,
            cents
        )
        .unwrap()),
        [100, 110]
    );
    drop(store);

    let store = open(&[]).unwrap();
    assert!(
        is_newer(first::top_up(&store, "c", 1, 10)) && is_newer(first::top_up(&store, "d", 1, 1))
    );
    assert_matches!(
        store.write(|tx| Ok(tx.put(first::WALLETS, 1, &Default::default())?)),
        Err(Error::Newer(_))
    );
    assert_matches!(
        store.write(|tx| Ok(tx.remove_range(first::WALLETS, Keys::all())?)),
        Err(Error::Newer(_))
    );
    assert_eq!(
        [("b", 2, 100), ("e", 2, 5), ("f", 3, 7)]
            .map(|(key, card, cents)| first::top_up(&store, key, card, cents).unwrap()),
        [100, 105, 7]
    );
    drop(store);

    for _ in 0..2 {
        let store = open(&migrations).unwrap();
        let retries =
            [("a", 1, 100), ("b", 2, 100), ("c", 1, 10), ("d", 1, 1), ("e", 2, 5), ("f", 3, 7)];
        assert_eq!(
            retries
                .map(|(key, card, cents)| second::top_up(&store, ACCOUNTS, key, card, cents)
                    .unwrap()),
            [100, 100, 110, 111, 105, 7]
        );
        let snapshot = store.snapshot().unwrap();
        let accounts = snapshot
            .range(ACCOUNTS, ..)
            .map(Result::unwrap)
            .map(|(card, row)| (card, row.value.cents, row.value.top_ups));
        assert_eq!(Vec::from_iter(accounts), [(1, 111, 2), (2, 105, 0), (3, 7, 0)]);
        assert!(snapshot.tables().unwrap().iter().map(|it| &it.name).eq(["accounts", "stock"]));
        assert_eq!((snapshot.schema_version(), store.verify().unwrap().problems), (2, vec![]));
        drop((snapshot, store));

        let error = open(&[]).map(drop).unwrap_err();
        assert_matches!(error, Error::UnusableFile { reason: FileProblem::NewerSchema { version: 2, ref migration, .. }, .. } if migration == "accounts by wide number");
    }
}

#[test]
fn a_migration_never_overwrites_a_row_and_a_mended_one_goes_on() {
    let (from, to) = (Table::<u32, u32>::new("t"), Table::<u64, u32>::new("t"));
    let volume = MemoryVolume::default();
    let open =
        |options: Options| unstable::open_on(&options.journal_bytes(64 << 10), volume.clone());
    open(Options::new())
        .unwrap()
        .write(|tx| Ok((0..5000).try_for_each(|key| tx.put(from, key, &1))?))
        .unwrap();
    let modulo = |modulus: u32| {
        Options::new().migrations([Migration::new(1, "widen").rewrite(
            from,
            to,
            move |key, value| Ok(Some(((key % modulus).into(), value))),
        )])
    };

    let error = open(modulo(4999)).map(drop).unwrap_err().to_string();
    assert!(
        error.ends_with(r#"migration 1 ("widen"): the row 0 of table "t" would be overwritten"#),
        "{error}"
    );
    assert_matches!(open(Options::new()), Err(Error::UnusableFile { .. }));
    let (sender, reports) = std::sync::mpsc::channel();
    let store =
        open(modulo(5000).progress(move |it| _ = sender.send((it.done, it.total)))).unwrap();
    assert_eq!(
        (store.snapshot().unwrap().range(to, ..).flatten().count(), reports.recv().unwrap()),
        (5000, (904, 904))
    );
}

#[test]
fn a_write_without_an_id_is_atomic_and_takes_a_revision() {
    let mut shop = Shop::new();
    shop.store.write(|tx| Ok(tx.put(STOCK, "bolt", &5)?)).unwrap();
    shop.adjust("a", 1).unwrap();
    block_on(shop.store.write_async(|tx| Ok(tx.put(STOCK, "nut", &2)?))).unwrap();
    assert_eq!(shop.store.write(|tx| Ok(tx.get(STOCK, "nut")?)).unwrap(), Some(2));
    assert_matches!(
        shop.store.write(|tx| Ok(tx.remove(STOCK, "bolt").and_then(|()| tx.emit("lane", "x"))?)),
        Err(Error::Invalid { .. })
    );

    let crashed = shop.options.open_copy_in_memory(&shop.store).unwrap();
    assert_eq!(
        (crashed.snapshot().unwrap().revision(), crashed.verify().unwrap().problems),
        (Revision::new(3), vec![])
    );
    shop.reopen();
    assert_eq!((shop.bolts(), shop.receipts(), shop.restored().bolts()), (6, 1, 6));
}

#[cfg(feature = "export")]
#[test]
fn an_export_keeps_the_schema_and_the_versions_of_rows() {
    let options = Options::new()
        .migrations([Migration::new(3, "seed")
            .run(|tx| Ok(tx.put(second::WALLETS, 1, &Default::default())?))]);
    let (store, mut lines, directory) =
        (options.open_in_memory().unwrap(), Vec::new(), tempfile::tempdir().unwrap());
    let path = directory.path().join("store");
    store.export(&mut lines).unwrap();
    Options::new().import(&lines[..], &path, Overwrite::Never).unwrap();
    assert_matches!(
        Store::open(&path),
        Err(Error::UnusableFile { reason: FileProblem::NewerSchema { version: 3, .. }, .. })
    );
    assert!(Options::new().verify(&path).unwrap().is_sound());
    assert_matches!(
        Options::new()
            .any_schema()
            .open(&path)
            .unwrap()
            .snapshot()
            .unwrap()
            .get(first::WALLETS, 1)
            .map(drop),
        Err(Error::Newer(_))
    );
}

#[test]
fn a_rejection_under_a_newer_result_version_replays() {
    let shop = Shop::new();
    let send = |version| {
        shop.execute(
            Operation::new(id("a"), "adjust", -1).result_type(ResultType::new(version)),
            -1,
        )
        .unwrap()
    };
    assert_eq!(send(2).outcome(), send(1).outcome());
}

#[test]
fn an_initial_policy_leaves_an_operators_change_alone() {
    let mut shop = Shop::with(|it| {
        it.initial_policy(
            Policy::default().with_keep(Keep::new(DAY, DAY)).with_disk_budget(Some(8 << 20)),
        )
    });
    let raised = shop.store.update_policy(|it| it.with_disk_budget(Some(16 << 20))).unwrap();
    shop.reopen();
    assert_eq!((raised.keep().window(), shop.store.policy().unwrap()), (DAY, raised));
}
