//! Parses times as people type them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use counterfoil::Timestamp;
use jiff::civil::{Date, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{ToSpan, ZonedDateTime};

pub const FORMS: &str = "write a time as 2026-03-01T14:00:00Z, \"2026-03-01 14:00\", 2026-03-01, 14:00, 2pm, \
                         \"yesterday 14:00\", today, now or \"2h ago\"";

/// Which end of a day its date alone stands for.
#[derive(Clone, Copy)]
pub enum Edge {
    Start,
    End,
}

/// Parses the end of a range. A time of day without a date is its first occurrence at or after
/// `start`, so a range can run past midnight.
pub fn parse_end(text: &str, start: Option<Timestamp>, now: &ZonedDateTime) -> Result<Timestamp> {
    let is_time_alone = time_of_day(without_utc(&text.trim().to_lowercase()).0).is_some();
    let Some(start) = start.filter(|_| is_time_alone) else { return parse(text, Edge::End, now) };
    let day = jiff::Timestamp::from_millisecond(start.unix_millis())?;
    let day = ZonedDateTime::new(day, now.time_zone().clone());
    match parse(text, Edge::End, &day)? {
        end if end >= start => Ok(end),
        _ => parse(text, Edge::End, &day.tomorrow()?),
    }
}

/// Parses a time or an age. A time without a date is today's, and one without an offset is in the
/// zone of `now`.
pub fn parse(text: &str, edge: Edge, now: &ZonedDateTime) -> Result<Timestamp> {
    // `date` and git put a space before the offset, which the parser does not accept.
    let text =
        text.trim().to_lowercase().replace(" at ", " ").replace(" +", "+").replace(" -", "-");
    let time = match age(&text) {
        Some(age) => now.timestamp().checked_sub(age)?,
        None => match without_utc(&text) {
            (text, true) => on_the_calendar(text, edge, &now.with_time_zone(TimeZone::UTC))?,
            _ => on_the_calendar(&text, edge, now)?,
        },
    };
    Ok(Timestamp::from_unix_millis(time.as_millisecond()))
}

/// Strips a trailing `utc` or `z`, and says whether there was one.
fn without_utc(text: &str) -> (&str, bool) {
    let rest = text.strip_suffix("utc").or(text.strip_suffix('z'));
    rest.map_or((text, false), |rest| (rest.trim(), true))
}

/// Parses `now`, `2h ago`, `-2h` or `2h`.
fn age(text: &str) -> Option<Duration> {
    let age = text.strip_suffix("ago").or(text.strip_prefix('-')).unwrap_or(text);
    if text == "now" { Some(Duration::ZERO) } else { humantime::parse_duration(age.trim()).ok() }
}

/// Parses a date, a time of day, or both.
fn on_the_calendar(text: &str, edge: Edge, now: &ZonedDateTime) -> Result<jiff::Timestamp> {
    let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
    let (date, time) = match (Pieces::parse(text), date(first, now)) {
        // Require hyphens, since `20260302` could as well be a count of seconds.
        (Ok(pieces), _) if first.contains('-') => match pieces.offset() {
            Some(_) => return Ok(text.parse()?),
            None => (pieces.date(), pieces.time()),
        },
        (_, Some(date)) if rest.is_empty() => (date, None),
        (_, Some(date)) => (date, Some(time_of_day(rest).context(FORMS)?)),
        (_, None) => (now.date(), Some(time_of_day(text).context(FORMS)?)),
    };
    let zone = now.time_zone();
    Ok(match (time, edge) {
        (Some(time), _) => {
            // When daylight saving starts or ends, a local time can be skipped or repeated. Refuse
            // to guess.
            match zone.to_ambiguous_timestamp(date.to_datetime(time)).unambiguous() {
                Ok(time) => time,
                Err(_) => bail!("the clocks changed then, so add an offset such as +01:00"),
            }
        }
        (None, Edge::Start) => zone.to_timestamp(date.into())?,
        (None, Edge::End) => {
            // Ranges include their end, and the store's times are in milliseconds.
            zone.to_timestamp(date.tomorrow()?.into())?.checked_sub(1.millisecond())?
        }
    })
}

/// Parses a date. The year must come first, since people disagree on the order of day and month.
fn date(text: &str, now: &ZonedDateTime) -> Option<Date> {
    match text {
        "today" => Some(now.date()),
        "yesterday" => now.date().yesterday().ok(),
        _ if text.find(['-', '/']) == Some(4) => {
            Date::strptime("%Y-%m-%d", text.replace('/', "-")).ok()
        }
        _ => None,
    }
}

fn time_of_day(text: &str) -> Option<Time> {
    let forms = ["%H:%M", "%H:%M:%S%.f", "%I%p", "%I:%M%p", "%I:%M:%S%p"];
    let text = text.replace("noon", "12pm").replace("midnight", "12am");
    forms.into_iter().find_map(|form| Time::strptime(form, text.replace(' ', "")).ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text;

    fn read(text: &str, edge: Edge) -> String {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = ZonedDateTime::new("2026-03-02T15:30:00Z".parse().unwrap(), zone);
        parse(text, edge, &now).map_or_else(|error| error.to_string(), text::time)
    }

    #[test]
    fn spellings_of_one_time_agree() {
        let spellings = "2026-03-02T13:00:00Z|2026-03-02t13:00:00.000z|2026-03-02T15:00+02:00|2026-03-02 14:00|\
            2026-03-02T14:00:00|2026-03-02 13:00 UTC|2026/03/02 14:00|2026-3-2 2pm|14:00| 14:00:00 |13:00Z|2pm|\
            2:00 PM|today 14:00|2h30m|2h 30m ago|150 minutes ago|-150m|2026-03-02 14:00:00+01:00|\
            2026-03-02 08:00:00 -0500|today at 2pm";
        for text in spellings.split('|') {
            assert_eq!(read(text, Edge::End), "2026-03-02T13:00:00.000Z", "{text}");
        }
    }

    #[test]
    fn a_date_stands_for_its_whole_day() {
        for text in ["2026-03-01", "Yesterday"] {
            assert_eq!(read(text, Edge::Start), "2026-02-28T23:00:00.000Z");
            assert_eq!(read(text, Edge::End), "2026-03-01T22:59:59.999Z");
        }
    }

    #[test]
    fn a_range_ends_at_the_next_such_time_of_day() {
        let now = ZonedDateTime::new("2026-03-02T15:30:00Z".parse().unwrap(), TimeZone::UTC);
        for (start, end, expected) in [
            ("yesterday noon", "3pm", "2026-03-01T15:00:00.000Z"),
            ("2026-02-28 23:00", "02:00Z", "2026-03-01T02:00:00.000Z"),
            ("yesterday noon", "today 3pm", "2026-03-02T15:00:00.000Z"),
        ] {
            let start = parse(start, Edge::Start, &now).ok();
            assert_eq!(text::time(parse_end(end, start, &now).unwrap()), expected);
        }
    }

    #[test]
    fn what_could_mean_two_times_is_refused() {
        for text in ["", "14", "03/02/2026", "03-02-26", "20260302", "25:00", "2026-02-30", "soon"]
        {
            assert_eq!(read(text, Edge::Start), FORMS, "{text}");
        }
        for text in ["2026-03-29 02:30", "2026-10-25 02:30"] {
            assert!(read(text, Edge::Start).starts_with("the clocks changed"), "{text}");
        }
    }
}
