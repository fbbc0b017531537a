//! The tool's commands beside `inventory serve`, as real processes.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use counterfoil::{Lease, Operation, OperationId, Store};
use serde_json::json;

use crate::daemon::{Process, Server, eventually, peek};
use crate::support::{Place, Ran, additions};
use crate::tool::json_of;

const NOBODY: u32 = 65_534;

/// A closed store with a parked effect in each of 50 lanes, and 50 claims whose outcome is unknown.
/// Returns the effects' ids.
fn with_open_work(place: &Place) -> Vec<String> {
    place.write("input", additions(0..50));
    place.run("inventory apply shop.db input --forward later").succeeded();
    let store = Store::open(place.path("shop.db")).unwrap();
    for number in 0..50 {
        let id =
            OperationId::new(format!("bank-{}", number % 10), format!("refund-{number}")).unwrap();
        drop(
            store
                .begin(Operation::<i64>::new(id, "refund", ()), Lease::new(Duration::ZERO))
                .unwrap(),
        );
    }
    let park = |effect: counterfoil::Effect| {
        store.park_effect(&effect, "422").map(|()| effect.id().to_string())
    };
    store.lanes().unwrap().map(|effect| effect.and_then(park).unwrap()).collect()
}

/// Each command that changes a store, with the start of its record. They differ from round to round.
fn commands(round: usize, effects: &[String]) -> Vec<(String, String)> {
    let [retried, dropped] = [&effects[2 * round], &effects[2 * round + 1]];
    let same = |command: String| (command.clone(), command);
    let (scope, key) = (format!("bank-{round}"), format!("refund-{round}"));
    vec![
        same(format!("outbox retry {retried}")),
        same(format!("outbox drop {dropped}")),
        (
            format!("claims settle {scope} {key} --accepted 7"),
            format!("claims settle {scope:?} {key:?} --accepted"),
        ),
        (
            format!("claims settle-all --scope {scope} --expired"),
            format!("claims settle-all --expired --scope {scope:?}"),
        ),
        same("clock --vouch".to_owned()),
        same(format!("policy --keep-compact {}s", 86_400 * (40 + round))),
        same("sweep".to_owned()),
        same(format!("compact{}", ["", " --in-place"][round % 2])),
        same("accept-loss".to_owned()),
    ]
}

fn on_the_store(command: &str) -> String {
    let (name, rest) = command.split_once(' ').unwrap_or((command, ""));
    format!("counterfoil {name} shop.db {rest}")
}

/// Posts new operations until `is_done`, retrying each until it is answered. Returns their number.
fn load(url: &RwLock<String>, is_done: &AtomicBool) -> u64 {
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let body = json!({ "kind": "adjust", "item": "load", "delta": 1 }).to_string();
    let post = |number: &u64| {
        eventually(|| {
            let request = agent.post(format!("{}/v1/operations", url.read().unwrap()));
            let request =
                request.header("authorization", "Bearer a2").content_type("application/json");
            request.header("idempotency-key", format!("load-{number}")).send(&body).is_ok()
        });
    };
    (1..).inspect(post).find(|_| is_done.load(SeqCst)).unwrap()
}

/// Runs `operate` beside a server under load, and gives it a way to kill and restart that server.
fn beside_a_server(place: &Place, operate: impl FnOnce(&dyn Fn())) {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let server = Mutex::new(Some(Server::start(place, "shop.db")));
    let url = RwLock::new(server.lock().unwrap().as_ref().unwrap().url.clone());
    let restart = || {
        let mut server = server.lock().unwrap();
        *server = None;
        // The tool may have opened the store meanwhile, which ends by itself.
        eventually(|| Store::open(place.path("shop.db")).is_ok());
        *url.write().unwrap() = server.insert(Server::start(place, "shop.db")).url.clone();
    };
    let is_done = AtomicBool::new(false);
    let posted = std::thread::scope(|scope| {
        let (loader, done) = (scope.spawn(|| load(&url, &is_done)), Done(&is_done));
        operate(&restart);
        drop(done);
        loader.join().unwrap()
    });
    assert_eq!(server.into_inner().unwrap().unwrap().terminate(), Some(0));
    assert_eq!(place.total("shop.db"), 50 + posted);
    place.run("counterfoil verify shop.db").succeeded();
}

fn recorded(place: &Place) -> Vec<String> {
    place.run("counterfoil changes shop.db --json").succeeded().column("request")
}

