//! Turns one line of JSON into an operation.

use anyhow::{Context, Result, bail, ensure};
use counterfoil::{
    Decision, Difference, JsonText, Operation, OperationId, Store, Timestamp, Transaction,
};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::stock::{self, Change, Level, MAX_QUANTITY};

/// A line as it is written. Numbers stay text until they are checked, so that none is rounded.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    scope: Option<String>,
    id: Option<String>,
    kind: String,
    item: String,
    #[serde(default, borrow, deserialize_with = "present")]
    delta: Option<&'a RawValue>,
    #[serde(default, borrow, deserialize_with = "present")]
    quantity: Option<&'a RawValue>,
    #[serde(default, borrow, deserialize_with = "present")]
    base_revision: Option<&'a RawValue>,
    resolves: Option<String>,
    #[serde(default, borrow, deserialize_with = "present")]
    note: Option<&'a RawValue>,
    issued_at: Option<String>,
    after: Option<Vec<String>>,
    #[serde(borrow)]
    attempted_at: Option<&'a RawValue>,
}

/// Keeps `null` apart from a member that is absent.
fn present<'de, D: Deserializer<'de>>(member: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(member).map(Some)
}

/// Where a line came from, which decides where its id does.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub enum Source<'a> {
    File,
    /// A file, in which a line without an id gets this key.
    Queue(&'a str),
    /// A batch that was authenticated for this scope.
    Batch(&'a str),
    /// A request whose headers name this id.
    Single(&'a OperationId),
}

/// What the flags add to each operation.
#[derive(Clone, Copy)]
pub struct Extras {
    pub forwards: bool,
    pub explains: bool,
}

pub struct Invalid {
    /// The line's id, if it has one all the same.
    pub id: Option<OperationId>,
    pub error: anyhow::Error,
}

#[derive(Clone)]
pub struct Request {
    pub id: OperationId,
    pub item: String,
    pub change: Change,
    /// JSON text.
    pub note: Option<String>,
    pub resolves: Option<String>,
    pub after: Vec<String>,
    /// It comes from the export of a ledger that had sent it and got no answer.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub was_sent: bool,
}

impl Source<'_> {
    fn id(self, scope: Option<&str>, key: Option<&str>) -> Result<OperationId> {
        let (scope, key) = match self {
            Self::File => (scope, key),
            Self::Queue(generated) => (scope, key.or(Some(generated))),
            Self::Batch(ours) => {
                ensure!(scope.is_none_or(|it| it == ours), "`scope` comes from the token alone");
                (Some(ours), key)
            }
            Self::Single(id) => {
                ensure!(key.is_none_or(|it| it == id.key()), "`id` comes from the header alone");
                return Self::Batch(id.scope()).id(scope, Some(id.key()));
            }
        };
        let scope = scope.context("missing field `scope`")?;
        Ok(OperationId::new(scope, key.context("missing field `id`")?)?)
    }
}

impl Request {
    pub fn parse(line: &[u8], source: Source<'_>) -> Result<Self, Invalid> {
        #[derive(Deserialize)]
        struct Named {
            scope: Option<String>,
            id: String,
        }
        Self::read(line, source).map_err(|error| {
            let named = serde_json::from_slice::<Named>(line).ok();
            let id = named.and_then(|it| source.id(it.scope.as_deref(), Some(&it.id)).ok());
            Invalid { id, error }
        })
    }

    fn read(line: &[u8], source: Source<'_>) -> Result<Self> {
        let line = std::str::from_utf8(line).context("the operation is not UTF-8")?;
        ensure!(line.trim_start().starts_with('{'), "the operation is not a JSON object");
        let line: Line<'_> = serde_json::from_str(line).map_err(|error| {
            // Its own "line 1" would only mislead.
            let message = error.to_string().replace(" at line 1 column ", " at column ");
            anyhow::anyhow!("{}{message}", if error.is_data() { "" } else { "broken JSON: " })
        })?;
        let id = source.id(line.scope.as_deref(), line.id.as_deref())?;
        let issued_at = line.issued_at.as_deref().map(issue_time).transpose()?;
        ensure!(!line.item.trim().is_empty(), "`item` is blank");
        ensure!(line.item.len() <= 255, "`item` is longer than 255 bytes");
        Ok(Self {
            id: issued_at.into_iter().fold(id, OperationId::issued_at),
            change: line.change()?,
            item: line.item,
            note: line.note.map(|note| note.get().to_owned()),
            resolves: line.resolves,
            after: line.after.unwrap_or_default(),
            was_sent: line.attempted_at.is_some_and(|it| it.get() == r#""unknown""#),
        })
    }

    pub fn apply(&self, tx: &mut Transaction<'_>, forwards: bool) -> Decision<Level> {
        let outcome = self.change.apply(tx, self.id.scope(), &self.item)?;
        if let Some(level) = outcome.accepted().filter(|_| forwards) {
            stock::announce(tx, &self.id, &self.item, self.change, level)?;
        }
        Ok(outcome)
    }

    /// The mismatch stands even if it cannot be explained.
    pub fn differences(&self, store: &Store) -> Vec<Difference> {
        store.explain(self.operation()).unwrap_or_default()
    }

    pub fn operation(&self) -> Operation<'_, Level> {
        #[derive(Serialize)]
        struct Payload<'a> {
            item: &'a str,
            #[serde(flatten)]
            change: Change,
            note: Option<JsonText<&'a String>>,
        }

        let note = self.note.as_ref();
        let payload = Payload { item: &self.item, change: self.change, note: note.map(JsonText) };
        let id = self.id.clone();
        let mut operation = Operation::new(id, self.change.kind(), payload);
        if let Some(note) = note {
            operation = operation.detail(note);
        }
        if let Some(review) = &self.resolves {
            operation = operation.resolves(review);
        }
        self.after.iter().fold(operation, Operation::after)
    }
}

