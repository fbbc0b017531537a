//! Executing operations, alone and in batches.

use std::ffi::c_char;
use std::ptr;

use counterfoil::{Limits, OperationId, Timestamp, raw};

use crate::error::{CF_OK, CF_TOO_LARGE, Failure, Result, call, cf_code, cf_retry};
use crate::memory::{Backing, Out, Place};
use crate::options::given;
use crate::pointers::{Context, Lent, Text, array, required, texts};
use crate::reply::cf_reply;
use crate::store::StoreHandle;
use crate::transaction::{Tx, cf_handler};
use crate::value::cf_value;

/// An id and an intent. Only the first four fields are needed.
#[repr(C)]
pub struct cf_operation {
    /// Whose operation it is: the device, account or tenant that you have authenticated.
    scope: Text,
    /// Names it within that scope. Every retry has the same key.
    key: Text,
    /// What sort of operation it is, such as "stock.take".
    kind: Text,
    /// All that the handler decides by. A retry with another payload is CF_MISMATCH. In JSON, white space,
    /// the order of members and the spelling of numbers do not count. Only its fingerprint is stored.
    payload: cf_value,
    /// Notes to keep with the receipt or the claim, for a person to read.
    detail: cf_value,
    /// The version of the payload. Default: 1.
    payload_version: u32,
    /// The same intent as the release before spelled it, so that its receipts still match.
    older_payload: cf_value,
    /// The version of that.
    older_payload_version: u32,
    /// The version of the result. A replay of a newer one is CF_NEWER. Default: 1.
    result_version: u32,
    /// When the intent was made, in milliseconds since 1970, so that stale work is CF_EXPIRED and not run.
    issued_at_ms: i64,
    /// The key of an operation that needs review and that this one resolves, or NULL.
    resolves: Text,
    /// The key of an operation that this one corrects, or NULL.
    corrects: Text,
    /// The keys of operations that must have been accepted before this one runs.
    after: *const Text,
    /// How many those are.
    after_count: usize,
}

impl cf_operation {
    pub(crate) fn read(&self, limits: &Limits) -> Result<raw::Operation<'_>> {
        let mut id = OperationId::new(self.scope.get("scope")?, self.key.get("key")?)?;
        if let Some(time) = given(self.issued_at_ms) {
            id = id.issued_at(Timestamp::from_unix_millis(time));
        }
        let (kind, payload) = (self.kind.get("kind")?, self.payload.payload(limits.payload_bytes)?);
        let mut operation = raw::Operation::new(id, kind.to_owned(), payload)
            .payload_version(self.payload_version.max(1))
            .result_version(self.result_version());
        if let Some(version) = given(self.older_payload_version) {
            operation =
                operation.older_payload(version, self.older_payload.payload(limits.payload_bytes)?);
        } else if !self.older_payload.is_nothing() {
            return Err(Failure::invalid("older payload", "it has no version"));
        }
        if !self.detail.is_nothing() {
            operation = operation.detail(self.detail.encode("detail", limits.detail_bytes)?);
        }
        if let Some(key) = self.resolves.optional("linked key")? {
            operation = operation.resolves(key.to_owned());
        }
        if let Some(key) = self.corrects.optional("linked key")? {
            operation = operation.corrects(key.to_owned());
        }
        check_count("an operation", self.after_count, limits, "dependencies")?;
        // SAFETY: By the header's rules, `after_count` strings are lent for the call.
        let after = unsafe { array("dependencies", self.after, self.after_count) }?;
        for key in texts("key of a dependency", after)? {
            operation = operation.after(key.to_owned());
        }
        Ok(operation)
    }

    pub(crate) fn result_version(&self) -> u32 {
        self.result_version.max(1)
    }
}

/// Refuses a count before anything is copied for it.
fn check_count(what: &str, count: usize, limits: &Limits, unit: &str) -> Result {
    match limits.batch_operations {
        most if count <= most => Ok(()),
        most => {
            Err(Failure::new(CF_TOO_LARGE, format!("{what} is over the limit of {most} {unit}")))
        }
    }
}

