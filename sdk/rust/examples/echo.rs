//! Logs all its facts and fills every field of its answers, for the tests in `tests/rust` to compare
//! with what the broker's end sent and got.

use klamm_sdk::{log, Cut, Edit, Fate, Level, Needs, Plugin, Rejection, Setting, Verdict};

fn echo(facts: &dyn std::fmt::Debug) {
    log(Level::Debug, "below the broker's level", &[]);
    log(
        Level::Info,
        "echo",
        &[("facts", &format_args!("{facts:?}"))],
    );
}

klamm_sdk::export!(Plugin {
    name: "echo",
    version: "1",
    help: "Echoes.",
    settings: vec![
        Setting::int("n", 2, "A number.").at_least(-1).at_most(3),
        Setting::text("t", "a", "A text.").one_of(&["a", "b"]),
        Setting::bool("b", true, "A bool."),
        Setting::list("l", &["a", "b"], "A list."),
    ],
    groups_setting: "l",
    compaction_needs: Needs::KEY | Needs::VALUE | Needs::HEADERS | Needs::STANDING,
    overrides_holds: true,
    produce_needs: Needs::KEY,
    retain: Some(|disk, cuts| {
        echo(disk);
        cuts[0] = Cut {
            delete_before: 1,
            hold_from: Some(2),
            reason: "why".into(),
        };
        Ok(())
    }),
    rank: Some(|batch, ranks| {
        ranks[0] = -batch.now;
        Ok(())
    }),
    decide: Some(|batch, fates| {
        echo(batch);
        let edits = [Edit::Replace(vec![7]), Edit::Tombstone, Edit::Drop];
        for (fate, edit) in fates.iter_mut().zip(edits) {
            *fate = Fate { edit, revisit: 9 };
        }
        Ok(())
    }),
    review: Some(|change| {
        echo(change);
        Ok(Verdict {
            deny: Some("no".into()),
            warnings: vec!["careful".into()],
            set: vec![("k".into(), "v".into())],
            unset: vec!["gone".into()],
        })
    }),
    apply: Some(|config| {
        echo(config);
        Err("not now".into())
    }),
    check: Some(|write| {
        echo(write);
        assert!(!write.records.is_empty(), "no records");
        Ok(Some(Rejection::new(1, "bad")))
    }),
});
