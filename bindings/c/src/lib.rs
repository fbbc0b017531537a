//! Counterfoil for C and C++. The comments on public items become those of `counterfoil.h`.
//!
//! # Why the exported functions are safe Rust
//!
//! The header's first comment is the contract with the caller. Each raw pointer arrives inside a type
//! whose fields are private to one module, such as `Text` or `cf_value`. This crate is linked only by C,
//! so such a value either came from a caller under that contract or was made by that module. The `unsafe`
//! blocks are therefore few, and each is beside the type that it reads.

#![expect(non_camel_case_types, reason = "the types have the names that C sees")]

// Each module imports only from those in the paragraphs before it.
pub mod error;

mod memory;
mod pointers;

mod key;
mod value;

mod reply;

mod options;

mod transaction;

mod store;

mod operation;
mod tables;

mod claims;
mod health;
mod outbox;
