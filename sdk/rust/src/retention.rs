use std::borrow::Cow;
use std::rc::Rc;

use crate::wire::{Reader, Writer};
use crate::{Result, Topic};

/// One of the broker's log folders, with the partitions in it whose topics have the policy.
#[derive(Clone, Debug, Default)]
pub struct Disk<'a> {
    /// The time of the retention check.
    pub now: i64,
    /// The file system's size, or -1 if it won't tell.
    pub total_bytes: i64,
    /// The file system's free space, or -1 if it won't tell.
    pub free_bytes: i64,
    /// The size of all the logs in the folder, whether or not their topics have the policy.
    pub log_bytes: i64,
    /// The partitions that each need a [`Cut`].
    pub partitions: Vec<Partition<'a>>,
}

/// This broker's replica of a partition.
#[derive(Clone, Debug, Default)]
pub struct Partition<'a> {
    /// The topic, which its partitions share.
    pub topic: Rc<Topic<'a>>,
    /// The partition's number.
    pub index: i32,
    /// The log's first offset.
    pub start: i64,
    /// Offsets below this are replicated.
    pub high_watermark: i64,
    /// The offset that the next record gets.
    pub end: i64,
    /// Oldest first. The last is being written, and may be empty.
    pub segments: Vec<Segment>,
    /// One for each group of [`Plugin::groups_setting`](crate::Plugin::groups_setting), in order.
    pub commits: Vec<Commit<'a>>,
    /// Nothing can go from this offset on. It is set only when the broker asks again, since it could
    /// not delete all that the policy proposed.
    pub held_from: Option<i64>,
}

/// One file of a log.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    /// Its first offset.
    pub base: i64,
    /// The offset after its last.
    pub end: i64,
    /// Its size.
    pub bytes: i64,
    /// The largest of its records' timestamps, or else when the file was last written.
    pub max_timestamp: i64,
}

/// How far a consumer group has read in a partition.
#[derive(Clone, Debug, Default)]
pub struct Commit<'a> {
    /// The group's id.
    pub group: Cow<'a, str>,
    /// Whether it has an offset.
    pub state: CommitState,
    /// The first that the group has yet to read. Without a commit it is the log's start, so holding
    /// from it is always safe.
    pub offset: i64,
}

/// Tells a group that has no offset from one that could not be asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CommitState {
    /// The group's coordinator did not answer.
    #[default]
    Unknown,
    /// The group has no offset for the partition.
    NotCommitted,
    /// The offset is the group's.
    Committed,
}

/// A retention policy's answer for one partition. An offset below 0 or above its end is a failure.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    /// Proposes to delete the segments that lie wholly below it.
    pub delete_before: i64,
    /// Keeps the records at this offset and above from the topic's other policies.
    pub hold_from: Option<i64>,
    /// Tells the operator why, in a few words.
    pub reason: String,
}

impl<'a> Disk<'a> {
    pub(crate) fn read(r: &mut Reader<'a>) -> Result<Self> {
        let (now, total_bytes, free_bytes, log_bytes) = (r.i64()?, r.i64()?, r.i64()?, r.i64()?);
        let topics = r.list(|r| Topic::read(r).map(Rc::new))?;
        Ok(Disk {
            now,
            total_bytes,
            free_bytes,
            log_bytes,
            partitions: r.list(|r| Partition::read(r, &topics))?,
        })
    }
}

impl<'a> Partition<'a> {
    /// Returns the size of all the segments.
    pub fn bytes(&self) -> i64 {
        self.segments.iter().map(|s| s.bytes).sum()
    }

    fn read(r: &mut Reader<'a>, topics: &[Rc<Topic<'a>>]) -> Result<Self> {
        let r = &mut r.frame()?;
        let topic = topics.get(r.u32()? as usize);
        Ok(Partition {
            topic: topic.ok_or("a partition has no topic")?.clone(),
            index: r.i32()?,
            start: r.i64()?,
            high_watermark: r.i64()?,
            end: r.i64()?,
            segments: r.list(Segment::read)?,
            commits: r.list(Commit::read)?,
            held_from: (r.u8()? == 1).then_some(r.i64()?),
        })
    }
}

impl Segment {
    fn read(r: &mut Reader) -> Result<Self> {
        let r = &mut r.frame()?;
        Ok(Segment {
            base: r.i64()?,
            end: r.i64()?,
            bytes: r.i64()?,
            max_timestamp: r.i64()?,
        })
    }
}

impl<'a> Commit<'a> {
    fn read(r: &mut Reader<'a>) -> Result<Self> {
        let r = &mut r.frame()?;
        Ok(Commit {
            group: r.string()?,
            state: match r.u8()? {
                1 => CommitState::NotCommitted,
                2 => CommitState::Committed,
                _ => CommitState::Unknown,
            },
            offset: r.i64()?,
        })
    }
}

impl Cut {
    pub(crate) fn write(&self, w: &mut Writer) {
        w.frame(|w| {
            w.i64(self.delete_before);
            w.u8(self.hold_from.is_some().into());
            w.i64(self.hold_from.unwrap_or_default());
            w.string(&self.reason);
        });
    }
}
