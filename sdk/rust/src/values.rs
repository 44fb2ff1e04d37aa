use std::borrow::Cow;

use crate::wire::Reader;
use crate::Result;

/// Settings or config by name. The broker has checked each against its type, so the getters return
/// no error, and a name that is missing gives the type's zero.
///
/// ```
/// let settings = klamm_sdk::Values::from([("count", "3"), ("on", "TRUE"), ("groups", "a, b,")]);
/// assert_eq!((settings.int("count"), settings.int("missing")), (3, 0));
/// assert!(settings.bool("on") && settings.list("groups").eq(["a", "b"]));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Values<'a> {
    /// Returns the value, if the name has one.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|pair| pair.0 == name).map(|pair| pair.1)
    }

    /// Returns a setting of any type as text.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    /// Returns a setting that was declared with [`Setting::int`](crate::Setting::int).
    pub fn int(&self, name: &str) -> i64 {
        self.text(name).parse().unwrap_or_default()
    }

    /// Returns a setting that was declared with [`Setting::bool`](crate::Setting::bool).
    pub fn bool(&self, name: &str) -> bool {
        self.text(name).eq_ignore_ascii_case("true")
    }

    /// Returns the items of a setting that was declared with [`Setting::list`](crate::Setting::list).
    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        let items = self.text(name).split(',').map(str::trim);
        items.filter(|item| !item.is_empty())
    }

    /// Returns each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    pub(crate) fn read(r: &mut Reader<'a>) -> Result<Self> {
        r.list(|r| Ok((r.string()?, r.string()?))).map(Values)
    }
}

impl<'a, const N: usize> From<[(&'a str, &'a str); N]> for Values<'a> {
    fn from(pairs: [(&'a str, &'a str); N]) -> Self {
        Values(pairs.map(|(k, v)| (k.into(), v.into())).into())
    }
}

/// What a plugin knows of the topic that it is asked about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topic<'a> {
    /// The topic's name.
    pub name: Cow<'a, str>,
    /// The plugin's own settings, as they apply to this topic.
    pub settings: Values<'a>,
    /// Kafka's cleanup keys, such as `retention.ms`. A produce check gets none.
    pub config: Values<'a>,
}

impl<'a> Topic<'a> {
    pub(crate) fn read(r: &mut Reader<'a>) -> Result<Self> {
        let r = &mut r.frame()?;
        Ok(Topic {
            name: r.string()?,
            settings: Values::read(r)?,
            config: Values::read(r)?,
        })
    }
}
