//! Requests to a store that is open, through its socket. Locks keep two handles apart as they do two
//! processes, so these need only one.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use counterfoil::raw::control::{self, Answer, Claims, ControlError, Finding, Request, Submitted};
use counterfoil::{
    Begun, Error, FileProblem, Lease, ManualClock, Options, Outcome, Status, Store, unstable,
};
use tempfile::TempDir;

use crate::support::{HOUR, PRESENT, adjustment, assert_matches, id};

struct Device {
    store: Store,
    path: PathBuf,
    clock: ManualClock,
    options: Options,
    directory: TempDir,
}

impl Device {
    fn new() -> Self {
        Self::at("shop.db", |options| options)
    }

    fn at(name: &str, configure: impl FnOnce(Options) -> Options) -> Self {
        let (directory, clock) = (tempfile::tempdir().unwrap(), ManualClock::new(PRESENT));
        let (path, options) = (directory.path().join(name), Options::new().clock(clock.clone()));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let options = configure(options);
        Self { store: options.open(&path).unwrap(), path, clock, options, directory }
    }

    fn socket(&self) -> PathBuf {
        self.directory.path().join(".shop.db.sock")
    }

    fn submit(&self, request: &Request) -> Result<Submitted, ControlError> {
        control::submit(&self.path, &self.options, request, "night shift")
    }

    fn ask(&self, request: &Request) -> Answer {
        let submitted = self.submit(request).unwrap();
        let answer = submitted.answer.clone();
        submitted.acknowledge().map(|()| answer).unwrap()
    }

    fn leave_unknown(&self, key: &str) {
        let begun = self.store.begin(adjustment(key, 1), Lease::new(Duration::ZERO));
        assert_matches!(begun, Ok(Begun::Claimed(_)));
    }

    fn park(&self, key: &str) {
        let mut emitted = None;
        let reply = self.store.execute(adjustment(key, 1), |tx| {
            emitted = Some(tx.emit(key, "x")?);
            Ok(Outcome::Accepted(1))
        });
        let effect = reply.and_then(|_| self.store.effect(emitted.unwrap())).unwrap().unwrap();
        self.store.park_effect(&effect, "no").unwrap();
    }

    fn changes(&self) -> Vec<String> {
        let changes = self.store.changes().unwrap().into_iter().rev();
        changes.map(|it| format!("{}: {}", it.request, it.outcome.unwrap_or_default())).collect()
    }

    /// Sends bytes as they are, and returns the printable part of the reply.
    fn send(&self, bytes: &[u8]) -> String {
        let (mut stream, mut reply) = (UnixStream::connect(self.socket()).unwrap(), Vec::new());
        let _may_be_refused_early =
            stream.write_all(bytes).and(stream.shutdown(std::net::Shutdown::Write));
        let _may_be_reset = stream.read_to_end(&mut reply);
        assert!(reply.starts_with(b"counterfoil1"));
        String::from_iter(reply[18.min(reply.len())..].iter().map(|&byte| char::from(byte)))
    }
}

fn nothing_happened(key: &str) -> Request {
    let claims = Claims::One { scope: "shop".into(), key: key.into() };
    Request::Settle { claims, finding: Finding::NothingHappened, unsuited: None }
}

#[test]
fn a_change_is_made_by_the_open_store_and_recorded_with_who_asked_and_when() {
    let device = Device::new();
    device.park("a");
    let submitted = device.submit(&Request::RetryAllEffects).unwrap();
    assert!(submitted.store().is_none());
    assert_eq!(
        (&submitted.answer, device.store.health().parked_effects),
        (&Answer::Effects(1), Some(0))
    );
    submitted.acknowledge().unwrap();

    let [change] = &device.store.changes().unwrap()[..] else { panic!() };
    let user = std::os::unix::fs::MetadataExt::uid(&device.path.metadata().unwrap());
    assert_eq!((change.user_id, &*change.user_name), (Some(user), "night shift"));
    assert_eq!((change.number, change.asked_at), (1, PRESENT));
    assert_matches!(device.submit(&nothing_happened("b")), Err(ControlError::NotFound(_)));
    assert_eq!(device.changes(), ["outbox retry --all: effects: 1"]);
}

