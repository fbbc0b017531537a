//! Runs a handler of Python's, and lends it the transaction.

use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::thread::{self, ThreadId};

use counterfoil::{BoxError, Encoded, Limits, Outcome, Rejection, Review, Settlement, raw};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyTuple};

use crate::error::{Result, invalid, text};
use crate::rows::{self, Entry, Range, Row, Table};
use crate::turn::lock;
use crate::{encode, key};

/// A handler's access to the tables and the outbox.
#[pyclass(frozen, module = "counterfoil._native")]
pub(crate) struct Transaction {
    /// A `raw::Transaction` on the stack of `thread` while the handler runs, and null afterwards.
    lent: AtomicPtr<()>,
    thread: ThreadId,
    /// Greenlets share a thread and take turns on its stack, so only the handler's own may follow `lent`.
    greenlet: Option<Py<PyAny>>,
    limits: Limits,
    /// The first write that has failed. It fails the operation even if the handler catches it.
    failure: Mutex<Option<PyErr>>,
}

/// The running greenlet, if the program has any. One that a handler makes first starts further down the stack,
/// and so leaves the handler's part of it in place.
fn current_greenlet(py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let module = MODULES.import(py, "sys", "modules")?.get_item(intern!(py, "greenlet"))?;
    // The module lacks the function while it is being imported.
    let current = module.map(|module| module.getattr_opt(intern!(py, "getcurrent"))).transpose()?;
    current.flatten().map(|current| Ok(current.call0()?.unbind())).transpose()
}

/// Ends the loan when it is dropped, also by a panic.
struct Loan<'a>(&'a Transaction);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.lent.store(ptr::null_mut(), Relaxed);
    }
}

impl Transaction {
    /// Lends the transaction to `step`, which must run no Python code. So arguments are converted before
    /// it, and results after it.
    fn with<T>(
        &self,
        step: impl FnOnce(&mut raw::Transaction<'_>) -> counterfoil::Result<T>,
    ) -> Result<T> {
        let is_elsewhere = |own: &Py<PyAny>| {
            Python::attach(|py| current_greenlet(py).map(|now| !now.is_some_and(|now| now.is(own))))
        };
        if thread::current().id() != self.thread
            || self.greenlet.as_ref().map_or(Ok(false), is_elsewhere)?
        {
            let reason = "only its handler's own thread or greenlet may use it";
            return Err(invalid("transaction", reason).into());
        }
        // SAFETY: Only this thread sets and clears the pointer. While it is not null and this is the same
        // greenlet, `run` is further up this stack, holds the one reference that it came from, and does not
        // use that. No other reference is made from it meanwhile, since no `step` runs code that could come
        // back here. `step` must work for any lifetime, so nothing that it borrows escapes.
        //
        // Having no `greenlet` is enough by the argument on `current_greenlet`. That assumes that the module
        // is in `sys.modules` once it is loaded, and that nothing else swaps stacks.
        let tx = unsafe { self.lent.load(Relaxed).cast::<raw::Transaction<'_>>().as_mut() };
        Ok(step(tx.ok_or_else(|| invalid("transaction", "its handler has returned"))?)?)
    }

    fn change<T>(&self, py: Python<'_>, change: impl FnOnce() -> Result<T>) -> PyResult<T> {
        let error = match change() {
            Ok(changed) => return Ok(changed),
            Err(failure) => PyErr::from(failure),
        };
        // Once the handler has returned, nobody would take the exception, and its traceback would leak.
        if !self.lent.load(Relaxed).is_null() {
            // Copying an exception can run Python code, which must not meet this lock.
            let copy = error.clone_ref(py);
            lock(&self.failure).get_or_insert(copy);
        }
        Err(error)
    }
}

#[pymethods]
impl Transaction {
    fn get<'py>(
        &self,
        table: &Bound<'py, PyAny>,
        key: &Bound<'_, PyAny>,
    ) -> Result<Option<Row<'py>>> {
        let (py, table, key) = (table.py(), Table::new(table)?, key::parts(key)?);
        self.with(|tx| tx.get(&table.raw()?, &key))?.map(|found| rows::row(py, found)).transpose()
    }

