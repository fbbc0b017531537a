//! How a store is opened.

use std::time::Duration;

use counterfoil::raw::control::PolicyChange;
use counterfoil::{Access, Limits, Options, Policy, Verdict, raw};

use crate::error::{Failure, Result};
use crate::pointers::{Text, array};
use crate::reply::{CF_ACCEPTED, CF_NEEDS_REVIEW, CF_REJECTED, cf_outcome};

/// An age or a disk budget that has no end.
pub const CF_UNLIMITED: u64 = 0xffff_ffff_ffff_ffff;

/// How long the receipts of one kind, one outcome or both are kept.
#[repr(C)]
pub struct cf_retention_rule {
    /// The kind of operation, or NULL for every kind.
    kind: Text,
    /// The outcome, or 0 for every outcome.
    outcome: cf_outcome,
    /// As in cf_policy.
    window_ms: u64,
    /// As in cf_policy.
    detail_ms: u64,
}

/// What a store keeps, and for how long. It is stored in the file. A field that is zero changes nothing.
#[repr(C)]
pub struct cf_policy {
    /// How long a retry gets its receipt. After that it gets CF_EXPIRED. Default: 30 days.
    window_ms: u64,
    /// How long a receipt keeps its detail. Default: 7 days.
    detail_ms: u64,
    /// The bytes that the file may take beside its journal. Default: CF_UNLIMITED.
    disk_budget_bytes: u64,
    /// How long a claim's outcome may be unknown before it expires. Default: CF_UNLIMITED.
    unknown_outcomes_ms: u64,
    /// Reads the date in every UUIDv7 key, and not only in those of cf_generate_key(). This is for good.
    dated_keys: bool,
    /// Refuses new work under a key that has no date, so that the store's size levels off.
    require_dated_keys: bool,
    /// Forgets dated keys only by a date that cf_vouch_for_date() has confirmed.
    require_vouched_date: bool,
    /// Other ages for some receipts.
    rules: *const cf_retention_rule,
    /// How many rules there are.
    rule_count: usize,
}

/// Declares a table. Only one that needs a version, or a form of key of its own, has to be declared.
#[repr(C)]
pub struct cf_table {
    /// Its name.
    name: Text,
    /// The parts of its keys, such as "string,u32": `string`, `bytes`, `uuid`, `time`, `array16` or another
    /// length, and `u8` to `i64`. With NULL it has the form of its first key.
    key_form: Text,
    /// The version of the rows that this program writes. It reads older rows with their own version, and
    /// gets CF_NEWER for newer ones, which it cannot overwrite either. Default: 1.
    version: u32,
}

/// Whether the file may be created and written.
pub type cf_access = u32;

/// Read and write it, and create it if it is missing.
pub const CF_ACCESS_CREATE: cf_access = 0;
/// Read and write it, if it is there.
pub const CF_ACCESS_EXISTING: cf_access = 1;
/// Read it as it stands now, even while another process writes it.
pub const CF_ACCESS_READ_ONLY: cf_access = 2;

/// Settings for one open of a store. No setting is needed for safety.
#[repr(C)]
pub struct cf_options {
    /// Default: CF_ACCESS_CREATE.
    access: cf_access,
    /// The memory for caches, the index and buffers. A smaller budget costs only speed. Default: 32 MiB.
    memory_bytes: usize,
    /// The size of a new file's journal, from 32 KiB to 256 MiB. Default: 4 MiB.
    journal_bytes: u64,
    /// The policy of a store that is created, or NULL. One that exists keeps what an operator has changed.
    initial_policy: *const cf_policy,
    /// Changes to the policy that are made at every open, or NULL.
    policy: *const cf_policy,
    /// The tables that are declared.
    tables: *const cf_table,
    /// How many they are.
    table_count: usize,
    /// The largest payload. Default: 1 MiB.
    max_payload_bytes: usize,
    /// The largest result. Default: 1 MiB.
    max_result_bytes: usize,
    /// The most that one handler may write. Default: 16 MiB.
    max_write_bytes: usize,
    /// Keeps what the `counterfoil` tool needs to say why a retry was refused.
    explain_refusals: bool,
    /// Opens a store whose tables a Rust program has migrated, which is otherwise CF_NEWER_SCHEMA.
    any_schema: bool,
    /// Makes no socket beside the file, so the tool cannot change the store while this program runs.
    no_control_socket: bool,
}

/// The tables that a program has declared.
#[derive(Default)]
pub(crate) struct Tables(Vec<(String, Option<String>, u32)>);

