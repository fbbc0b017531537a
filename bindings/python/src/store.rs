//! The store's calls. Each converts its arguments, lets go of the GIL, and converts its result.

use std::path::PathBuf;

use counterfoil::raw::{self, Begun};
use counterfoil::{
    Backoff, BoxError, Effect, Encoded, ErrorCode, Lease, Limits, OperationId, Outcome, Overwrite,
    Settlement, Status,
};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{Failure, Result, invalid, refusal};
use crate::operation::{self, Claim, Reply, StatusFields};
use crate::options::{Options, duration};
use crate::outbox::{self, Relay};
use crate::rows::{Snapshot, Table};
use crate::transaction::{self, Transaction, outcome, set_aside};
use crate::turn::{Turn, Turns};
use crate::{callback, encode, key};

/// An open store.
#[pyclass(frozen, module = "counterfoil._native")]
pub(crate) struct Store {
    store: counterfoil::Store,
    limits: Limits,
    turns: Turns,
}

/// One call that may run handlers.
struct Call<'a> {
    turn: Option<Turn<'a>>,
    limits: Limits,
    raised: Option<PyErr>,
}

type Decided<T> = std::result::Result<T, BoxError>;

impl Call<'_> {
    /// Runs the call's only handler, and lets the next thread in.
    fn run(
        &mut self,
        tx: &mut raw::Transaction<'_>,
        handler: &Py<PyAny>,
    ) -> Decided<Option<Outcome<Encoded>>> {
        let decided =
            transaction::run(tx, self.limits, |tx| callback::call(handler.bind(tx.py()), (tx,)));
        self.turn = None;
        decided.map(outcome).map_err(|error| set_aside(error, &mut self.raised))
    }

    fn decide(
        &mut self,
        tx: &mut raw::Transaction<'_>,
        handler: &Py<PyAny>,
    ) -> Decided<Outcome<Encoded>> {
        self.run(tx, handler)?.ok_or_else(|| "the handler has decided nothing".into())
    }

    /// Runs one of the call's many handlers. One that fails harms no other, but after an interruption such
    /// as Ctrl-C no more are run.
    fn run_another(
        &mut self,
        tx: &mut raw::Transaction<'_>,
        failure: &mut Option<PyErr>,
        handler: impl for<'py> FnOnce(Bound<'py, Transaction>) -> PyResult<Bound<'py, PyAny>>,
    ) -> Decided<Option<Settlement<Encoded>>> {
        if self.raised.is_some() {
            return Err("it was interrupted".into());
        }
        transaction::run(tx, self.limits, handler).map_err(|error| {
            let is_ordinary = Python::attach(|py| error.is_instance_of::<PyException>(py));
            set_aside(error, if is_ordinary { failure } else { &mut self.raised })
        })
    }
}

impl Store {
    /// Reads without the GIL.
    fn read<T: Send>(
        &self,
        py: Python<'_>,
        read: impl FnOnce(&raw::Store) -> counterfoil::Result<T> + Send,
    ) -> Result<T> {
        // A thread that the interpreter's end has frozen in this call keeps the store from being closed
        // under it, which would wait for ever.
        let store = self.store.raw().clone();
        Ok(py.detach(move || store.check_caller().and_then(|()| read(&store)))?)
    }

