//! The methods of the typed handle that need no types: health, retention, the date, the outbox,
//! damage and backups. Each is documented here, where users look for it, and implemented in `raw`.

use std::ops::RangeInclusive;
use std::path::Path;

use super::store::Store;
#[cfg(doc)]
use crate::Access;
#[cfg(doc)]
use crate::Error;
#[cfg(doc)]
use crate::Options;
use crate::clock::{ClockReport, Timestamp};
use crate::engine::upkeep::compaction::Compaction;
use crate::error::Result;
use crate::model::{Loss, LostRows, Policy, Revision, Space, Stats, SweepReport};
use crate::raw::health::Health;
use crate::raw::transfer::Overwrite;
use crate::records::changes::record::Change;
use crate::records::kind::Verification;
use crate::records::outbox::effect::{Effect, EffectId};
use crate::records::receipts::retention::stage::Ages;
use crate::records::refusals::record::RefusedRetry;

impl Store {
    /// How the store is faring, in any condition. It reads a few pages, writes nothing and waits
    /// for no handler, sync or compaction, so a daemon can poll it.
    ///
    /// ```
    /// use counterfoil::{Condition, Store};
    ///
    /// let health = Store::open_in_memory()?.health();
    /// assert_eq!((health.condition, health.unknown_outcomes), (Condition::Running, Some(0)));
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    #[must_use]
    pub fn health(&self) -> Health {
        self.0.health()
    }

    /// The last 256 ids, or fewer if they are long, whose retries were mismatches or expired under
    /// [`Options::explain_refusals`](crate::Options::explain_refusals), the latest first.
    ///
    /// A refusal causes no write. It is saved with later commits and when the store closes, so a
    /// crash may lose the latest, and another process sees them only from then on. Upkeep drops
    /// those older than the default window.
    #[must_use]
    pub fn refusals(&self) -> Vec<RefusedRetry> {
        self.0.refusals()
    }

    /// The retention policy, as stored in the file.
    ///
    /// # Errors
    ///
    /// Only those that every method has.
    pub fn policy(&self) -> Result<Policy> {
        self.0.policy()
    }

    /// Changes the stored policy, and returns it as it now stands. It applies to the receipts
    /// that are already there too; what has expired stays expired. This is allowed even when the
    /// disk budget is used up.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::Error::Invalid) if a window is zero or shorter than the time for which
    /// detail is kept; [`CommitUncertain`](crate::Error::CommitUncertain) if the commit fails.
    pub fn update_policy(&self, update: impl FnOnce(Policy) -> Policy) -> Result<Policy> {
        self.0.update_policy(Box::new(update))
    }

    /// Applies the policy to everything that is due now, in short steps that let other work in.
    /// A store does this [by itself](crate::Sweeping) unless told not to.
    ///
    /// # Errors
    ///
    /// Those of the [archive](crate::Options::archive), or of a read or a commit. The steps
    /// before the error stand, and the store is sound.
    pub fn sweep(&self, ages: Ages) -> Result<SweepReport> {
        self.0.sweep(ages)
    }

