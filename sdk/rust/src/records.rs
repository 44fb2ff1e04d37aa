use std::borrow::Cow;
use std::ops::BitOr;

use crate::wire::{Reader, Writer};
use crate::{Result, Topic};

/// The parts of a record that a plugin reads, joined with `|`. The others are left empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs(pub(crate) u32);

impl Needs {
    /// Only the offset, the timestamp and whether the key and value are null.
    pub const NONE: Needs = Needs(0);
    /// [`Record::key`].
    pub const KEY: Needs = Needs(1);
    /// [`Record::value`].
    pub const VALUE: Needs = Needs(2);
    /// [`Record::headers`].
    pub const HEADERS: Needs = Needs(4);
    /// [`Record::outranked`] and [`Record::expired`]. The topic becomes a table of keys: whichever
    /// policy drops a key's winner drops its other versions too.
    pub const STANDING: Needs = Needs(8);
}

impl BitOr for Needs {
    type Output = Needs;

    fn bitor(self, other: Needs) -> Needs {
        Needs(self.0 | other.0)
    }
}

/// Some of a partition's records, in offset order.
#[derive(Clone, Debug, Default)]
pub struct Batch<'a> {
    /// When the pass began.
    pub now: i64,
    /// The topic, with the policy's settings.
    pub topic: Topic<'a>,
    /// The partition's number.
    pub partition: i32,
    /// The records that each need a rank or a [`Fate`].
    pub records: Vec<Record<'a>>,
}

/// Records that a producer has sent.
#[derive(Clone, Debug, Default)]
pub struct Write<'a> {
    /// When they arrived.
    pub now: i64,
    /// The topic, with the check's settings.
    pub topic: Topic<'a>,
    /// The partition's number.
    pub partition: i32,
    /// Who writes, such as `User:ana`.
    pub principal: Cow<'a, str>,
    /// They have no place in the log yet, so their offsets count from 0 in their batch.
    pub records: Vec<Record<'a>>,
}

/// One version of a key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record<'a> {
    /// Its place in the log.
    pub offset: i64,
    /// Its time, which its producer may have chosen.
    pub timestamp: i64,
    /// 0 for a key's winner, and otherwise how many versions are known to beat this one.
    pub outranked: i64,
    /// Whether the key is null.
    pub keyless: bool,
    /// Whether the value is null.
    pub tombstone: bool,
    /// Whether it is a tombstone that readers have had `delete.retention.ms` to see.
    pub expired: bool,
    /// Empty if it is null, or not among the plugin's needs.
    pub key: &'a [u8],
    /// Empty if it is null, or not among the plugin's needs.
    pub value: &'a [u8],
    /// Empty if they are not among the plugin's needs.
    pub headers: &'a [Header<'a>],
}

/// One of a record's headers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Header<'a> {
    /// Several headers can have the same.
    pub key: &'a [u8],
    /// None if it is null.
    pub value: Option<&'a [u8]>,
}

/// A compaction policy's answer for one record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fate {
    /// What to do with the record.
    pub edit: Edit,
    /// If it is later than now, asks for another pass at that time.
    pub revisit: i64,
}

/// What to do with a record. Where a topic's policies differ, the last of these wins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Edit {
    /// Leaves it as it is.
    #[default]
    Keep,
    /// Gives it a value of 1 MiB at most. A tombstone stays one.
    Replace(Vec<u8>),
    /// Makes its value null, so that readers see the key deleted.
    Tombstone,
    /// Removes it.
    Drop,
}

/// Names a record that may not be written, which refuses its whole batch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rejection {
    /// An index into [`Write::records`].
    pub record: usize,
    /// Tells the producer what is wrong.
    pub message: String,
}

impl Rejection {
    /// Rejects the record with that index.
    pub fn new(record: usize, message: impl Into<String>) -> Self {
        let message = message.into();
        Rejection { record, message }
    }
}

impl<'a> Record<'a> {
    /// Returns the value of the last header with that key. A null one is empty.
    pub fn header(&self, key: &str) -> Option<&'a [u8]> {
        let header = self.headers.iter().rfind(|h| h.key == key.as_bytes())?;
        Some(header.value.unwrap_or_default())
    }
}

impl<'b> Batch<'b> {
    pub(crate) fn read<'a>(r: &mut Reader<'a>, headers: &'b mut Vec<Header<'a>>) -> Result<Self> {
        Ok(Batch {
            now: r.i64()?,
            topic: Topic::read(r)?,
            partition: r.i32()?,
            records: read_records(r, headers)?,
        })
    }
}

impl<'b> Write<'b> {
    pub(crate) fn read<'a>(r: &mut Reader<'a>, headers: &'b mut Vec<Header<'a>>) -> Result<Self> {
        Ok(Write {
            now: r.i64()?,
            topic: Topic::read(r)?,
            partition: r.i32()?,
            principal: r.string()?,
            records: read_records(r, headers)?,
        })
    }
}

/// Puts the headers of all the records in one vector, which spares an allocation for each.
fn read_records<'a, 'b>(
    r: &mut Reader<'a>,
    headers: &'b mut Vec<Header<'a>>,
) -> Result<Vec<Record<'b>>> {
    let mut counts = Vec::new();
    let mut records: Vec<Record<'b>> = r.list(|r| {
        let r = &mut r.frame()?;
        let (offset, timestamp, outranked, flags) = (r.i64()?, r.i64()?, r.i64()?, r.u8()?);
        let (key, value, count) = (r.bytes()?, r.bytes()?, r.u32()?);
        for _ in 0..count {
            let (key, value) = (r.bytes()?.unwrap_or_default(), r.bytes()?);
            headers.push(Header { key, value });
        }
        counts.push(count as usize);
        Ok(Record {
            offset,
            timestamp,
            outranked,
            keyless: flags & 1 != 0,
            tombstone: flags & 2 != 0,
            expired: flags & 4 != 0,
            key: key.unwrap_or_default(),
            value: value.unwrap_or_default(),
            headers: &[],
        })
    })?;
    let mut rest = headers.as_slice();
    for (record, count) in records.iter_mut().zip(counts) {
        (record.headers, rest) = rest.split_at(count);
    }
    Ok(records)
}

impl Fate {
    pub(crate) fn write(&self, w: &mut Writer) {
        let (edit, value): (u8, &[u8]) = match &self.edit {
            Edit::Keep => (0, &[]),
            Edit::Replace(value) => (1, value),
            Edit::Tombstone => (2, &[]),
            Edit::Drop => (3, &[]),
        };
        w.frame(|w| {
            w.u8(edit);
            w.i64(self.revisit);
            w.string(value);
        });
    }
}
