//! Turns one line of JSON into an operation.

use anyhow::{Context, Result, bail, ensure};
use counterfoil::{JsonText, Operation, OperationId, Timestamp};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::stock::{Change, Level, MAX_QUANTITY};

/// A line as it is written. Numbers stay text until they are checked, so that none is rounded.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    scope: String,
    id: String,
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
    #[serde(default, rename = "attempted_at")]
    _attempted_at: serde::de::IgnoredAny,
}

/// Keeps `null` apart from a member that is absent.
fn present<'de, D: Deserializer<'de>>(member: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(member).map(Some)
}

pub struct Request {
    pub id: OperationId,
    pub item: String,
    pub change: Change,
    note: Option<String>,
    resolves: Option<String>,
    after: Vec<String>,
}

impl Request {
    pub fn parse(line: &[u8]) -> Result<Self> {
        let line = std::str::from_utf8(line).context("the line is not UTF-8")?;
        ensure!(line.trim_start().starts_with('{'), "the line is not a JSON object");
        let line: Line<'_> = serde_json::from_str(line).map_err(|error| {
            // Its own "line 1" would only mislead.
            let message = error.to_string().replace(" at line 1 column ", " at column ");
            anyhow::anyhow!("{}{message}", if error.is_data() { "" } else { "broken JSON: " })
        })?;

        let mut id = OperationId::new(&line.scope, &line.id)?;
        if let Some(time) = &line.issued_at {
            let time: jiff::Timestamp =
                time.parse().context("`issued_at` is not an RFC 3339 time")?;
            id = id.issued_at(Timestamp::from_unix_millis(time.as_millisecond()));
        }
        ensure!(!line.item.trim().is_empty(), "`item` is blank");
        ensure!(line.item.len() <= 255, "`item` is longer than 255 bytes");
        Ok(Self {
            id,
            change: line.change()?,
            item: line.item,
            note: line.note.map(|note| note.get().to_owned()),
            resolves: line.resolves,
            after: line.after.unwrap_or_default(),
        })
    }

    /// The id of a line that is invalid, if it has one all the same.
    pub fn id_of_invalid(line: &[u8]) -> Option<OperationId> {
        #[derive(Deserialize)]
        struct Named {
            scope: String,
            id: String,
        }
        let named: Named = serde_json::from_slice(line).ok()?;
        OperationId::new(named.scope, named.id).ok()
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
        let mut operation = Operation::new(self.id.clone(), self.change.kind(), payload);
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