    /// Makes a call that takes the store's lock, without the GIL and in this thread's turn. A retry of `id`
    /// needs no turn if it has a receipt.
    fn change<T: Send>(
        &self,
        py: Python<'_>,
        id: Option<&OperationId>,
        change: impl FnOnce(&raw::Store, &mut Call<'_>) -> counterfoil::Result<T> + Send,
    ) -> Result<T> {
        self.read(py, |store| {
            let is_recorded = |id| matches!(store.status(id), Ok(Status::Recorded(_)));
            let turn = match self.turns.try_take() {
                None if !id.is_some_and(is_recorded) => self.turns.take().map(Some),
                turn => Ok(turn),
            };
            Ok(turn.map_err(Failure::from).and_then(|turn| {
                let mut call = Call { turn, limits: self.limits, raised: None };
                let changed = change(store, &mut call);
                call.raised.map_or(Ok(()), Err)?;
                Ok(changed?)
            }))
        })?
    }

    /// Ends a claim without a receipt.
    fn free(
        &self,
        py: Python<'_>,
        undo: Option<Py<PyAny>>,
        end: impl FnOnce(&raw::Store, Option<raw::Write<'_>>) -> counterfoil::Result<()> + Send,
    ) -> Result {
        self.change(py, None, |store, call| match &undo {
            Some(undo) => end(store, Some(&mut |tx| call.run(tx, undo).map(drop))),
            None => end(store, None),
        })
    }

    fn change_effect(
        &self,
        py: Python<'_>,
        id: &str,
        change: fn(&raw::Store, &Effect) -> counterfoil::Result<()>,
    ) -> Result {
        let effect = self.read(py, |store| store.effect(id.parse()?))?;
        let effect = effect
            .ok_or_else(|| invalid("effect id", format_args!("{id:?} is not in the outbox")))?;
        self.change(py, None, |store, _| change(store, &effect))
    }
}

#[pymethods]
impl Store {
    #[new]
    fn open(py: Python<'_>, path: PathBuf, options: Options) -> Result<Self> {
        let options = options.read()?;
        let store = py.detach(|| options.open(path))?;
        Ok(Self { limits: store.limits(), store, turns: Turns::default() })
    }

    fn close(&self, py: Python<'_>) -> Result {
        self.change(py, None, |store, _| store.close())
    }

    /// Waits, so that Ctrl-C can end it, for another thread's handler to return.
    fn wait_for_handlers(&self, py: Python<'_>) -> Result {
        self.change(py, None, |_, _| Ok(()))
    }

    fn check_caller(&self) -> Result {
        Ok(self.store.raw().check_caller()?)
    }

    fn execute<'py>(
        &self,
        operation: &Bound<'py, PyAny>,
        handler: Py<PyAny>,
    ) -> Result<Reply<'py>> {
        let (py, operation) = (operation.py(), operation::read(operation, &self.limits)?);
        let id = operation.id().clone();
        let reply = self.change(py, Some(&id), |store, call| {
            store.execute(operation, &mut |tx| call.decide(tx, &handler))
        })?;
        operation::reply(py, &reply)
    }

