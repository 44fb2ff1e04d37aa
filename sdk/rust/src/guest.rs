//! What [`export!`](crate::export) expands to. Nothing here is for use by hand.

use std::cell::{OnceCell, RefCell};

use crate::wire::{Reader, Writer, ANSWER, FAILURE};
use crate::{log, Batch, Change, Cut, Disk, EntityConfig, Fate, Level, Plugin, Result, Write};

/// Makes a [`Plugin`] the one that this module serves. The crate's type must be `cdylib`.
#[macro_export]
macro_rules! export {
    ($plugin:expr) => {
        const _: () = {
            #[no_mangle]
            extern "C" fn klamm_buffer(size: usize) -> *mut u8 {
                $crate::guest::buffer(size)
            }

            #[no_mangle]
            extern "C" fn klamm_call(size: usize) -> u64 {
                $crate::guest::call(|| $plugin, size)
            }
        };
    };
}

thread_local! {
    static PLUGIN: OnceCell<Plugin> = const { OnceCell::new() };
    static REQUEST: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static REPLY: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub fn buffer(size: usize) -> *mut u8 {
    REQUEST.with_borrow_mut(|request| {
        request.resize(size, 0);
        request.as_mut_ptr()
    })
}

pub fn call(make: fn() -> Plugin, size: usize) -> u64 {
    let start = || {
        // A panic is a trap, which says nothing by itself.
        std::panic::set_hook(Box::new(|panic| log(Level::Error, &panic.to_string(), &[])));
        make()
    };
    REPLY.with_borrow_mut(|reply| {
        *reply = PLUGIN.with(|plugin| {
            REQUEST.with_borrow(|request| answer(plugin.get_or_init(start), &request[..size]))
        });
        (reply.as_ptr() as u64) << 32 | reply.len() as u64
    })
}

fn answer(plugin: &Plugin, request: &[u8]) -> Vec<u8> {
    let mut reply = vec![ANSWER];
    if let Err(err) = dispatch(plugin, Reader(request), &mut Writer(&mut reply)) {
        reply = vec![FAILURE];
        Writer(&mut reply).frame(|w| w.string(err.to_string()));
    }
    reply
}

fn dispatch(plugin: &Plugin, mut request: Reader, w: &mut Writer) -> Result {
    let method = request.u32()?;
    log::LOWEST.set(request.i32()?);
    let r = &mut request.frame()?;
    let missing = || format!("the plugin has no method {method}");
    let mut headers = Vec::new();
    match method {
        0 => plugin.write_manifest(w),
        1 => {
            let disk = Disk::read(r)?;
            let mut cuts = vec![Cut::default(); disk.partitions.len()];
            plugin.retain.ok_or_else(missing)?(&disk, &mut cuts)?;
            w.frame(|w| w.list(&cuts, Cut::write));
        }
        2 => {
            let batch = Batch::read(r, &mut headers)?;
            let mut ranks = vec![0; batch.records.len()];
            plugin.rank.ok_or_else(missing)?(&batch, &mut ranks)?;
            w.frame(|w| w.list(&ranks, |&rank, w| w.i64(rank)));
        }
        3 => {
            let batch = Batch::read(r, &mut headers)?;
            let mut fates = vec![Fate::default(); batch.records.len()];
            plugin.decide.ok_or_else(missing)?(&batch, &mut fates)?;
            w.frame(|w| w.list(&fates, Fate::write));
        }
        4 => plugin.review.ok_or_else(missing)?(&Change::read(r)?)?.write(w),
        5 => {
            plugin.apply.ok_or_else(missing)?(&EntityConfig::read(r)?)?;
            w.frame(|_| {});
        }
        6 => {
            let rejection = plugin.check.ok_or_else(missing)?(&Write::read(r, &mut headers)?)?;
            w.frame(|w| {
                w.u8(rejection.is_some().into());
                let rejection = rejection.unwrap_or_default();
                w.i32(rejection.record.try_into().unwrap_or(i32::MAX));
                w.string(rejection.message);
            });
        }
        _ => return Err(missing().into()),
    }
    Ok(())
}
