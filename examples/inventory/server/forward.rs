//! Delivers the outbox to where `--forward` says.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use counterfoil::http::HttpSink;
use counterfoil::{Backoff, Relay, Store};
use tokio::time::timeout;

use super::Stop;

pub enum Target {
    Http(Box<HttpSink>),
    #[cfg(feature = "nats")]
    JetStream(Box<counterfoil::nats::JetStreamSink>),
}

impl Target {
    pub fn parse(url: &str) -> Result<Self> {
        match url.split_once("://") {
            #[cfg(feature = "nats")]
            Some((scheme @ ("nats" | "tls"), rest)) => {
                let (server, subject) = rest.split_once('/').unwrap_or((rest, ""));
                let subject = if subject.is_empty() { "inventory.effects" } else { subject };
                let sink = counterfoil::nats::JetStreamSink::new(
                    &format!("{scheme}://{server}"),
                    subject,
                )?;
                Ok(Self::JetStream(Box::new(sink)))
            }
            #[cfg(not(feature = "nats"))]
            Some(("nats" | "tls", _)) => {
                anyhow::bail!("this needs a build with the feature `nats`")
            }
            _ => {
                anyhow::ensure!(
                    url.to_ascii_lowercase().starts_with("http"),
                    "it must start with http://, https:// or nats://"
                );
                let sink = HttpSink::new(url)?.header("Content-Type", "application/json")?;
                Ok(Self::Http(sink.timeout(Duration::from_secs(10)).into()))
            }
        }
    }

    /// Runs until it is told to stop, or the store fails.
    pub async fn deliver(self, store: &Store, stop: Stop) -> Result<()> {
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        let relay = Relay::new(store).backoff(backoff).on_failure(|effect, failure| {
            let next = if effect.parked().is_some() { "is parked" } else { "waits" };
            let _nowhere_to_report =
                writeln!(io::stderr(), "effect {} {next}: {failure}", effect.id());
        });
        match self {
            Self::Http(sink) => {
                let relay = relay.spawn(*sink)?;
                let is_told =
                    async || timeout(Duration::from_secs(1), stop.clone().wait()).await.is_ok();
                while !relay.has_ended() && !is_told().await {}
                // A receiver that hangs is not waited for. Its effect is delivered again next time.
                let (report, stopped) = tokio::sync::oneshot::channel();
                std::thread::spawn(|| report.send(relay.stop()));
                timeout(Duration::from_secs(3), stopped)
                    .await
                    .map_or(Ok(()), |stopped| Ok(stopped??))
            }
            #[cfg(feature = "nats")]
            Self::JetStream(sink) => Ok(relay.run(*sink, stop.wait()).await?),
        }
    }
}
