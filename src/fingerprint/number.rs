//! Numbers by their exact decimal value: `#`, the sign, the digits without zeros at either end,
//! `e`, the power of ten, and `;`.

use std::fmt::LowerExp;
use std::str::FromStr;

use crate::types::error::{Error, Result};

/// Writes a number that is spelled as JSON spells one.
pub(super) fn write_decimal(out: &mut Vec<u8>, text: &str) -> Result<()> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = whole.trim_start_matches('-').bytes().chain(fraction.bytes());
    let mut digits = digits.skip_while(|&digit| digit == b'0').peekable();
    if digits.peek().is_none() {
        write_integer(out, false, 0);
        return Ok(());
    }
    let exponent: i64 = exponent
        .parse()
        .map_err(|_| Error::invalid("payload", "a number's exponent does not fit in 64 bits"))?;

    out.extend_from_slice(if whole.starts_with('-') { b"#-" } else { b"#" });
    out.extend(digits);
    finish(out, i128::from(exponent) - fraction.len() as i128);
    Ok(())
}

pub(super) fn write_integer(out: &mut Vec<u8>, negative: bool, magnitude: u128) {
    if magnitude == 0 {
        return out.extend_from_slice(b"#0e0;");
    }
    out.extend_from_slice(if negative { b"#-" } else { b"#" });
    out.extend_from_slice(itoa::Buffer::new().format(magnitude).as_bytes());
    finish(out, 0);
}

/// Moves the zeros at the end of the digits just written into the exponent, and writes that.
fn finish(out: &mut Vec<u8>, mut exponent: i128) {
    while out.pop_if(|digit| *digit == b'0').is_some() {
        exponent += 1;
    }
    out.push(b'e');
    out.extend_from_slice(itoa::Buffer::new().format(exponent).as_bytes());
    out.push(b';');
}

/// Writes a float as the shortest decimal that reads back as it.
pub(super) fn write_float<F>(out: &mut Vec<u8>, value: F) -> Result<()>
where
    F: LowerExp + FromStr + PartialEq + Copy + Into<f64>,
{
    if !value.into().is_finite() {
        return Err(Error::invalid("payload", "NaN and infinities have no canonical form"));
    }
    let shortest = format!("{value:e}");
    write_decimal(out, &even_of_tie(value, &shortest).unwrap_or(shortest))
}

/// A float can lie exactly between two shortest decimals. Formatters differ on which to print,
/// and Rust does not promise its choice, so this settles on the even one.
fn even_of_tie<F: LowerExp + FromStr + PartialEq>(value: F, shortest: &str) -> Option<String> {
    let digits = shortest.split_once('e')?.0.bytes().filter(u8::is_ascii_digit).count();
    // Decimals of six digits or fewer lie further apart than floats do.
    if digits <= 6 || !format!("{value:.digits$e}").contains("5e") {
        return None;
    }
    // No float has more digits than this, so nothing is rounded.
    let exact = format!("{value:.767e}");
    let (mantissa, exponent) = exact.split_once('e')?;
    let lower = mantissa.trim_end_matches('0').strip_suffix('5')?.replace('.', "");
    let lower: i128 =
        lower.parse().ok().filter(|_| lower.trim_start_matches('-').len() == digits)?;
    let exponent = exponent.parse::<i32>().ok()? + 1 - digits as i32;
    let even = format!("{}e{exponent}", lower + lower % 2);
    (even.parse::<F>().ok()? == value).then_some(even)
}
