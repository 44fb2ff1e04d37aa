//! Keeps scratch topics small, with each of the four contracts.

use klamm_sdk::{
    log, Batch, Change, Cut, Disk, Edit, Fate, Level, Needs, Plugin, Rejection, Result, Setting,
    Verdict, Write,
};

klamm_sdk::export!(Plugin {
    name: "scratch",
    version: env!("CARGO_PKG_VERSION"),
    help: "Keeps scratch topics small.",
    settings: vec![
        Setting::int("segments", 3, "How many segments a partition keeps.").at_least(1),
        Setting::int("max.value.bytes", 1024, "The largest value.").at_least(0),
    ],
    retain: Some(keep_newest_segments),
    decide: Some(drop_large_values),
    compaction_needs: Needs::VALUE,
    check: Some(reject_large_values),
    produce_needs: Needs::VALUE,
    review: Some(guard_scratch_topics),
    ..Default::default()
});

fn keep_newest_segments(disk: &Disk, cuts: &mut [Cut]) -> Result {
    for (partition, cut) in disk.partitions.iter().zip(cuts) {
        let keep = usize::try_from(partition.topic.settings.int("segments")).unwrap_or(usize::MAX);
        if let Some(newest_to_go) = partition.segments.iter().nth_back(keep) {
            cut.delete_before = newest_to_go.end;
            cut.reason = format!("more than {keep} segments");
        }
    }
    Ok(())
}

/// Catches what was written before the check was on, or under a higher limit.
fn drop_large_values(batch: &Batch, fates: &mut [Fate]) -> Result {
    let limit = batch.topic.settings.int("max.value.bytes");
    for (record, fate) in batch.records.iter().zip(fates) {
        if record.value.len() as i64 > limit {
            fate.edit = Edit::Drop;
        }
    }
    Ok(())
}

fn reject_large_values(write: &Write) -> Result<Option<Rejection>> {
    let limit = write.topic.settings.int("max.value.bytes");
    let large = write
        .records
        .iter()
        .position(|r| r.value.len() as i64 > limit);
    Ok(large.map(|i| Rejection::new(i, format!("its value has more than {limit} bytes"))))
}

/// Gives each new topic whose name starts with "scratch-" the policy and the check.
fn guard_scratch_topics(change: &Change) -> Result<Verdict> {
    let mut verdict = Verdict::default();
    if change.action.ends_with("create-topic") && change.entity.name.starts_with("scratch-") {
        log(
            Level::Info,
            "a new scratch topic",
            &[("topic", &change.entity.name)],
        );
        for key in ["cleanup.policy", "produce.checks"] {
            verdict.set.push((key.into(), "scratch".into()));
        }
    }
    Ok(verdict)
}

#[cfg(test)]
mod tests {
    use super::*;
    use klamm_sdk::{Record, Topic};

    #[test]
    fn the_first_large_value_is_named() {
        let record = |value| Record {
            value,
            ..Default::default()
        };
        let write = Write {
            topic: Topic {
                settings: [("max.value.bytes", "2")].into(),
                ..Default::default()
            },
            records: vec![record(b"ok"), record(b"too long")],
            ..Default::default()
        };
        assert_eq!(reject_large_values(&write).unwrap().unwrap().record, 1);
    }
}
