//! A sound file with every kind of record in it, and what it answers.

use anyhow::Result;
use counterfoil::{
    Begun, Clock, Epoch, Lease, ManualClock, Options, Receipt, Status, Sweeping, Timestamp, Verdict,
};

use crate::auditor::{EFFECTS, id};
use crate::daemon::{Action, Daemon, HOUR, Request, dated_key};

pub const LAST_COMMIT: usize = 5;

/// How the last process left the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Left {
    Closed,
    Crashed,
    CrashedAfterAMarker,
}

pub struct Original {
    pub bytes: Vec<u8>,
    /// The file some commits before.
    pub earlier: Vec<u8>,
    options: Options,
    now: Timestamp,
    pub epoch: Epoch,
    /// The last commit has no second copy yet.
    pub may_fall_back: bool,
    pub answers: Vec<(Request, Option<Receipt>)>,
    /// The key under each revision.
    pub rows: Vec<String>,
    pub claims: Vec<Request>,
    /// Each is the only one in its lane, and its body is that lane's name.
    pub effects: Vec<String>,
}

impl Original {
    pub fn new(seed: u64, left: Left) -> Result<Self> {
        let mut daemon = Daemon::new(seed, [32, 128][seed as usize % 2]);
        let (mut requests, mut claims, mut effects, mut earlier) = (vec![], vec![], vec![], vec![]);
        daemon.act(&Action::SetPolicy(3 * HOUR))?;
        for round in 0..16 {
            let (wall, store) = (daemon.clock.wall(), daemon.open()?);
            let claim =
                Request { noise: 400, ..Request::new(format!("claim-{round}"), Verdict::Accepted) };
            assert!(matches!(store.begin(claim.operation(), Lease::new(HOUR))?, Begun::Claimed(_)));
            claims.push(claim);

            let (lane, emitter) =
                (format!("lane-{round}"), Request::new(format!("emit-{round}"), Verdict::Accepted));
            daemon.auditor.sending(&emitter.key, wall);
            store.execute(emitter.operation(), |tx| {
                tx.emit(&lane, lane.repeat(60))?;
                emitter.handle(tx)
            })?;
            effects.push(lane);
            requests.push(emitter);

            let mut batch =
                Vec::from_iter((0..8).map(|n| Request::new(dated_key(wall, n), Verdict::Accepted)));
            batch.extend((0..12).map(|n| Request {
                noise: 60,
                ..Request::new(format!("key-{round}-{n}"), Verdict::Accepted)
            }));
            batch.push(Request::new(format!("review-{round}"), Verdict::NeedsReview));
            let resolves = Some(format!("review-{}", round / 2));
            batch.push(Request {
                resolves,
                ..Request::new(format!("fix-{round}"), Verdict::Accepted)
            });
            requests.extend(batch.clone());
            for action in [Action::Send(batch), Action::Wait(HOUR * 3 / 4), Action::Close] {
                daemon.act(&action)?;
            }
            if round == 14 {
                earlier = daemon.disk.world().bytes();
            }
        }
        // Three in a row, so that stale copies of the newest pages lie about in the file.
        for commit in 0..3 {
            let batch = Vec::from_iter(
                (0..LAST_COMMIT)
                    .map(|n| Request::new(format!("last-{commit}-{n}"), Verdict::Accepted)),
            );
            requests.extend(batch.clone());
            daemon.act(&Action::Send(batch))?;
        }
        let store = daemon.open()?;
        let receipt = |request: &Request| match store.status(&id(&request.key)).unwrap() {
            Status::Recorded(found) => Some(found.receipt),
            _ => None,
        };
        let answers = requests.into_iter().map(|it| (it.clone(), receipt(&it))).collect();
        let rows = store
            .snapshot()?
            .range(EFFECTS, ..)
            .map(|row| Ok(row?.1.value))
            .collect::<Result<_>>()?;
        let epoch = store.snapshot()?.epoch();
        match left {
            Left::Closed => _ = daemon.act(&Action::Close)?,
            Left::Crashed => {}
            Left::CrashedAfterAMarker => daemon.kill_after_a_marker(),
        }
        Ok(Self {
            bytes: daemon.disk.world().bytes(),
            earlier,
            options: daemon.options.clone().sweeping(Sweeping::Never),
            now: daemon.clock.wall(),
            epoch,
            may_fall_back: left == Left::Crashed,
            answers,
            rows,
            claims,
            effects,
        })
    }

    /// Options with a clock of their own, which stands where the file was left.
    pub fn options(&self) -> (Options, ManualClock) {
        let clock = ManualClock::new(self.now);
        (self.options.clone().clock(clock.clone()), clock)
    }
}