    /// Gives a reply or an exception for each operation. `handler` is given the operation too.
    fn execute_batch<'py>(
        &self,
        py: Python<'py>,
        operations: Vec<Py<PyAny>>,
        handler: Py<PyAny>,
    ) -> Result<Vec<Bound<'py, PyAny>>> {
        let most = self.limits.batch_operations;
        if operations.len() > most {
            let message = format_args!("a batch is over the limit of {most} operations");
            return Err(refusal(ErrorCode::TooLarge, message).into());
        }
        // An operation that cannot be read keeps its place in the answers, and the store never sees it.
        let (mut valid, mut indexes, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for (index, operation) in operations.iter().enumerate() {
            match operation::read(operation.bind(py), &self.limits).map_err(PyErr::from) {
                Ok(operation) => {
                    valid.push(operation);
                    indexes.push(index);
                    failures.push(None);
                }
                Err(error) if error.is_instance_of::<PyException>(py) => failures.push(Some(error)),
                Err(interruption) => return Err(interruption.into()),
            }
        }
        let replies = self.change(py, None, |store, call| {
            store.batch().execute(&mut valid.into_iter(), &mut |position, tx| {
                let index = indexes[position];
                let decided = call.run_another(tx, &mut failures[index], |tx| {
                    callback::call(handler.bind(tx.py()), (tx, &operations[index]))
                });
                call.turn.take_if(|_| position + 1 == indexes.len());
                outcome(decided?).ok_or_else(|| "the handler has decided nothing".into())
            })
        })?;
        let mut replies = indexes.into_iter().zip(replies).peekable();
        let answer = |(index, failure): (usize, Option<PyErr>)| {
            let reply = replies.next_if(|(of, _)| *of == index).map(|(_, reply)| reply);
            let answer = match (failure, reply) {
                (Some(error), _) => Err(error),
                (None, Some(reply)) => (reply.map_err(Failure::from))
                    .and_then(|reply| operation::reply(py, &reply))
                    .map_err(PyErr::from),
                (None, None) => unreachable!("an operation that was read has a reply"),
            };
            Ok(answer.map_or_else(
                |error| Ok(error.into_value(py).into_bound(py).into_any()),
                |reply| reply.into_bound_py_any(py),
            )?)
        };
        failures.into_iter().enumerate().map(answer).collect()
    }

    fn most_operations(&self) -> usize {
        self.limits.batch_operations
    }

    fn write(&self, py: Python<'_>, handler: Py<PyAny>) -> Result {
        self.change(py, None, |store, call| store.write(&mut |tx| call.run(tx, &handler).map(drop)))
    }

    /// `more_rows` gives a list of the next keys and values, which is empty at the end.
    fn replace_table(&self, table: &Bound<'_, PyAny>, more_rows: Py<PyAny>) -> Result<u64> {
        let (py, table, mut raised) = (table.py(), Table::new(table)?, None);
        let read = |py: Python<'_>| -> Result<Vec<_>> {
            let rows: Vec<(Bound<'_, PyAny>, Bound<'_, PyAny>)> =
                callback::call(more_rows.bind(py), ())?.extract()?;
            let encode = |value| encode::value("value", value, self.limits.write_bytes);
            rows.iter().map(|(key, value)| Ok((key::parts(key)?, encode(value)?))).collect()
        };
        // It commits in small steps between other callers' work, so it holds no turn.
        let replaced = self.read(py, |store| {
            store.replace_table(&table.raw()?, &mut |new| {
                loop {
                    let rows = Python::attach(|py| read(py).map_err(PyErr::from));
                    let rows = rows.map_err(|error| set_aside(error, &mut raised))?;
                    if rows.is_empty() {
                        // What follows waits for the store's lock, where Ctrl-C cannot reach it.
                        let waited = self.turns.take().map(drop);
                        return waited.map_err(|error| set_aside(error, &mut raised));
                    }
                    rows.iter().try_for_each(|(key, value)| new.put(key, value))?;
                }
            })
        });
        raised.map_or(replaced, |error| Err(error.into()))
    }

    fn snapshot(&self, py: Python<'_>) -> Result<Snapshot> {
        self.read(py, raw::Store::snapshot).map(Snapshot::new)
    }

    fn status<'py>(
        &self,
        scope: &Bound<'py, PyAny>,
        key: &Bound<'_, PyAny>,
    ) -> Result<StatusFields<'py>> {
        let (py, id) = (scope.py(), operation::id(scope, key)?);
        operation::status(py, self.read(py, |store| store.status(&id))?)
    }

    /// Gives a claim or a reply.
    fn begin<'py>(
        &self,
        operation: &Bound<'py, PyAny>,
        lease: f64,
        reserve: Option<Py<PyAny>>,
    ) -> Result<Bound<'py, PyAny>> {
        let (py, operation) = (operation.py(), operation::read(operation, &self.limits)?);
        let lease = Lease::new(duration(lease)?);
        let begun = self.change(py, None, |store, call| {
            store.begin(operation, lease, &mut |tx| match &reserve {
                Some(reserve) => call.run(tx, reserve),
                None => {
                    call.turn = None;
                    Ok(None)
                }
            })
        })?;
        Ok(match begun {
            Begun::Claimed(held) => Claim::holding(held).into_bound_py_any(py)?,
            Begun::Answered(reply) => operation::reply(py, &reply)?.into_bound_py_any(py)?,
        })
    }

    fn renew(&self, py: Python<'_>, claim: &Claim, lease: f64) -> Result {
        let (held, lease) = (claim.held()?, duration(lease)?);
        self.change(py, None, |store, _| store.renew(held, lease))
    }

    fn complete<'py>(
        &self,
        py: Python<'py>,
        claim: &Claim,
        handler: Py<PyAny>,
    ) -> Result<Reply<'py>> {
        let held = claim.held()?;
        let reply = self.change(py, None, |store, call| {
            store.complete(held, &mut |tx| call.decide(tx, &handler))
        })?;
        operation::reply(py, &reply)
    }

    fn release(&self, py: Python<'_>, claim: &Claim, undo: Option<Py<PyAny>>) -> Result {
        let held = claim.held()?;
        self.free(py, undo, |store, undo| store.release(held, undo))
    }

    fn settle<'py>(
        &self,
        py: Python<'py>,
        claim: &Claim,
        result_version: u32,
        handler: Py<PyAny>,
    ) -> Result<Reply<'py>> {
        let reply = self.change(py, None, |store, call| {
            store.settle(&claim.claim, result_version, &mut |tx| call.decide(tx, &handler))
        })?;
        operation::reply(py, &reply)
    }

    fn settle_nothing_happened(
        &self,
        py: Python<'_>,
        claim: &Claim,
        undo: Option<Py<PyAny>>,
    ) -> Result {
        self.free(py, undo, |store, undo| store.settle_nothing_happened(&claim.claim, undo))
    }

    /// `handler` is given the claim too.
    fn settle_all(&self, py: Python<'_>, handler: Py<PyAny>) -> PyResult<u64> {
        let mut first_failure = None;
        let settled = self.change(py, None, |store, call| {
            store.settle_all(None, &mut |claim, tx| {
                call.run_another(tx, &mut first_failure, |tx| {
                    callback::call(handler.bind(tx.py()), (tx, Claim::listed(claim.clone())))
                })
            })
        });
        settled.map_err(PyErr::from).inspect_err(|error| error.set_cause(py, first_failure))
    }

    fn claims(&self, py: Python<'_>) -> Result<Vec<Claim>> {
        self.read(py, |store| store.claims()?.map(|claim| claim.map(Claim::listed)).collect())
    }

    fn relay(
        &self,
        py: Python<'_>,
        concurrency: usize,
        waits: (f64, f64),
        park_after_attempts: Option<u32>,
    ) -> Result<Relay> {
        let backoff = Backoff::new(duration(waits.0)?, duration(waits.1)?);
        let mut relay =
            counterfoil::Relay::new(&self.store).concurrency(concurrency).backoff(backoff);
        if let Some(attempts) = park_after_attempts {
            relay = relay.park_after_attempts(attempts);
        }
        self.change(py, None, |_, _| relay.spawn_polled()).map(|relay| Relay(Some(relay)))
    }

    fn effect_count(&self, py: Python<'_>) -> Result<u64> {
        self.read(py, raw::Store::effect_count)
    }

    fn parked_effects(&self, py: Python<'_>) -> Result<Vec<outbox::Fields>> {
        self.read(py, |store| store.parked_effects()?.map(|it| Ok(outbox::fields(&it?))).collect())
    }

    fn retry_effect(&self, py: Python<'_>, id: &str) -> Result {
        self.change_effect(py, id, raw::Store::retry_effect)
    }

    fn drop_effect(&self, py: Python<'_>, id: &str) -> Result {
        self.change_effect(py, id, raw::Store::drop_effect)
    }

    fn generate_key(&self) -> Result<String> {
        Ok(self.store.generate_key()?)
    }

    fn vouch_for_date(&self, py: Python<'_>) -> Result {
        self.change(py, None, |store, _| store.vouch_for_date())
    }

    fn accept_loss(&self, py: Python<'_>) -> Result {
        self.change(py, None, |store, _| store.accept_loss().map(drop))
    }

    fn backup(&self, py: Python<'_>, path: PathBuf, overwrite: bool) -> Result<u64> {
        let overwrite = if overwrite { Overwrite::Allowed } else { Overwrite::Never };
        Ok(self.read(py, |store| store.backup(&path, overwrite))?.get())
    }

    /// Gives the fields of a `counterfoil.Health`.
    fn health<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        let (health, counters) = self.read(py, |store| Ok((store.health(), store.counters())))?;
        let concerns = health.concerns().into_iter().map(|it| (it.name(), it.to_string()));
        let fields = PyDict::new(py);
        fields.set_item("condition", health.condition.to_string())?;
        fields.set_item("concerns", Vec::from_iter(concerns))?;
        fields.set_item("has_seen_damage", health.has_seen_damage)?;
        fields.set_item(
            "oldest_effect_seconds",
            health.oldest_effect_age.map(|it| it.as_secs_f64()),
        )?;
        for (name, number) in [
            ("live_bytes", health.space.map(|space| space.live_bytes)),
            ("disk_bytes", health.space.map(|space| space.disk_bytes)),
            ("disk_budget", health.disk_budget),
            ("free_bytes", health.free_bytes),
            ("parked_effects", health.parked_effects),
            ("unknown_outcomes", health.unknown_outcomes),
            ("first_seen", Some(counters.first_seen)),
            ("replays", Some(counters.replays)),
            ("commits", Some(counters.commits)),
            ("bytes_written", Some(health.bytes_written)),
        ] {
            fields.set_item(name, number)?;
        }
        Ok(fields)
    }
}
