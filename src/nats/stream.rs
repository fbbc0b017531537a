//! Finds out whether a stream keeps the messages that it acknowledges.
//!
//! The answers are read into types of our own, since the client's leave out the settings of newer
//! servers unless it is built for those alone.

use std::sync::Mutex;

use async_nats::jetstream::Context;
use async_nats::jetstream::response::Response;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::relay::sink::Failure;
use crate::sync::lock;

/// Remembers the name of the subject's stream. Nothing else is remembered, since a stream's settings
/// and its consumers can change at any time.
#[derive(Default)]
pub(super) struct StreamCheck(Mutex<Option<String>>);

#[derive(Serialize, Default)]
struct Question<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<&'a str>,
    offset: usize,
}

#[derive(Deserialize)]
struct Names {
    streams: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Stream {
    config: Config,
    state: State,
}

/// A limit that is not above zero is none.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Config {
    subjects: Vec<String>,
    storage: String,
    retention: String,
    discard: String,
    persist_mode: String,
    subject_transform: Option<IgnoredAny>,
    max_msgs: i64,
    max_bytes: i64,
    max_msgs_per_subject: i64,
    discard_new_per_subject: bool,
}

#[derive(Deserialize)]
struct State {
    messages: u64,
    bytes: u64,
}

#[derive(Deserialize)]
struct Consumers {
    total: usize,
    consumers: Option<Vec<Consumer>>,
}

#[derive(Deserialize)]
struct Consumer {
    config: ConsumerConfig,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ConsumerConfig {
    durable_name: Option<String>,
    inactive_threshold: u64,
    mem_storage: bool,
    filter_subject: Option<String>,
    filter_subjects: Vec<String>,
}

/// About what a stream stores beside a message's subject and body: its header, and the record's own.
const OVERHEAD_BYTES: usize = 256;

impl StreamCheck {
    /// The name of the subject's stream, if that would keep a message of this size.
    pub async fn stream_that_keeps(
        &self,
        context: &Context,
        subject: &str,
        body_bytes: usize,
    ) -> Result<String, Failure> {
        let known = lock(&self.0).clone();
        let name = match known {
            Some(name) => name,
            None => {
                let question = Question { subject: Some(subject), offset: 0 };
                let names: Names = ask(context, "STREAM.NAMES".to_owned(), &question).await?;
                let name = names.streams.into_iter().flatten().next();
                name.ok_or_else(|| Failure::unreachable("no stream takes the subject"))?
            }
        };
        let checked =
            check(context, &name, subject, subject.len() + body_bytes + OVERHEAD_BYTES).await;
        // After any failure the stream is looked for again, since it may have been replaced.
        *lock(&self.0) = checked.is_ok().then(|| name.clone());
        checked.map(|()| name)
    }
}

async fn check(context: &Context, name: &str, subject: &str, bytes: usize) -> Result<(), Failure> {
    let Stream { config, state } =
        ask(context, format!("STREAM.INFO.{name}"), &Question::default()).await?;
    let is_past = |used: u64, limit: i64| limit > 0 && used > limit.unsigned_abs();
    // What such a stream holds, nobody has consumed yet.
    let would_discard = config.retention != "limits"
        && ((config.discard == "old"
            && (is_past(state.messages + 1, config.max_msgs)
                || is_past(state.bytes + bytes as u64, config.max_bytes)))
            || (!config.discard_new_per_subject
                && is_past(state.messages + 1, config.max_msgs_per_subject)));
    // A stream that rewrites subjects gives its consumers one that we do not know.
    let seen_as = config.subject_transform.is_none().then_some(subject);
    let fault = if !config.subjects.iter().any(|filter| matches(filter, subject)) {
        "no longer takes the subject"
    } else if config.storage == "memory" {
        "is stored in memory, so a restart would lose the effect"
    } else if config.persist_mode == "async" {
        "acknowledges before it has written, so a crash would lose the effect"
    } else if would_discard {
        "is full, and would discard a message that nobody has consumed"
    } else if config.retention == "interest" && !has_consumer(context, name, seen_as).await? {
        "has interest retention and no durable consumer for the subject, so it would discard the effect"
    } else {
        return Ok(());
    };
    Err(Failure::unreachable(format_args!("the stream {name} {fault}")))
}

/// Whether a consumer that outlasts its client and a restart wants `subject`, or with `None` every one.
async fn has_consumer(
    context: &Context,
    stream: &str,
    subject: Option<&str>,
) -> Result<bool, Failure> {
    let wants = |Consumer { config }: &Consumer| {
        let mut filters = config
            .filter_subject
            .iter()
            .chain(&config.filter_subjects)
            .filter(|filter| !filter.is_empty())
            .peekable();
        let is_durable = config.durable_name.is_some() || config.inactive_threshold == 0;
        is_durable
            && !config.mem_storage
            && (filters.peek().is_none()
                || filters.any(|filter| subject.is_some_and(|subject| matches(filter, subject))))
    };
    let mut question = Question::default();
    loop {
        let page: Consumers = ask(context, format!("CONSUMER.LIST.{stream}"), &question).await?;
        let consumers = page.consumers.unwrap_or_default();
        question.offset += consumers.len();
        if consumers.iter().any(wants) {
            return Ok(true);
        }
        if consumers.is_empty() || question.offset >= page.total {
            return Ok(false);
        }
    }
}

/// Whether a subject passes a filter, in which `*` stands for one name and `>` for all the rest.
fn matches(filter: &str, subject: &str) -> bool {
    let mut names = subject.split('.');
    for wanted in filter.split('.') {
        match (wanted, names.next()) {
            (">", Some(_)) => return true,
            (_, Some(name)) if wanted == "*" || wanted == name => {}
            _ => return false,
        }
    }
    names.next().is_none()
}

async fn ask<T: DeserializeOwned>(
    context: &Context,
    subject: String,
    question: &Question<'_>,
) -> Result<T, Failure> {
    let failed = |error: &dyn std::fmt::Display| {
        Failure::unreachable(format_args!(
            "cannot tell whether the stream keeps messages, since $JS.API.{subject} fails: {error}"
        ))
    };
    match context.request(subject.clone(), question).await.map_err(|error| failed(&error))? {
        Response::Ok(answer) => Ok(answer),
        Response::Err { error } => Err(failed(&error)),
    }
}
