//! Write a Klamm plugin in Rust, and run it as WASM.
//!
//! A plugin is handed facts and proposes a decision, which the broker checks and acts on. It keeps
//! no state between calls. Times are Unix milliseconds. The structs here gain fields over time, so
//! end their literals with `..Default::default()`.
//!
//! ```
//! use klamm_sdk::{Needs, Plugin, Rejection, Result, Write};
//!
//! fn check(write: &Write) -> Result<Option<Rejection>> {
//!     let keyless = write.records.iter().position(|r| r.keyless);
//!     Ok(keyless.map(|record| Rejection::new(record, "it has no key")))
//! }
//!
//! klamm_sdk::export!(Plugin {
//!     name: "require-key",
//!     check: Some(check),
//!     produce_needs: Needs::NONE,
//!     ..Default::default()
//! });
//! # assert_eq!(check(&Write::default()).unwrap(), None);
//! ```

mod config;
#[doc(hidden)]
pub mod guest;
mod log;
mod plugin;
mod records;
mod retention;
mod values;
mod wire;

pub use config::{Change, Entity, EntityConfig, EntityState, Verdict};
pub use log::{log, Level};
pub use plugin::{Plugin, Result, Setting};
pub use records::{Batch, Edit, Fate, Header, Needs, Record, Rejection, Write};
pub use retention::{Commit, CommitState, Cut, Disk, Partition, Segment};
pub use values::{Topic, Values};
