//! The `health` command.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use counterfoil::{Concern, Health};
use serde_json::{Value, json};

use crate::session::{Ending, Session};
use crate::text;

pub const EXAMPLES: &str = "Exit status: 0 if the store is well; 1 if something waits for a person; 2 if it cannot be read.";

pub fn run(session: &mut Session, path: &Path) -> Result<Ending> {
    let mut health = session.open_to_read(path)?.health();
    if let Some(error) = health.error.take() {
        return Err(error.into());
    }
    let concerns = health.concerns();
    // Quoted, so that the commands can be pasted whatever the file is called.
    let name = path.to_string_lossy();
    let name = shlex::try_quote(&name).unwrap_or(name.clone());
    let commands = |concern: &Concern| {
        let commands = concern.commands().iter();
        Vec::from_iter(
            commands.map(|(purpose, command)| (*purpose, command.replace("STORE", &name))),
        )
    };
    if session.json {
        let concerns = concerns.iter().map(|concern| {
            let command = |(purpose, command)| json!({ "to": purpose, "run": command });
            let commands = Value::from_iter(commands(concern).into_iter().map(command));
            json!({ "concern": concern.name(), "message": concern.to_string(), "commands": commands })
        });
        session.print_json(&as_json(&health, concerns.collect()))?;
    } else if concerns.is_empty() {
        writeln!(session.out(), "The store is well, and nothing waits for a person.")?;
    } else {
        writeln!(session.out(), "The store needs attention.")?;
        for concern in &concerns {
            writeln!(session.out(), "\n{}", text::escaped(&concern.to_string()))?;
            for (purpose, command) in commands(concern) {
                writeln!(session.out(), "  To {purpose}: {}", text::escaped(&command))?;
            }
        }
    }
    Ok(if concerns.is_empty() { Ending::Done } else { Ending::Finding })
}

fn as_json(health: &Health, concerns: Vec<Value>) -> Value {
    json!({
        "well": concerns.is_empty(),
        "condition": health.condition.to_string(),
        "concerns": concerns,
        "parked_effects": health.parked_effects,
        "oldest_effect_seconds": health.oldest_effect_age.map(|age| age.as_secs()),
        "unknown_outcomes": health.unknown_outcomes,
        "lost_row_ranges": health.loss.as_ref().map_or(0, |loss| loss.row_ranges),
        "date_doubt": health.clock.doubt.map(|doubt| doubt.to_string()),
        "live_bytes": health.space.map(|space| space.live_bytes),
        "disk_budget": health.disk_budget,
        "free_bytes": health.free_bytes,
    })
}
