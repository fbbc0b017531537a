//! A parcel locker: the program that `docs/guide.md` goes through. Run it twice on one store, and
//! the second run only replays the answers of the first.
//!
//! ```sh
//! cargo run --example locker -- locker.db
//! cargo test --example locker --features testing
//! ```

use std::time::Duration;

use counterfoil::{
    Begun, Decision, Effect, Failure, Lease, Operation, OperationId, Outcome, Relay, Reply, Result,
    ResultType, RunningRelay, Settlement, Store, Table, Transaction,
};

#[derive(serde::Serialize, serde::Deserialize)]
struct Parcel {
    label: String,
    is_reserved: bool,
}

/// The parcel behind each door.
const PARCELS: Table<u32, Parcel> = Table::new("parcels");

fn drop_off(store: &Store, key: &str, door: u32, label: &str) -> Result<Reply<u32>> {
    let operation = Operation::new(OperationId::new("courier-7", key)?, "drop-off", (door, label));
    store.execute(operation, |tx| {
        if tx.get(PARCELS, door)?.is_some() {
            return Ok(Outcome::rejected("door-taken", door)?);
        }
        tx.put(PARCELS, door, &Parcel { label: label.into(), is_reserved: false })?;
        tx.emit(label, format!("{label} has arrived"))?;
        Ok(Outcome::Accepted(door))
    })
}

fn start_relay(store: &Store) -> Result<RunningRelay> {
    Relay::new(store).spawn(|effect: &Effect| {
        send(&effect.id().to_string(), effect.body()).map_err(Failure::unreachable)
    })
}

fn pick_up(store: &Store, doors: &mut Doors, key: &str, door: u32) -> Result<Reply<String>> {
    let operation = Operation::new(OperationId::new("kiosk", key)?, "pick-up", door).detail(door);
    let begun = store.begin_with(operation, Lease::new(Duration::from_secs(30)), |tx| {
        if tx.get(PARCELS, door)?.is_none_or(|parcel| parcel.is_reserved) {
            return Ok(Some(Outcome::rejected("no-parcel", door)?));
        }
        set_reserved(tx, door, true)?;
        Ok(None)
    })?;
    match begun {
        Begun::Answered(reply) => Ok(reply),
        Begun::Claimed(held) => {
            doors.open(door, held.claim().id().key());
            store.complete(&held, |tx| hand_over(tx, door))
        }
    }
}

fn set_reserved(tx: &mut Transaction, door: u32, is_reserved: bool) -> Result<()> {
    let Some(parcel) = tx.get(PARCELS, door)? else { return Ok(()) };
    tx.put(PARCELS, door, &Parcel { is_reserved, ..parcel })
}

fn hand_over(tx: &mut Transaction, door: u32) -> Decision<String> {
    let Parcel { label, .. } = tx.get(PARCELS, door)?.ok_or("the parcel is gone")?;
    tx.remove(PARCELS, door)?;
    tx.emit(&label, format!("{label} was collected"))?;
    Ok(Outcome::Accepted(label))
}

fn settle(store: &Store, doors: &Doors) -> Result<u64> {
    store.settle_all(ResultType::default(), |claim, tx| {
        let door = claim.detail().ok_or("the claim has no detail")?.decode()?;
        if doors.has_opened(claim.id().key()) {
            return Ok(Some(Settlement::Decided(hand_over(tx, door)?)));
        }
        set_reserved(tx, door, false)?;
        Ok(Some(Settlement::NothingHappened))
    })
}

fn main() -> Result<()> {
    let store = Store::open(std::env::args().nth(1).unwrap_or("locker.db".into()))?;
    let mut doors = Doors::default();
    settle(&store, &doors)?;
    let relay = start_relay(&store)?;

    let reply = drop_off(&store, "drop-1", 4, "parcel-81")?;
    println!("drop-off: {:?}, replayed: {}", reply.outcome(), reply.is_replay());
    let reply = pick_up(&store, &mut doors, "pick-1", 4)?;
    println!("pick-up: {:?}, replayed: {}", reply.outcome(), reply.is_replay());

    for concern in store.health().concerns() {
        eprintln!("{}: {concern}", concern.name());
    }
    // A daemon would go on serving. This program ends once its messages are out.
    while store.effect_count()? > 0 {
        std::thread::sleep(Duration::from_millis(10));
    }
    relay.stop()
}

/// Stands in for a request to the service that notifies customers.
fn send(id: &str, body: &[u8]) -> std::io::Result<()> {
    println!("message {id}: {}", String::from_utf8_lossy(body));
    Ok(())
}

/// Stands in for the doors' controller. A real one has to keep its log through a power cut.
#[derive(Default)]
struct Doors {
    log: Vec<String>,
}

impl Doors {
    fn open(&mut self, door: u32, key: &str) {
        println!("door {door} opens");
        self.log.push(key.into());
    }

    fn has_opened(&self, key: &str) -> bool {
        self.log.iter().any(|logged| logged == key)
    }
}

#[cfg(feature = "testing")]
#[test]
fn the_door_opens_once_wherever_the_power_fails() -> Result<()> {
    use counterfoil::Options;
    use counterfoil::testing::{Fault, SimulatedDisk};

    let serve = |store: &Store, doors: &mut Doors| {
        settle(store, doors)?;
        drop_off(store, "drop-1", 4, "parcel-81")?;
        pick_up(store, doors, "pick-1", 4)
    };
    for call in 0.. {
        let (disk, mut doors) = (SimulatedDisk::new(call), Doors::default());
        let store = disk.open(&Options::new())?;
        disk.fail_after(call, Fault::PowerCut);
        if serve(&store, &mut doors).is_ok() {
            break; // The work ended before the cut, so every call has been tried.
        }
        disk.restart();
        let store = disk.open(&Options::new())?;
        serve(&store, &mut doors)?;
        assert_eq!(doors.log.len(), 1);
        assert_eq!(store.effect_count()?, 2);
        assert!(store.snapshot()?.get(PARCELS, 4)?.is_none());
    }
    Ok(())
}