    fn first<'py>(
        &self,
        table: &Bound<'py, PyAny>,
        bounds: &Bound<'_, PyAny>,
        reverse: bool,
    ) -> Result<Option<Entry<'py>>> {
        let (py, table, range) = (table.py(), Table::new(table)?, Range::new(bounds)?);
        let found = self.with(|tx| rows::first(tx.scan(&table.raw()?, range.keys())?, reverse))?;
        found.map(|found| rows::entry(py, found)).transpose()
    }

    fn put(
        &self,
        table: &Bound<'_, PyAny>,
        key: &Bound<'_, PyAny>,
        value: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        self.change(table.py(), || {
            let (table, key) = (Table::new(table)?, key::parts(key)?);
            let value = encode::value("value", value, self.limits.write_bytes)?;
            self.with(|tx| tx.put(&table.raw()?, &key, &value))
        })
    }

    fn remove(&self, table: &Bound<'_, PyAny>, key: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(table.py(), || {
            let (table, key) = (Table::new(table)?, key::parts(key)?);
            self.with(|tx| tx.remove(&table.raw()?, &key))
        })
    }

    fn remove_range(&self, table: &Bound<'_, PyAny>, bounds: &Bound<'_, PyAny>) -> PyResult<()> {
        self.change(table.py(), || {
            let (table, range) = (Table::new(table)?, Range::new(bounds)?);
            self.with(|tx| tx.remove_range(&table.raw()?, range.keys()))
        })
    }

    fn emit(&self, lane: &Bound<'_, PyAny>, body: &Bound<'_, PyAny>) -> PyResult<String> {
        self.change(lane.py(), || {
            let body = match (body.cast::<PyBytes>(), body.cast::<PyByteArray>()) {
                (Ok(bytes), _) => bytes.as_bytes().to_vec(),
                (_, Ok(bytes)) => bytes.to_vec(),
                _ => text("body, if it is not bytes,", body)?.into_bytes(),
            };
            let lane = text("lane", lane)?;
            self.with(|tx| tx.emit(&lane, body)).map(|id| id.to_string())
        })
    }

    fn revision(&self) -> Result<u64> {
        self.with(|tx| Ok(tx.revision().get()))
    }

    fn date(&self) -> Result<i64> {
        self.with(|tx| Ok(tx.date().unix_millis()))
    }
}

/// Calls `handler` with the transaction, and reads what it has decided. The GIL is held only meanwhile.
pub(crate) fn run(
    tx: &mut raw::Transaction<'_>,
    limits: Limits,
    handler: impl for<'py> FnOnce(Bound<'py, Transaction>) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Option<Settlement<Encoded>>> {
    Python::attach(|py| {
        let (lent, thread) = (AtomicPtr::new(ptr::from_mut(tx).cast()), thread::current().id());
        let greenlet = current_greenlet(py)?;
        let object =
            Bound::new(py, Transaction { lent, thread, greenlet, limits, failure: None.into() })?;
        let loan = Loan(object.get());
        let returned = handler(object.clone());
        drop(loan);
        let (failure, returned) = (lock(&object.get().failure).take(), returned?);
        failure.map_or(Ok(()), Err)?;
        Ok((!returned.is_none()).then(|| decision(&returned, &limits)).transpose()?)
    })
}

/// Reads a tuple from `_outcomes.py`, which starts with one of the numbers below.
fn decision(tuple: &Bound<'_, PyAny>, limits: &Limits) -> Result<Settlement<Encoded>> {
    let tuple = tuple.cast::<PyTuple>().map_err(PyErr::from)?;
    let value = |what, at| encode::value(what, &tuple.get_item(at)?, limits.result_bytes);
    Ok(Settlement::Decided(match tuple.get_item(0)?.extract::<u8>()? {
        ACCEPTED => Outcome::Accepted(value("result", 1)?),
        REJECTED => Outcome::Rejected(Rejection::new(
            &text("rule", &tuple.get_item(1)?)?,
            value("help", 2)?,
        )?),
        NEEDS_REVIEW => {
            let names: Vec<String> = tuple.get_item(3)?.extract()?;
            let names = Vec::from_iter(names.iter().map(String::as_str));
            Outcome::NeedsReview(Review::new(value("base", 1)?, value("between", 2)?, &names)?)
        }
        NOTHING_HAPPENED => return Ok(Settlement::NothingHappened),
        _ => return Ok(Settlement::Expired),
    }))
}

pub(crate) const ACCEPTED: u8 = 0;
pub(crate) const REJECTED: u8 = 1;
pub(crate) const NEEDS_REVIEW: u8 = 2;
const NOTHING_HAPPENED: u8 = 3;

/// The outcome of a handler that may decide its operation.
pub(crate) fn outcome(decision: Option<Settlement<Encoded>>) -> Option<Outcome<Encoded>> {
    if let Some(Settlement::Decided(outcome)) = decision { Some(outcome) } else { None }
}

/// Keeps a handler's exception aside, so that the caller gets it back unchanged. The store sees only that
/// the handler has failed.
pub(crate) fn set_aside(error: PyErr, raised: &mut Option<PyErr>) -> BoxError {
    let name = Python::attach(|py| crate::error::type_name(error.value(py)));
    raised.get_or_insert(error);
    format!("it raised {name}").into()
}
