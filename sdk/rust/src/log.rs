use std::cell::Cell;
use std::fmt::Display;

use crate::wire::{Writer, LINE};

/// How much a log line matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// For the plugin's author.
    Debug = -4,
    /// For the record.
    Info = 0,
    /// For the operator to look at.
    Warn = 4,
    /// For the operator to act on.
    Error = 8,
}

thread_local! {
    /// The lowest level that the broker logs.
    pub(crate) static LOWEST: Cell<i32> = const { Cell::new(i32::MIN) };
}

/// Writes a line to the plugin's log, which `klamm plugin logs` shows. Outside WASM, as in a test,
/// it goes to standard error.
///
/// ```
/// klamm_sdk::log(klamm_sdk::Level::Info, "held a partition", &[("topic", &"orders"), ("from", &17)]);
/// ```
pub fn log(level: Level, message: &str, attributes: &[(&str, &dyn Display)]) {
    if (level as i32) < LOWEST.get() {
        return;
    }
    let mut line = vec![LINE];
    Writer(&mut line).frame(|w| {
        w.i32(level as i32);
        w.string(message);
        w.list(attributes, |(key, value), w| {
            w.string(key);
            w.string(value.to_string());
        });
    });

    #[cfg(target_family = "wasm")]
    {
        #[link(wasm_import_module = "klamm")]
        extern "C" {
            #[link_name = "log"]
            fn klamm_log(address: *const u8, size: usize);
        }
        // SAFETY: the broker only reads the bytes, and only during the call.
        unsafe { klamm_log(line.as_ptr(), line.len()) }
    }
    #[cfg(not(target_family = "wasm"))]
    {
        let pairs: Vec<_> = attributes
            .iter()
            .map(|(k, v)| format!(" {k}={v}"))
            .collect();
        eprintln!("{level:?} {message}{}", pairs.concat());
    }
}