impl Tables {
    pub fn find<'a>(&self, name: &'a str) -> Result<raw::Table<'a>> {
        Ok(match self.0.iter().find(|table| table.0 == name) {
            Some((_, Some(form), version)) => raw::Table::new(name, form)?.version(*version),
            Some((_, None, version)) => raw::Table::named(name).version(*version),
            None => raw::Table::named(name),
        })
    }
}

impl cf_options {
    pub(crate) fn read(&self) -> Result<(Options, Tables)> {
        let access = match self.access {
            CF_ACCESS_CREATE => Access::Create,
            CF_ACCESS_EXISTING => Access::Existing,
            CF_ACCESS_READ_ONLY => Access::ReadOnly,
            other => {
                return Err(Failure::invalid("access", format_args!("{other} is no cf_access")));
            }
        };
        let mut limits = Limits::default();
        limits.payload_bytes = given(self.max_payload_bytes).unwrap_or(limits.payload_bytes);
        limits.result_bytes = given(self.max_result_bytes).unwrap_or(limits.result_bytes);
        limits.write_bytes = given(self.max_write_bytes).unwrap_or(limits.write_bytes);
        let mut options = (Options::new().access(access).limits(limits))
            .explain_refusals(self.explain_refusals)
            .control_socket(!self.no_control_socket);
        if let Some(bytes) = given(self.memory_bytes) {
            options = options.memory_bytes(bytes);
        }
        if let Some(bytes) = given(self.journal_bytes) {
            options = options.journal_bytes(bytes);
        }
        if self.any_schema {
            options = options.any_schema();
        }
        // SAFETY: By the header's rules each is NULL, or points to a policy that is lent for the call.
        let read = |policy: *const cf_policy| unsafe { policy.as_ref() };
        if let Some(policy) = read(self.initial_policy) {
            options = options.initial_policy(policy.update()?(Policy::default()));
        }
        if let Some(policy) = read(self.policy) {
            options = options.update_policy(policy.update()?);
        }
        Ok((options, self.tables()?))
    }

    fn tables(&self) -> Result<Tables> {
        let mut tables = Tables::default();
        // SAFETY: By the header's rules, `table_count` tables are lent for the call.
        for table in unsafe { array("tables", self.tables, self.table_count) }? {
            let (name, form) = (table.name.get("table")?, table.key_form.optional("form of key")?);
            if tables.0.iter().any(|table| table.0 == name) {
                return Err(Failure::invalid("tables", format_args!("{name:?} is declared twice")));
            }
            tables.0.push((name.to_owned(), form.map(str::to_owned), table.version.max(1)));
            // A bad form is reported now, and not at the table's first use.
            tables.find(name)?;
        }
        Ok(tables)
    }
}

impl cf_policy {
    fn update(&self) -> Result<impl Fn(Policy) -> Policy + use<>> {
        let mut general = keeping(self.window_ms, self.detail_ms);
        general.disk_budget =
            given(self.disk_budget_bytes).map(|bytes| (bytes != CF_UNLIMITED).then_some(bytes));
        general.keep_unknown = age(self.unknown_outcomes_ms);
        general.dated_keys = self.dated_keys;
        general.require_dated_keys = given(self.require_dated_keys);
        general.require_vouched_date = given(self.require_vouched_date);
        let mut changes = vec![general];
        // SAFETY: By the header's rules, `rule_count` rules are lent for the call.
        for rule in unsafe { array("rules", self.rules, self.rule_count) }? {
            let mut change = keeping(rule.window_ms, rule.detail_ms);
            change.kind = rule.kind.optional("kind")?.map(str::to_owned);
            change.verdict = match rule.outcome {
                0 => None,
                CF_ACCEPTED => Some(Verdict::Accepted),
                CF_REJECTED => Some(Verdict::Rejected),
                CF_NEEDS_REVIEW => Some(Verdict::NeedsReview),
                other => return Err(Failure::invalid("rule", format!("{other} is no cf_outcome"))),
            };
            changes.push(change);
        }
        Ok(move |policy| changes.iter().fold(policy, |policy, change| change.apply(policy)))
    }
}

fn keeping(window_ms: u64, detail_ms: u64) -> PolicyChange {
    let mut change = PolicyChange::default();
    (change.keep_compact, change.keep_full) = (age(window_ms), age(detail_ms));
    change
}

/// The policy takes an age as long as `CF_UNLIMITED` to have no end.
pub(crate) fn age(milliseconds: u64) -> Option<Duration> {
    given(milliseconds).map(Duration::from_millis)
}

/// A field, unless it is zero.
pub(crate) fn given<T: Default + PartialEq>(field: T) -> Option<T> {
    (field != T::default()).then_some(field)
}