/// Settling the id's second claim too would let its work run a third time.
#[test]
fn a_request_whose_answer_was_not_shown_is_not_carried_out_again() {
    let mut device = Device::new();
    device.leave_unknown("a");
    drop(device.submit(&nothing_happened("a")).unwrap());
    device.leave_unknown("a");
    for is_running in [true, false] {
        if !is_running {
            device.store.close().unwrap();
        }
        let again = device.submit(&nothing_happened("a")).unwrap();
        assert_eq!((again.first_asked_at, again.store().is_none()), (Some(PRESENT), is_running));
        assert_matches!(again.answer, Answer::Settled { settled: 1, .. });
        if !is_running {
            again.acknowledge().unwrap();
        }
    }
    device.store = device.options.open(&device.path).unwrap();
    assert_matches!(device.store.status(&id("a")), Ok(Status::OutcomeUnknown(_)));
    assert_eq!(device.changes().len(), 1);

    device.ask(&nothing_happened("a"));
    assert_matches!(device.store.status(&id("a")), Ok(Status::NotSeen { .. }));
    assert_eq!(device.changes().len(), 2);
}

#[test]
fn after_an_hour_or_another_change_the_same_request_is_a_new_one() {
    let device = Device::new();
    for (round, comes_between) in [(0, true), (1, false)] {
        device.park(&format!("first-{round}"));
        drop(device.submit(&Request::RetryAllEffects).unwrap());
        device.park(&format!("second-{round}"));
        match comes_between {
            true => drop(device.ask(&Request::AcceptLoss)),
            false => device.clock.advance(HOUR),
        }
        device.ask(&Request::RetryAllEffects);
        assert_eq!(device.store.health().parked_effects, Some(0));
    }
}

#[test]
fn only_the_last_thousand_changes_are_kept() {
    let device = Device::new();
    (0..1003).for_each(|_| drop(device.ask(&Request::RetryAllEffects)));
    let numbers = device.store.changes().unwrap().into_iter().map(|change| change.number);
    assert!(numbers.eq((4..=1003).rev()));
}

#[test]
fn a_request_without_its_proof_changes_nothing() {
    let device = Device::new();
    device.park("a");
    let request = unstable::encode_request(Request::RetryAllEffects, "nobody").unwrap();
    assert_eq!(device.send(&request), "");
    assert_eq!((device.store.health().parked_effects, device.changes()), (Some(1), vec![]));
}

#[test]
fn a_malformed_huge_slow_or_abandoned_request_harms_nothing() {
    let device = Device::new();
    let whole = unstable::encode_request(Request::AcceptLoss, "nobody").unwrap();
    let with_length =
        |length: u32, body: &[u8]| [&whole[..12], &length.to_le_bytes(), body].concat();
    let cases = [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "not from this release"),
        (with_length(u32::MAX, &[0; 1 << 20]), "over the limit of 262144 bytes"),
        (with_length(40, &[0xff; 40]), "it is malformed"),
        (whole[..20].to_vec(), "it is cut short"),
        (Vec::new(), "it is cut short"),
    ];
    for (bytes, why) in cases {
        assert!(device.send(&bytes).contains(why), "{why}");
    }
    let stall = |sent: usize| {
        let mut stream = UnixStream::connect(device.socket()).unwrap();
        let _may_be_closed = stream.write_all(&whole[..sent % whole.len()]);
        stream
    };
    let stalled = Vec::from_iter((0..100).map(stall));
    device.park("a");
    assert_eq!(device.ask(&Request::RetryAllEffects), Answer::Effects(1));
    drop(stalled);

    let finding = Finding::Accepted(vec![0; 300 << 10]);
    let huge = Request::Settle {
        claims: Claims::All { scope: None, kind: None },
        finding,
        unsuited: None,
    };
    assert_matches!(device.submit(&huge), Err(ControlError::Store(Error::TooLarge { .. })));
    assert_eq!(device.changes(), ["outbox retry --all: effects: 1"]);
}

