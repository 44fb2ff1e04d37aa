use crate::wire::{Writer, VERSION};
use crate::{Batch, Change, Cut, Disk, EntityConfig, Fate, Needs, Rejection, Verdict, Write};

/// An error is the plugin's failure: nothing is removed, and the change or write is refused.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

type Retain = fn(&Disk, &mut [Cut]) -> Result;
type Rank = fn(&Batch, &mut [i64]) -> Result;
type Decide = fn(&Batch, &mut [Fate]) -> Result;
type Check = fn(&Write) -> Result<Option<Rejection>>;

/// A named set of contracts. It fills at least one, and [`export!`](crate::export) serves it.
#[derive(Clone, Debug, Default)]
pub struct Plugin {
    /// What `cleanup.policy`, `config.handlers` and `produce.checks` call the plugin: up to 64
    /// lower-case letters, digits and hyphens, starting with a letter.
    pub name: &'static str,
    /// What `klamm plugin list` shows.
    pub version: &'static str,
    /// Says in a sentence what the plugin does.
    pub help: &'static str,
    /// Each becomes the config key `plugin.<plugin>.<name>`.
    pub settings: Vec<Setting>,

    /// A retention policy. It fills in a cut for each partition; they start as the default.
    pub retain: Option<Retain>,
    /// Names a list setting, whose groups' offsets are looked up for each partition.
    pub groups_setting: &'static str,

    /// Ranks each record. A key's winner has the highest rank, and then the highest offset.
    pub rank: Option<Rank>,
    /// A compaction policy. It fills in a fate for each record; they start as [`Edit::Keep`](crate::Edit::Keep).
    pub decide: Option<Decide>,
    /// The parts of a record that `rank` and `decide` read.
    pub compaction_needs: Needs,
    /// Exempts `decide` from holds, and from `min.compaction.lag.ms`.
    pub overrides_holds: bool,

    /// A config handler, asked before a change. It must have no effect, since the change can still fail.
    pub review: Option<fn(&Change) -> Result<Verdict>>,
    /// A config handler, told an entity's config on every broker: at start, and after each change.
    pub apply: Option<fn(&EntityConfig) -> Result>,

    /// A produce check. It returns None to accept the write.
    pub check: Option<Check>,
    /// The parts of a record that `check` reads.
    pub produce_needs: Needs,
}

/// A setting that the broker validates. A topic can set it, and the cluster's is the default.
#[derive(Clone, Debug)]
pub struct Setting {
    name: &'static str,
    kind: &'static str,
    default: String,
    help: &'static str,
    bounds: [Option<i64>; 2],
    choices: &'static [&'static str],
}

impl Setting {
    fn new(kind: &'static str, name: &'static str, default: String, help: &'static str) -> Self {
        Setting {
            name,
            kind,
            default,
            help,
            bounds: [None; 2],
            choices: &[],
        }
    }

    /// Declares a setting of any text.
    pub fn text(name: &'static str, default: &str, help: &'static str) -> Self {
        Self::new("", name, default.into(), help)
    }

    /// Declares a whole number.
    pub fn int(name: &'static str, default: i64, help: &'static str) -> Self {
        Self::new("int", name, default.to_string(), help)
    }

    /// Declares a setting that is true or false.
    pub fn bool(name: &'static str, default: bool, help: &'static str) -> Self {
        Self::new("bool", name, default.to_string(), help)
    }

    /// Declares a list, which is written with commas between its items.
    pub fn list(name: &'static str, default: &[&str], help: &'static str) -> Self {
        Self::new("list", name, default.join(","), help)
    }

    /// Refuses numbers below `min`.
    pub fn at_least(mut self, min: i64) -> Self {
        self.bounds[0] = Some(min);
        self
    }

    /// Refuses numbers above `max`.
    pub fn at_most(mut self, max: i64) -> Self {
        self.bounds[1] = Some(max);
        self
    }

    /// Refuses a text, or an item of a list, that is not among the choices.
    pub fn one_of(self, choices: &'static [&'static str]) -> Self {
        Setting { choices, ..self }
    }

    fn write(&self, w: &mut Writer) {
        w.frame(|w| {
            for text in [self.name, self.kind, &self.default, self.help] {
                w.string(text);
            }
            for bound in self.bounds {
                w.u8(bound.is_some().into());
                w.i64(bound.unwrap_or_default());
            }
            w.list(self.choices, |choice, w| w.string(choice));
        });
    }
}

impl Plugin {
    pub(crate) fn write_manifest(&self, w: &mut Writer) {
        let methods = [
            self.retain.is_some(),
            self.rank.is_some(),
            self.decide.is_some(),
            self.review.is_some(),
            self.apply.is_some(),
            self.check.is_some(),
        ];
        w.frame(|w| {
            w.u32(VERSION);
            for text in [self.name, self.version, self.help] {
                w.string(text);
            }
            w.list(&self.settings, Setting::write);
            w.u32((1..).zip(methods).map(|(m, has)| u32::from(has) << m).sum());
            w.string(self.groups_setting);
            w.u32(self.compaction_needs.0);
            w.u8(self.overrides_holds.into());
            w.u32(self.produce_needs.0);
        });
    }
}
