//! Daemons on disks that fill up or fail, with nobody to restart them.

use std::fs;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::daemon::{Server, eventually};
use crate::support::Place;

const CLIENTS: u64 = 8;

/// Clients send each operation until it is accepted. `trouble` is called once they are under way and
/// returns what ends it, which is called once they have been turned away for a while.
fn every_operation_applies_once<End: FnOnce()>(server: &Server, trouble: impl FnOnce() -> End) {
    let [sent, refused, last] = [0, 0, u64::MAX].map(AtomicU64::new);
    let client = || {
        while let Ok(number) =
            sent.fetch_update(SeqCst, SeqCst, |it| (it < last.load(SeqCst)).then_some(it + 1))
        {
            eventually(|| {
                let answer = server
                    .post(&format!("key-{number}"), r#"{"kind":"adjust","item":"bolt","delta":1}"#);
                assert!(
                    answer.status < 300
                        || (answer.status == 503 && answer.headers.contains_key("retry-after")),
                    "{answer:?}"
                );
                refused.fetch_add((answer.status == 503).into(), SeqCst);
                answer.status < 300
            });
        }
    };
    std::thread::scope(|scope| {
        (0..CLIENTS).for_each(|_| drop(scope.spawn(client)));
        eventually(|| sent.load(SeqCst) > 200);
        let end = trouble();
        eventually(|| refused.load(SeqCst) > 100);
        end();
        last.store(sent.load(SeqCst) + 200, SeqCst);
    });
    assert_eq!(server.get("/v1/items/bolt").body["quantity"], sent.load(SeqCst));
}

#[test]
fn serve_resumes_after_a_spell_of_failing_syncs() {
    let place = Place::new();
    let server = Server::start(&place, "failing --simulated-disk");
    every_operation_applies_once(&server, || {
        place.write("failing", "");
        || fs::remove_file(place.path("failing")).unwrap()
    });
    assert_eq!(server.terminate(), Some(0));
}

/// Runs a test of this file again, where it may mount filesystems that nobody else sees. Says whether this
/// is that run.
fn may_mount(test: &str) -> bool {
    if std::env::var_os("MAY_MOUNT").is_some() {
        return true;
    }
    let mut again = std::process::Command::new("unshare");
    again
        .arg("-rm")
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", test])
        .env("MAY_MOUNT", "1");
    let ran = crate::support::Ran::of(&mut again);
    assert!(ran.stdout.contains("1 passed"), "{ran:?}");
    false
}

#[test]
#[ignore = "needs unshare, and leave to mount"]
fn with_mounts_serve_resumes_after_its_filesystem_has_been_full() {
    if !may_mount("resuming::with_mounts_serve_resumes_after_its_filesystem_has_been_full") {
        return;
    }
    let place = Place::new();
    place.run("mkdir small && mount -t tmpfs -o size=12m tmpfs small").succeeded();
    fill_and_free(&place);
}

/// Serves from the filesystem at `small` while it fills up and is freed, and then unmounts it.
fn fill_and_free(place: &Place) {
    let server = Server::start(place, "small/shop.db");
    every_operation_applies_once(&server, || {
        place.run("cat /dev/zero > small/filler").ended(1, "No space left");
        // A filesystem may hold back some room for a while after a large write has failed.
        place.run("for n in 1 2 3; do sync -f small; cat /dev/zero >> small/filler; done");
        || fs::remove_file(place.path("small/filler")).unwrap()
    });
    assert_eq!(server.terminate(), Some(0));
    let checks = "counterfoil compact small/shop.db && counterfoil verify small/shop.db";
    place.run(&format!("{checks} && umount small")).succeeded();
}

#[test]
#[ignore = "needs root, loop devices, btrfs-progs, exfatprogs and exfat-fuse"]
fn on_loop_devices_serve_resumes_after_its_filesystem_has_been_full() {
    let filesystems = [
        "truncate -s 40M disk && mkfs.ext4 -q -m 0 disk && mount -o loop disk small",
        "truncate -s 128M disk && mkfs.btrfs -q disk && mount -o loop disk small",
        "truncate -s 40M disk && mkfs.exfat disk && loop=$(losetup -f --show disk) \
         && mount.exfat-fuse $loop small && losetup -d $loop",
    ];
    for mount in filesystems {
        println!("{mount}");
        let place = Place::new();
        place.run(&format!("mkdir small && {mount}")).succeeded();
        fill_and_free(&place);
    }
}

#[test]
#[ignore = "needs unshare, and leave to mount"]
fn with_mounts_a_file_that_cannot_be_replaced_fails_only_its_compaction() {
    if !may_mount("resuming::with_mounts_a_file_that_cannot_be_replaced_fails_only_its_compaction")
    {
        return;
    }
    let place = Place::new();
    counterfoil::Store::open(place.path("shop.db")).unwrap().close().unwrap();
    place.run("touch bound.db && mount --bind shop.db bound.db").succeeded();
    let store = counterfoil::Store::open(place.path("bound.db")).unwrap();
    assert!(matches!(
        store.compact(counterfoil::Compaction::Rewrite),
        Err(counterfoil::Error::Io(_))
    ));
    store.compact(counterfoil::Compaction::InPlace).and_then(|()| store.close()).unwrap();
    assert_eq!(place.files(), ["bound.db", "shop.db"]);
    drop(store);
    place.run("umount bound.db").succeeded();
}

#[test]
#[ignore = "needs unshare, and leave to mount"]
fn with_mounts_an_old_file_is_read_on_a_full_filesystem_and_converted_once_there_is_room() {
    if !may_mount(
        "resuming::with_mounts_an_old_file_is_read_on_a_full_filesystem_and_converted_once_there_is_room",
    ) {
        return;
    }
    let place = Place::with_fixture("format-1/crashed.redb");
    place
        .run("mkdir small && mount -t tmpfs -o size=12m tmpfs small && cp shop.db small")
        .succeeded();
    place.run("cat /dev/zero > small/filler").ended(1, "No space left");
    place
        .run("counterfoil upgrade small/shop.db")
        .ended(2, "bytes of free space on its disk, which has 0");
    place.run("counterfoil verify small/shop.db && cmp shop.db small/shop.db").succeeded();
    assert_eq!(place.run("rm small/filler && ls -A small").succeeded().stdout, "shop.db\n");
    place.run("counterfoil upgrade small/shop.db").ended(0, "now has format 3");
    place.run("counterfoil verify small/shop.db && umount small").succeeded();
}
