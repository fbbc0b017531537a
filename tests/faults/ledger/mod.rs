//! A ledger and a store, each on a simulated disk, with a network between them.

mod care;
mod ends;
mod links;
mod matrix;
mod order;
mod simulation;