impl Line<'_> {
    fn change(&self) -> Result<Change> {
        match self.kind.as_str() {
            "adjust" => {
                ensure!(self.quantity.is_none(), "an adjust takes no `quantity`");
                ensure!(self.base_revision.is_none(), "an adjust takes no `base_revision`");
                Ok(Change::Adjust { delta: whole_number("delta", self.delta)? })
            }
            "count" => {
                ensure!(self.delta.is_none(), "a count takes no `delta`");
                let unsigned = |name, member| {
                    let number = u64::try_from(whole_number(name, member)?).ok();
                    let number = number.filter(|&number| number <= MAX_QUANTITY);
                    number.with_context(|| format!("`{name}` must be from 0 to {MAX_QUANTITY}"))
                };
                Ok(Change::Count {
                    quantity: unsigned("quantity", self.quantity)?,
                    base_revision: unsigned("base_revision", self.base_revision)?,
                })
            }
            other => bail!("`kind` must be \"adjust\" or \"count\", not {other:?}"),
        }
    }
}

pub fn issue_time(text: &str) -> Result<Timestamp> {
    let time: jiff::Timestamp = text.parse().context("`issued_at` is not an RFC 3339 time")?;
    Ok(Timestamp::from_unix_millis(time.as_millisecond()))
}

fn whole_number(name: &str, member: Option<&RawValue>) -> Result<i128> {
    let text = member.with_context(|| format!("missing field `{name}`"))?.get();
    exactly_whole(text)
        .with_context(|| format!("`{name}` must be a whole number of up to 38 digits, not {text}"))
}

/// Takes `3.0` and `3e0` too, as spreadsheets and some JSON libraries write them.
fn exactly_whole(number: &str) -> Option<i128> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let exponent = exponent.parse::<i32>().ok()?.checked_sub(fraction.len().try_into().ok()?)?;
    let scale = 10_i128.checked_pow(exponent.unsigned_abs())?;
    if exponent >= 0 {
        digits.checked_mul(scale)
    } else {
        (digits % scale == 0).then(|| digits / scale)
    }
}