#[test]
fn an_application_can_turn_the_socket_off() {
    let device = Device::at("shop.db", |options| options.control_socket(false));
    assert!(!device.socket().exists());
    assert_matches!(
        device.submit(&Request::AcceptLoss),
        Err(ControlError::Store(Error::UnusableFile { reason: FileProblem::Locked, .. }))
    );
}

#[test]
fn the_socket_goes_with_the_store_and_a_dead_one_stops_nothing() {
    let mut device = Device::new();
    let old = device.store.clone();
    old.close().unwrap();
    assert!(!device.socket().exists());
    drop(UnixListener::bind(device.socket()).unwrap());
    device.store = device.options.open(&device.path).unwrap();
    drop(old);
    assert!(device.submit(&Request::AcceptLoss).unwrap().store().is_none());

    let Device { store, path, directory, .. } = device;
    drop(store);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    Store::open(path).unwrap();
}

#[test]
fn it_works_under_long_names_through_links_and_where_no_socket_can_be_made() {
    for name in [format!("{}/shop.db", "d".repeat(200)), "n".repeat(200)] {
        let mut device = Device::at(&name, |options| options);
        let link = device.directory.path().join("link");
        std::os::unix::fs::symlink(std::mem::replace(&mut device.path, link), &device.path)
            .unwrap();
        assert!(device.submit(&Request::AcceptLoss).unwrap().store().is_none());
    }
    let mut device = Device::new();
    device.store.close().unwrap();
    fs::write(device.socket(), "somebody's file").unwrap();
    device.store = device.options.open(&device.path).unwrap();
    assert!(device.submit(&Request::AcceptLoss).unwrap().store().is_none());
    device.store.close().unwrap();
    assert_eq!(fs::read(device.socket()).unwrap(), b"somebody's file");
}

#[test]
fn requests_go_on_after_a_compaction_has_replaced_the_file() {
    let device = Device::new();
    for (key, in_place) in [("a", false), ("b", true)] {
        device.park(key);
        assert_matches!(device.ask(&Request::Compact { in_place }), Answer::Compacted { .. });
        assert_eq!(device.ask(&Request::RetryAllEffects), Answer::Effects(1));
    }
    assert_eq!(device.changes().len(), 4);
}

/// Leaves the latest change as a kill right after its first record would have.
fn cut_short(device: &mut Device) {
    device.store.close().unwrap();
    let volume = unstable::file_volume(&device.path).unwrap();
    let records = unstable::records(&volume).unwrap().into_iter();
    let mut record = records.rev().find(|it| it.table == "counterfoil.changes").unwrap();
    // The stage is the last field, and a checksum of four bytes follows it.
    record.value.truncate(record.value.len() - 5);
    record.value.push(0);
    record.value = unstable::with_checksum(record.table, &record.key, &record.value).unwrap();
    unstable::put_record(&volume, record).unwrap();
    device.store = device.options.open(&device.path).unwrap();
}

#[test]
fn a_request_that_was_cut_short_settles_no_later_claim_and_claims_no_other_ending() {
    let mut device = Device::new();
    device.leave_unknown("a");
    device.ask(&nothing_happened("a"));
    cut_short(&mut device);
    device.leave_unknown("a");
    assert_matches!(device.ask(&nothing_happened("a")), Answer::Settled { settled: 1, .. });
    let Ok(Status::OutcomeUnknown(later)) = device.store.status(&id("a")) else { panic!() };

    cut_short(&mut device);
    device.store.raw().settle(&later, 1, &mut |_| Ok(Outcome::rejected("jammed", ())?)).unwrap();
    assert_matches!(device.submit(&nothing_happened("a")), Err(ControlError::NotFound(_)));
    assert_eq!(device.changes().len(), 1);
}

#[test]
fn a_tool_that_is_slow_to_show_its_answer_holds_up_no_other() {
    let device = Device::new();
    let slow = device.submit(&Request::AcceptLoss).unwrap();
    device.park("a");
    assert_eq!(device.ask(&Request::RetryAllEffects), Answer::Effects(1));
    slow.acknowledge().unwrap();
    assert_eq!(device.changes().len(), 2);
}
