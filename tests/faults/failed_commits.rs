//! What callers see during a commit, and after one that fails.

use std::io::{self, ErrorKind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use counterfoil::unstable::{self, Disk, Draft, MemoryVolume, Volume};
use counterfoil::{CommitMode, Error, Options, Retry, Status, Sweeping, Verdict};
use futures_executor::block_on;

use crate::auditor::id;
use crate::daemon::{Daemon, Request};
use crate::disk::Fault;

#[test]
fn a_full_disk_gives_outcome_unknown_to_the_whole_group_and_halts_the_store() {
    let mut daemon = Daemon::new(0, CommitMode::OnePhase, 8);
    let store = daemon.open().unwrap();
    let send = |store: &counterfoil::Store, requests: &[Request]| {
        store
            .execute_batch(requests.iter().map(Request::operation), |at, tx| {
                requests[at].handle(tx)
            })
            .unwrap()
    };
    let [earlier, new] = ["earlier", "new"].map(|key| Request::new(key, Verdict::Accepted));
    send(&store, std::slice::from_ref(&earlier)).remove(0).unwrap();

    daemon.disk.arm(0, Fault::DiskFull);
    // The duplicate and the mismatch would each tell of a receipt that may not exist.
    for answer in send(&store, &[new.clone(), new.clone(), Request { payload: 1, ..new.clone() }]) {
        let error = answer.unwrap_err();
        let Error::OutcomeUnknown(cause) = &error else { panic!("{error:?}") };
        assert!(
            matches!(&**cause, Error::Io(io) if io.kind() == ErrorKind::StorageFull),
            "{cause:?}"
        );
        assert_eq!(error.retry(), Retry::AfterReopen);
    }
    assert!(matches!(store.status(&id("new")), Err(Error::Halted(_))));
    assert!(matches!(send(&store, std::slice::from_ref(&new))[0], Err(Error::Halted(_))));

    daemon.kill();
    let store = unstable::open_on(&daemon.options.verify_on_open(true), daemon.disk).unwrap();
    let replayed: Vec<_> =
        send(&store, &[earlier, new]).into_iter().map(|it| it.unwrap().is_replay()).collect();
    assert_eq!((replayed, store.snapshot().unwrap().revision().get()), (vec![true, false], 2));
}

/// Once set, tells of each sync and holds it until released.
type Gate = Arc<Mutex<Option<(Sender<()>, Receiver<()>)>>>;

#[derive(Debug)]
struct Gated<T>(T, Gate);

impl Volume for Gated<MemoryVolume> {
    fn open(&self, writable: bool) -> io::Result<Option<Arc<dyn Disk>>> {
        Ok(self.0.open(writable)?.map(|disk| Arc::new(Gated(disk, self.1.clone())) as _))
    }

    fn draft(&self) -> io::Result<Box<dyn Draft>> {
        self.0.draft()
    }

    fn sync_name(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Disk for Gated<Arc<dyn Disk>> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.read(offset, out)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(offset, bytes)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.0.resize(size)
    }

    fn sync(&self) -> io::Result<()> {
        if let Some((syncing, released)) = self.1.lock().unwrap().take() {
            syncing.send(()).unwrap();
            released.recv().unwrap_err();
        }
        Ok(())
    }
}

#[test]
fn nothing_is_shown_until_the_sync_has_returned() {
    let gate = Gate::default();
    let options = Options::new().sweeping(Sweeping::Never);
    let store = unstable::open_on(&options, Gated(MemoryVolume::default(), gate.clone())).unwrap();
    let ((syncing, is_syncing), (release, released)) = (channel(), channel());
    *gate.lock().unwrap() = Some((syncing, released));

    let send = || {
        let request = Request::new("a", Verdict::Accepted);
        store.execute_async(request.clone().operation(), move |tx| request.handle(tx))
    };
    let mut first = send();
    is_syncing.recv().unwrap();
    let mut duplicate = send();
    assert!(matches!(store.status(&id("a")), Ok(Status::NotSeen { .. })));
    assert_eq!((store.snapshot().unwrap().revision().get(), store.counters().first_seen), (0, 0));
    for pending in [&mut first, &mut duplicate] {
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        assert!(std::pin::Pin::new(pending).poll(&mut context).is_pending());
    }

    drop(release);
    assert_eq!(block_on(first).unwrap().receipt(), block_on(duplicate).unwrap().receipt());
}
