//! Takes numbers out of the wrapper that serde_json puts them in, once any crate in the build turns
//! on its `arbitrary_precision`. A number that nothing else holds exactly stays in it.

use ciborium::Value;

const WRAPPER: &str = "$serde_json::private::Number";

/// The value with plain numbers, or `None` if there is nothing to unwrap.
#[inline]
pub(super) fn unwrapped(bytes: &[u8]) -> Option<Vec<u8>> {
    if bytes.len() < WRAPPER.len() { None } else { unwrapped_long(bytes) }
}

fn unwrapped_long(bytes: &[u8]) -> Option<Vec<u8>> {
    // Every value passes through here, so the quick search for one byte comes first.
    if !bytes.contains(&b'$')
        || !bytes.windows(WRAPPER.len()).any(|window| window == WRAPPER.as_bytes())
    {
        return None;
    }
    let (mut rest, mut plain) = (bytes, Vec::new());
    let mut value = ciborium::from_reader(&mut rest).ok().filter(|_| rest.is_empty())?;
    unwrap(&mut value);
    ciborium::into_writer(&value, &mut plain).ok().map(|()| plain)
}

fn unwrap(value: &mut Value) {
    match value {
        Value::Map(entries) => match &entries[..] {
            [(Value::Text(name), Value::Text(text))] if name == WRAPPER => {
                exact(text).into_iter().for_each(|number| *value = number);
            }
            _ => entries.iter_mut().for_each(|entry| unwrap(&mut entry.1)),
        },
        Value::Array(items) => items.iter_mut().for_each(unwrap),
        Value::Tag(_, item) => unwrap(item),
        _ => {}
    }
}

/// The integer or float that holds this JSON number without loss, if there is one.
fn exact(text: &str) -> Option<Value> {
    if !text.contains(['.', 'e', 'E']) && text != "-0" {
        return text
            .parse::<u64>()
            .map(Value::from)
            .or_else(|_| text.parse::<i64>().map(Value::from))
            .ok();
    }
    let digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
    let written = digits(text);
    // Formatters differ on the last digit of the shortest form, so it is rounded to the same length.
    let rounded = format!("{float:.*e}", written.len().clamp(1, 17) - 1);
    (digits(&rounded) == written || digits(&format!("{float:e}")) == written)
        .then_some(Value::Float(float))
}