/// Runs `handler` if the operation's id is new, and commits its receipt together with its writes. If the id
/// has a receipt for the same intent, that is the reply and nothing runs. A reply is durable before it is
/// given. A rejection is a reply too, so look at its `outcome`.
#[unsafe(no_mangle)]
pub extern "C" fn cf_execute(
    store: StoreHandle,
    operation: Lent<cf_operation>,
    handler: cf_handler,
    context: Context,
    reply: Place<cf_reply>,
) -> cf_code {
    call(|| {
        let (out, open) = (Out::new("reply", reply)?, store.get()?);
        let handler = &mut open.settings.deciding(handler, context)?;
        let operation = required("operation", operation.copy())?;
        let reply = open.raw().execute(operation.read(&open.settings.limits)?, handler)?;
        out.build(|backing| cf_reply::new(&reply, operation.result_version(), backing))
    })
}

/// As a cf_handler, for the operation at `index` in a batch.
pub type cf_batch_handler =
    Option<extern "C-unwind" fn(tx: Tx, index: usize, context: Context) -> cf_code>;

/// What became of one operation of a batch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct cf_answer {
    /// CF_OK, or why it has no reply.
    code: cf_code,
    /// The reply, or NULL.
    reply: *const cf_reply,
    /// What cf_error_message() would say, or an empty string.
    message: *const c_char,
    /// What cf_error_retry() would say.
    retry: cf_retry,
}

/// The answers to a batch, in the order of its operations.
#[repr(C)]
pub struct cf_answers {
    /// The answers.
    answers: *const cf_answer,
    /// How many they are.
    count: usize,
}

/// Executes up to 10,000 operations in order. They share commits, which is many times faster than one by one,
/// but each has its own answer and none undoes another. Each sees the writes of those before it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cf_execute_batch(
    store: StoreHandle,
    operations: *const cf_operation,
    count: usize,
    handler: cf_batch_handler,
    context: Context,
    answers: Place<cf_answers>,
) -> cf_code {
    call(|| {
        let (out, open) = (Out::new("answers", answers)?, store.get()?);
        let (handler, settings) = (required("handler", handler)?, &open.settings);
        check_count("a batch", count, &settings.limits, "operations")?;
        // SAFETY: By the header's rules, `count` operations are lent for the call. They are all read before
        // the first handler runs, so one that changes them does no harm.
        let operations = unsafe { array("operations", operations, count) }?;

        // An operation that cannot be read keeps its place in the answers, and the store never sees it.
        let (mut read, indexes) = (Vec::with_capacity(count), std::cell::RefCell::new(Vec::new()));
        let mut valid = operations.iter().enumerate().filter_map(|(index, operation)| {
            let valid = operation.read(&settings.limits);
            read.push(valid.as_ref().map(|_| operation.result_version()).map_err(Failure::clone));
            valid.ok().inspect(|_| indexes.borrow_mut().push(index))
        });
        let replies = open.raw().batch().execute(&mut valid, &mut |position, tx| {
            Ok(settings.decide(tx, |tx| handler(tx, indexes.borrow()[position], context))?)
        })?;

        out.build(|backing| {
            let mut replies = replies.into_iter();
            let answer = |version: Result<u32>| {
                let reply = version.and_then(|version| {
                    let reply =
                        replies.next().unwrap_or_else(|| unreachable!("each has its answer"))?;
                    cf_reply::new(&reply, version, backing)
                });
                cf_answer::new(reply, backing)
            };
            let answers = Vec::from_iter(read.into_iter().map(answer));
            Ok(cf_answers { answers: backing.array(&answers), count })
        })
    })
}

impl cf_answer {
    fn new(reply: Result<cf_reply>, backing: &mut Backing) -> Self {
        match reply {
            Ok(reply) => {
                let (message, retry) = (c"".as_ptr(), cf_retry::CF_RETRY_NEVER);
                Self { code: CF_OK, reply: backing.one(reply), message, retry }
            }
            Err(Failure { code, retry, message }) => {
                Self { code, reply: ptr::null(), message: backing.text(&message), retry }
            }
        }
    }
}

/// Runs `handler` and commits its writes, with no id and no receipt. This is for work that is safe to repeat,
/// such as seeding or pruning. The handler decides nothing, and emits nothing.
#[unsafe(no_mangle)]
pub extern "C" fn cf_write(store: StoreHandle, handler: cf_handler, context: Context) -> cf_code {
    call(|| {
        let (open, handler) = (store.get()?, required("handler", handler)?);
        Ok(open.raw().write(&mut |tx| Ok(open.settings.write(tx, |tx| handler(tx, context))?))?)
    })
}
