//! The serving end of HTTP.

mod accounts;
mod codings;
mod intent;
mod keys;
mod layer;
mod replays;
mod site;