    /// What [`sweep`](Self::sweep) would do now. It changes nothing.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn sweep_dry_run(&self, ages: Ages) -> Result<SweepReport> {
        self.0.sweep_dry_run(ages)
    }

    /// Shrinks the file to what is live. Sweeps only free pages for reuse, so this is for when
    /// the store has become smaller for good. Operations wait until it ends.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::Error::Busy), [`Damaged`](crate::Error::Damaged) or
    /// [`Io`](crate::Error::Io); or [`Invalid`](crate::Error::Invalid) for a rewrite of a file that
    /// has a redb table of somebody else's. The store goes on as it was, unless the disk has failed
    /// for good. No failure or crash loses anything.
    pub fn compact(&self, how: Compaction) -> Result<()> {
        self.0.compact(how)
    }

    /// What the store holds, by stage. It reads the open work and what is due for a sweep.
    /// For figures to poll, see [`space`](Self::space) and
    /// [`counters`](Self::counters).
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn stats(&self) -> Result<Stats> {
        self.0.stats()
    }

    /// How much of its disk the store takes. It reads a few pages, whatever the store's size, so a
    /// daemon can poll it.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::Error::Io), or [`Recovering`](crate::Error::Recovering) if it has to commit to
    /// measure, as after a repair, and that fails.
    pub fn space(&self) -> Result<Space> {
        self.0.space()
    }

    /// The store's time and its date beside the wall clock, and whether that has misbehaved.
    ///
    /// # Errors
    ///
    /// Only [`Reentrant`](crate::Error::Reentrant).
    pub fn clock(&self) -> Result<ClockReport> {
        self.0.clock()
    }

    /// Tells the store that the wall clock is right now, as when NTP or GPS has synchronised. That
    /// ends any [doubt](ClockReport::doubt), and ages no receipt. It is one small commit, so once
    /// after each boot is enough.
    ///
    /// ```
    /// # use counterfoil::{DateDoubt, ManualClock, Options, Timestamp};
    /// let clock = ManualClock::new(Timestamp::from_unix_millis(4_080_000_000_000));
    /// let store = Options::new().clock(clock.clone()).open_in_memory()?;
    /// clock.set_wall(Timestamp::from_unix_millis(1_800_000_000_000));
    /// assert_eq!(store.clock()?.doubt, Some(DateDoubt::JumpedBack));
    /// store.vouch_for_date()?;
    /// assert_eq!(store.clock()?.doubt, None);
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::Error::Invalid) if the clock reads before 2020;
    /// [`CommitUncertain`](crate::Error::CommitUncertain) if the commit fails.
    pub fn vouch_for_date(&self) -> Result<()> {
        self.0.vouch_for_date()
    }

    /// **Gives up the guarantee** for the keys that a fast clock has dated within these
    /// [blocked dates](ClockReport::blocked_dates): if one was forgotten, or lost in a restore, its
    /// retry runs again. In return, new work runs when those dates come. No date that has passed is
    /// lifted.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::Error::Invalid) unless the date [is vouched for](ClockReport::is_vouched);
    /// [`CommitUncertain`](crate::Error::CommitUncertain) if the commit fails.
    pub fn lift_dates(&self, dates: RangeInclusive<Timestamp>) -> Result<()> {
        self.0.lift_dates(dates)
    }

    /// A new [dated key](crate::DatedKeys) that this store will take: a UUIDv7 of its
    /// [best date](ClockReport::date), or of the first one after that which is not blocked. If its
    /// clock has never been set, and its policy allows, it is an opaque UUIDv4, which no store will
    /// take for stale.
    ///
    /// A check among its random bits lets any store trust its date, with no setting.
    ///
    /// Early in a boot, this waits until the system has randomness.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::Error::Io) if the system has none.
    pub fn generate_key(&self) -> Result<String> {
        self.0.generate_key()
    }

    /// How many effects are in the outbox. It reads none of them.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn effect_count(&self) -> Result<u64> {
        self.0.effect_count()
    }

    /// The first effect of each lane that has any, by the lanes' names, from one snapshot.
    /// Those that a relay has parked are among them. It ends after an error.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io), as an item.
    pub fn lanes(&self) -> Result<impl Iterator<Item = Result<Effect>> + Send + use<>> {
        self.0.lanes()
    }

    /// The effects of one lane, in order, from one snapshot. It ends after an error.
    ///
    /// # Errors
    ///
    /// As [`lanes`](Self::lanes).
    pub fn effects(
        &self,
        lane: &str,
    ) -> Result<impl Iterator<Item = Result<Effect>> + Send + use<>> {
        self.0.effects(lane)
    }

    /// The effects that are parked, from one snapshot. It ends after an error.
    ///
    /// The first call after an open reads the whole outbox. Later ones read at most the first effect
    /// of each lane, unless an effect behind a first one is parked.
    ///
    /// # Errors
    ///
    /// As [`lanes`](Self::lanes).
    pub fn parked_effects(&self) -> Result<impl Iterator<Item = Result<Effect>> + Send + use<>> {
        self.0.parked_effects()
    }

    /// The effect with this id, if it is still in the outbox. It may read the whole outbox.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn effect(&self, id: EffectId) -> Result<Option<Effect>> {
        self.0.effect(id)
    }

    /// The last 1,000 changes that operators have asked for through the `counterfoil` tool, the newest
    /// first.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io).
    pub fn changes(&self) -> Result<Vec<Change>> {
        self.0.changes()
    }

    /// Takes effects that the program has delivered itself out of the outbox, in one commit. One that is
    /// no longer there is passed over. This is allowed even when the disk budget is used up.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged) or [`Io`](crate::Error::Io), with nothing changed;
    /// [`CommitUncertain`](crate::Error::CommitUncertain) if the commit fails.
    pub fn confirm_effects(&self, effects: &[Effect]) -> Result<()> {
        self.0.confirm_effects(effects)
    }

    /// Gives up an effect. The rest of its lane goes on. A relay that is already sending that lane may still
    /// deliver it.
    ///
    /// # Errors
    ///
    /// As [`confirm_effects`](Self::confirm_effects).
    pub fn drop_effect(&self, effect: &Effect) -> Result<()> {
        self.0.drop_effect(effect)
    }

    /// Holds back an effect, and so the rest of its lane. Up to 500 characters of the reason
    /// are kept.
    ///
    /// # Errors
    ///
    /// As [`confirm_effects`](Self::confirm_effects).
    pub fn park_effect(&self, effect: &Effect, reason: &str) -> Result<()> {
        self.0.park_effect(effect, reason)
    }

    /// Lets a parked effect be delivered again.
    ///
    /// # Errors
    ///
    /// As [`confirm_effects`](Self::confirm_effects).
    pub fn retry_effect(&self, effect: &Effect) -> Result<()> {
        self.0.retry_effect(effect)
    }

    /// Checks every page and every record, and the index against the receipts, while work goes on.
    ///
    /// A store that is open for writing then repairs what was found, with its next call or within a
    /// second. Damage that is found early can be repaired from records that are still sound.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::Error::Io). Damage is a finding, not an error.
    pub fn verify(&self) -> Result<Verification> {
        self.0.verify()
    }

    /// The ranges in which damage has taken rows. A row that is not there reads as
    /// [`Damaged`](crate::Error::Damaged) in them, as does a scan across one. Writing a row is
    /// allowed, and keys that are removed are no longer lost.
    ///
    /// # Errors
    ///
    /// Only those that every method has.
    pub fn lost_rows(&self) -> Result<Vec<LostRows>> {
        self.0.lost_rows()
    }

    /// Lets the rows that are not there read as absent again, in one of the
    /// [ranges](Self::lost_rows). First write back those that you can get from elsewhere.
    ///
    /// # Errors
    ///
    /// [`CommitUncertain`](crate::Error::CommitUncertain) if the commit fails.
    pub fn clear_lost_rows(&self, rows: &LostRows) -> Result<()> {
        self.0.clear_lost_rows(rows)
    }

    /// Accepts all that damage has taken for good, and returns the [`Loss`] that this ends, if there
    /// was one. Lost rows then read as absent, and effects that have lost their bodies are dropped.
    ///
    /// It **gives up the guarantee** for ids that are lost without trace: a retry under an opaque key
    /// runs again. A dated key from before the loss is expired.
    ///
    /// # Errors
    ///
    /// [`CommitUncertain`](crate::Error::CommitUncertain) if the commit fails.
    pub fn accept_loss(&self) -> Result<Option<Loss>> {
        self.0.accept_loss()
    }

    /// Writes one snapshot to a new file while work goes on, and returns its revision.
    ///
    /// The file appears whole or not at all, and only its owner can read it. It can be opened
    /// [read-only](Access::ReadOnly) as it is, and [restored](Options::restore). If it is opened
    /// for writing instead, that starts a new epoch too.
    ///
    /// # Errors
    ///
    /// [`Error::UnusableFile`] if `to` exists or is in use; [`Error::Damaged`] if a record of this
    /// store is; [`Error::Io`].
    pub fn backup(&self, to: impl AsRef<Path>, overwrite: Overwrite) -> Result<Revision> {
        self.0.backup(to.as_ref(), overwrite)
    }

    /// As [`export`](Self::export), to a file that appears whole or not at all, and that only
    /// its owner can read.
    ///
    /// # Errors
    ///
    /// As [`backup`](Self::backup).
    #[cfg(feature = "export")]
    pub fn export_to_file(&self, to: impl AsRef<Path>, overwrite: Overwrite) -> Result<Revision> {
        self.0.export_to_file(to.as_ref(), overwrite)
    }

    /// Writes one snapshot as JSON Lines that depend on no storage engine, and returns its
    /// revision. `docs/format.md` describes them. It holds the store's data in the clear.
    ///
    /// # Errors
    ///
    /// [`Error::Damaged`] or [`Error::Io`]. What was written by then has no last line, and
    /// [`Options::import`] refuses it.
    #[cfg(feature = "export")]
    pub fn export(&self, mut to: impl std::io::Write) -> Result<Revision> {
        self.0.export(&mut to)
    }
}
