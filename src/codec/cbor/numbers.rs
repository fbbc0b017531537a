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
    // More digits than a float's 17 are meant, in a build that has asked for all of them.
    exact_float(text).filter(|_| digits(text).len() <= 17).map(Value::Float)
}

/// The float that this JSON number stands for, unless the number has digits that the float lacks.
pub(in crate::codec) fn exact_float(text: &str) -> Option<f64> {
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
    // A normal float holds any 15 digits, and most numbers are that short.
    if text.len() <= 15 && float.is_normal() {
        return Some(float);
    }
    let written = digits(text);
    // Formatters differ on the last digit of the shortest form, and `printf` goes on past it. So the
    // float is rounded to the same length. No float has more than 767 significant digits.
    let rounded = format!("{float:.*e}", written.len().clamp(1, 767) - 1);
    (digits(&rounded) == written || digits(&format!("{float:e}")) == written).then_some(float)
}

/// The significant digits of a number.
fn digits(text: &str) -> String {
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}