#[test]
fn every_command_works_beside_a_busy_server_and_cures_what_health_names() {
    let place = Place::new();
    let effects = with_open_work(&place);
    beside_a_server(&place, |_| {
        let health = place.run("counterfoil health shop.db").ended(1, "").stdout;
        assert!(
            health.contains("50 effects are parked")
                && health.contains("50 claims have an unknown")
        );
        assert!(health.contains("To send them again: counterfoil outbox shop.db retry --all"));
        for (command, _) in commands(0, &effects) {
            place.run(&format!("SUDO_USER=operator {}", on_the_store(&command))).succeeded();
        }
        assert_eq!(json_of(&place, "policy shop.db")["keep_compact_seconds"], 40.0 * 86_400.0);
        assert_eq!(json_of(&place, "clock shop.db")["vouched"], true);
        assert_eq!(json_of(&place, "get shop.db bank-0 refund-0")["result"], 7);
        let [health] = &place.run("counterfoil health shop.db --json").ended(1, "").lines()[..]
        else {
            panic!()
        };
        assert_eq!([&health["parked_effects"], &health["unknown_outcomes"]], [48, 45]);
        assert_eq!(health["concerns"][0]["concern"], "parked-effects");
        let list = |id: &str| place.run(&format!("counterfoil outbox shop.db list {id} --json"));
        assert_eq!(list(&effects[0]).succeeded().column("parked"), ["null"]);
        list(&effects[1]).ended(1, "no effect has the id");

        assert_eq!(json_of(&place, "outbox shop.db retry --all"), json!({ "retried": 48 }));
        assert_eq!(json_of(&place, "claims shop.db settle-all --nothing-happened")["claims"], 45);
        assert!(place.run("counterfoil health shop.db").succeeded().stdout.contains("is well"));
    });
    let changes = place.run("counterfoil changes shop.db --json");
    assert_eq!(
        changes.column("request")[..9],
        Vec::from_iter(commands(0, &effects).into_iter().map(|it| it.1))
    );
    assert_eq!(changes.column("user")[..9], ["operator"; 9]);
    assert_eq!(place.files(), ["input", "log", "shop.db"]);
    place.run("counterfoil health missing.db").ended(2, "no such store");
}

#[test]
fn with_either_side_killed_at_random_each_change_is_made_and_recorded_once() {
    let (place, mut random) = (Place::new(), fastrand::Rng::with_seed(1));
    let effects = with_open_work(&place);
    let (rounds, mut wanted) =
        (if std::env::var_os("FAULTS").is_some() { 10 } else { 3 }, Vec::new());
    beside_a_server(&place, |restart| {
        let started = Instant::now();
        place
            .run("counterfoil outbox shop.db drop 00000000-0000-0000-0000-000000000000")
            .ended(1, "no effect");
        let usual = started.elapsed();
        for (command, record) in (0..rounds).flat_map(|round| commands(round, &effects)) {
            let command = format!("exec {} --json", on_the_store(&command));
            let mut tool = place.command(&command);
            let mut tool =
                Process(tool.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
            // This only spreads the kills over the tool's life.
            std::thread::sleep(usual.mul_f64(2.0 * random.f64()));
            if random.u8(..3) == 0 {
                restart()
            } else {
                tool.0.kill().unwrap()
            }
            let mut shown = String::new();
            std::io::Read::read_to_string(tool.0.stdout.as_mut().unwrap(), &mut shown).unwrap();
            // An operator runs it again unless it has shown its answer.
            if shown.is_empty() {
                place.run(&command).succeeded();
            }
            wanted.push(record);
        }
    });
    assert_eq!(recorded(&place), wanted);
    let health = peek(&place, "shop.db", |store| Ok(store.health())).unwrap();
    let rounds = rounds as u64;
    assert_eq!(
        (health.parked_effects, health.unknown_outcomes),
        (Some(50 - 2 * rounds), Some(50 - 5 * rounds))
    );
    assert_eq!(peek(&place, "shop.db", Store::effect_count), Some(50 - rounds));
}

#[test]
#[ignore = "it needs root"]
fn as_other_users_whoever_may_write_the_file_may_ask_and_nobody_else() {
    let place = Place::new();
    with_open_work(&place);
    // The build's own directory may be closed to other users.
    fs::copy(env!("CARGO_BIN_EXE_counterfoil"), place.path("tool")).unwrap();
    fs::set_permissions(place.path(""), Permissions::from_mode(0o755)).unwrap();
    let as_nobody = |arguments: &str| {
        let mut tool = Command::new(place.path("tool"));
        Ran::of(tool.args(arguments.split(' ')).current_dir(place.path("")).uid(NOBODY).gid(NOBODY))
    };
    let set_mode =
        |mode| fs::set_permissions(place.path("shop.db"), Permissions::from_mode(mode)).unwrap();
    beside_a_server(&place, |_| {
        set_mode(0o644);
        assert!(as_nobody("health shop.db").ended(1, "").stdout.contains("50 effects are parked"));
        as_nobody("outbox shop.db retry --all").ended(2, "Permission denied");
        assert_eq!(recorded(&place), [""; 0]);

        std::os::unix::fs::chown(place.path("shop.db"), None, Some(NOBODY)).unwrap();
        set_mode(0o664);
        as_nobody("outbox shop.db retry --all").ended(0, "effects retried: 50");
        as_nobody("compact shop.db").succeeded();
    });
    assert_eq!(place.run("counterfoil changes shop.db --json").column("user_id"), ["65534"; 2]);
    assert_eq!(place.path("shop.db").metadata().unwrap().uid(), 0);
}

#[test]
#[ignore = "it needs mounts"]
fn with_mounts_it_works_from_a_container_that_shares_only_the_directory() {
    let (place, container) = (Place::new(), Place::new());
    with_open_work(&place);
    let inside = |mount: &str, command: &str| {
        let (from, to) = (place.path(""), container.path(""));
        let (from, to) = (from.display(), to.display());
        let script =
            format!("mount --bind {from} {to} && {mount} cd {to} && counterfoil {command}");
        place.run(&format!("unshare -rmnpf sh -c '{script}'"))
    };
    beside_a_server(&place, |_| {
        let read_only = format!("mount -o remount,bind,ro {} &&", container.path("").display());
        inside(&read_only, "outbox shop.db retry --all").ended(2, "Read-only");
        inside("", "outbox shop.db retry --all").ended(0, "effects retried: 50");
    });
    assert_eq!(recorded(&place), ["outbox retry --all"]);
}
