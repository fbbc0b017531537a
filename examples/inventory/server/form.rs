//! Spells a form as the JSON that says the same, so that one replays the other.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::json;

const NUMBERS: [&str; 3] = ["delta", "quantity", "base_revision"];

/// Lists and objects are as Stripe's clients write them: `after[0]=a`, `note[till]=4`.
pub fn to_json(form: &[u8]) -> Result<Vec<u8>> {
    // The parser would replace such bytes, and so take two intents for one.
    percent_encoding::percent_decode(form).decode_utf8().context("the form is not UTF-8")?;
    let (mut members, mut after, mut note) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (name, value) in form_urlencoded::parse(form.trim_ascii_end()) {
        let indexed = name.strip_suffix(']').and_then(|name| name.split_once('['));
        match indexed.unwrap_or((&name, "")) {
            ("after", _) => after.push(value),
            ("note", member) if indexed.is_some() => {
                ensure!(note.insert(member.to_owned(), value).is_none(), "{name:?} is given twice");
            }
            _ if NUMBERS.contains(&&*name) && value.parse::<serde_json::Number>().is_ok() => {
                members.push(format!("{}:{value}", json!(name)));
            }
            _ => members.push(format!("{}:{}", json!(name), json!(value))),
        }
    }
    members.push(format!(r#""after":{}"#, json!(after)));
    members.extend((!note.is_empty()).then(|| format!(r#""note":{}"#, json!(note))));
    Ok(format!("{{{}}}", members.join(",")).into_bytes())
}
